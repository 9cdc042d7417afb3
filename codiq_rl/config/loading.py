"""From a recipe and `key=value` arguments to checked settings."""

import difflib
import re
from collections.abc import Container, Iterator, Mapping, Sequence
from importlib import resources
from pathlib import Path
from types import NoneType
from typing import Annotated, Any, Literal, get_args, get_origin, overload

import yaml
from hydra import compose, initialize_config_dir
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException
from pydantic import BaseModel, ValidationError
from pydantic.fields import FieldInfo

from codiq_rl.config import DEFAULT_RECIPE, Config
from codiq_rl.errors import CodiqError

RECIPES = Path(str(resources.files("recipes")))
_ITEM = re.compile(r"""\s*(?:'[^']*'|"[^"]*")\s*(?=,|$)|[^,]+""")


def recipe_names() -> list[str]:
    return sorted(path.stem for path in RECIPES.glob("*.yaml"))


def fields(section: type[BaseModel], prefix: str = "") -> Iterator[tuple[str, FieldInfo]]:
    """Every key that a user can set, in dotted form."""
    for name, field in section.model_fields.items():
        kinds = (field.annotation, *get_args(field.annotation))
        if inner := next((kind for kind in kinds if isinstance(kind, type) and issubclass(kind, BaseModel)), None):
            yield from fields(inner, f"{prefix}{name}.")
        else:
            yield prefix + name, field


def _types(annotation: Any) -> set[Any]:
    """Every type that an annotation is built from: list, str and NoneType for `list[str] | None`."""
    if get_origin(annotation) is Literal:
        return set(map(type, get_args(annotation)))
    parts = get_args(annotation)[:1] if get_origin(annotation) is Annotated else get_args(annotation)
    return {get_origin(annotation) or annotation}.union(*map(_types, parts))


def _as_typed(text: str, keys: Container[str]) -> str:
    """Without quotes around it, and with OmegaConf's ${...} escaped unless it names a key or a resolver."""
    if quoted := re.fullmatch(r"""('[^']*'|"[^"]*")""", text):
        text = quoted[0][1:-1]

    def escape(found: re.Match[str]) -> str:
        refers = found["name"] in keys or found["name"].startswith("oc.")
        return found[0] if refers else found["backslashes"] * 2 + "\\${" + found["name"]

    return re.sub(r"(?P<backslashes>\\*)\$\{(?P<name>[\w.]*)", escape, text)


def _value(key: str, text: str, known: Mapping[str, FieldInfo]) -> Any:
    """Text for a key that takes text or paths. Hydra's grammar reads the others, VeRL's among them."""
    types = _types(known[key].annotation) if key in known else set()
    if not types & {str, Path} or types & {int, float, bool, dict}:
        try:
            override = OverridesParser.create().parse_override(f"key={text}")
            return text if override.is_sweep_override() else override.value()
        except HydraException:
            return text
    if text == "null" and (NoneType in types or list in types):
        return None
    if list in types and text.startswith("[") and text.endswith("]"):
        return [_as_typed(item.strip(), known) for item in _ITEM.findall(text[1:-1]) if item.strip()]
    return _as_typed(text, known)


def _parse(argument: str, known: Mapping[str, FieldInfo]) -> tuple[str, Any]:
    key, equals, text = argument.partition("=")
    if not equals or key.startswith(("-", "~")):
        raise CodiqError(
            f"Arguments take the form key=value, not {argument!r}. Quote a value that holds spaces, as in "
            "'seeds=[my file.csv]'. --help lists the keys."
        )
    value = _value(key.lstrip("+"), text, known)
    if key.startswith("+") and key.lstrip("+").startswith("verl."):
        parent, _, leaf = key.lstrip("+").rpartition(".")
        return f"{parent}.+{leaf}", value  # As in recipes, "+" marks a key that VeRL's config does not have yet.
    return key.lstrip("+"), value


def _problem(error: Any, kind: type[Config]) -> str:
    key = ".".join(map(str, error["loc"]))
    if error["type"] == "extra_forbidden":
        close = difflib.get_close_matches(key, [name for name, _ in fields(kind)], n=1)
        return f"Unknown key {key}." + (f" Did you mean {close[0]}?" if close else " --help lists the keys.")
    if error["type"] == "model_type":
        return f"{key} is a group of keys: set one of them, as in {key}.KEY=VALUE."
    return f"{key}: {error['msg'].removeprefix('Value error, ')}."


@overload
def load_config(arguments: Sequence[str] = ()) -> Config: ...
@overload
def load_config[C: Config](arguments: Sequence[str], kind: type[C]) -> C: ...
def load_config(arguments: Sequence[str] = (), kind: type[Config] = Config) -> Config:
    """The settings that a command would get from these arguments. `kind` may add keys of its own to `Config`."""
    known = dict(fields(kind))
    overrides = dict(_parse(argument, known) for argument in arguments)
    recipe = str(overrides.setdefault("recipe", DEFAULT_RECIPE))
    path = RECIPES / f"{recipe}.yaml" if recipe in recipe_names() else Path(recipe).expanduser().resolve()
    if not path.is_file():
        raise CodiqError(f"No recipe {recipe!r}. Name a YAML file or one of: {', '.join(recipe_names())}.")
    try:
        with initialize_config_dir(str(path.parent), version_base=None):
            values = compose(path.name, ["hydra.searchpath=[pkg://recipes]"])
        OmegaConf.set_struct(values, False)
        for key, value in overrides.items():
            OmegaConf.update(values, key, value)
        config = kind.model_validate(OmegaConf.to_container(values, resolve=True))
    except (HydraException, OmegaConfBaseException, yaml.YAMLError) as error:
        raise CodiqError(f"Recipe {recipe}: {error}") from None
    except ValidationError as error:
        raise CodiqError("\n".join(_problem(problem, kind) for problem in error.errors())) from None
    config._given = frozenset(overrides)
    return config
