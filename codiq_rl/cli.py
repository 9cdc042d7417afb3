"""What every command shares: its arguments, its help, its plan and how it ends."""

import asyncio
import inspect
import logging
import signal
import sys
import textwrap
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import yaml

from codiq_rl import spending
from codiq_rl.config import Config
from codiq_rl.config.loading import fields, load_config, recipe_names
from codiq_rl.errors import CodiqError, NoVerdict
from codiq_rl.llm.hardware import tune_cpu

_HELP_WIDTH = 120


def run(command: Callable[[Any], object], kind: type[Config] = Config, keys: str = "") -> None:
    """Calls `command`, which may be async, with the settings from the command line.

    Its help lists what `kind` adds to `Config`, and the `keys` or groups of keys that matter most to it.
    """
    arguments = sys.argv[1:]
    if {"-h", "--help"} & set(arguments):
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # For `--help | head`.
        topics = [word for word in arguments if not word.startswith("-") and "=" not in word]
        print(_help(sys.modules[command.__module__].__doc__ or "", kind, keys.split(), topics))
        return
    tune_cpu()
    handler = logging.StreamHandler()
    for package in ("codiq_rl", "data_prep", "reward", "__main__"):
        logger = logging.getLogger(package)
        logger.handlers, logger.propagate = [handler], False
        logger.setLevel(logging.INFO)
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))  # A scheduler's stop is a Ctrl-C.
    interrupted = False

    def interrupt(*_: object) -> None:
        nonlocal interrupted
        interrupted = True
        raise KeyboardInterrupt

    # asyncio cancels its tasks in order, but only in place of the default handler.
    signal.signal(signal.SIGINT, signal.default_int_handler if inspect.iscoroutinefunction(command) else interrupt)
    try:
        config = load_config(arguments, kind)
        with spending.counted(config, stage=Path(sys.argv[0]).stem):
            result = command(config)
            if inspect.iscoroutine(result):
                asyncio.run(result)
    except BaseException as error:
        if interrupted or isinstance(error, KeyboardInterrupt):  # Ray may turn a Ctrl-C into an error of its own.
            print("\nInterrupted. Finished work is saved; the same command resumes.", file=sys.stderr)
            sys.exit(130)
        if isinstance(error, CodiqError | NoVerdict | OSError):
            sys.exit(f"Error: {error}")
        raise


def print_plan(config: Config, *sections: str, stage: str | None = None, **more: Any) -> None:
    """For `dry_run`: prints the named sections of the resolved settings, and whatever else the command worked out.

    A command that is a `stage` of a run opens with the plan for the whole run.
    """
    if stage:
        from codiq_rl.planning.plan import describe
        from data_prep.seeds import prepare_seeds

        text, config = describe(config, stage, len(prepare_seeds(config, write=False)))
        print(f"{text}\n\nSettings")
    values = config.model_dump(mode="json")
    plan = {name: values[name] for name in ("recipe", "run_dir", *sections)} | more
    print(yaml.safe_dump(plan, sort_keys=False, allow_unicode=True, width=120), end="")
    print("Dry run: the settings are valid. Nothing was loaded or written.")


def aligned(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in rows)


def changes_verl(config: Config) -> bool:
    """Whether a dry run must ask VeRL, which takes seconds to import. It accepts the shipped recipes as they are."""
    return config.given("verl.") or config.recipe not in recipe_names()


def _help(summary: str, kind: type[Config], keys: list[str], topics: list[str]) -> str:
    described = {key: " ".join((field.description or "").split()) for key, field in fields(kind)}
    groups = list(dict.fromkeys(key.rpartition(".")[0] for key in described if key.count(".") == 1))
    own = [name for name in kind.model_fields if name not in Config.model_fields]
    wanted = list(kind.model_fields) if "all" in topics else topics or [*own, *keys, "recipe", "run_dir", "dry_run"]
    shown = dict.fromkeys(key for name in wanted for key in described if f"{key}.".startswith(f"{name}."))
    wrap = partial(textwrap.fill, width=_HELP_WIDTH, subsequent_indent=" " * 30)
    lines = [wrap(f"  {key:<27} {described[key]}") for key in shown]
    more = f"--help GROUP lists a group of keys, and --help all every key. Groups: {', '.join(groups)}."
    notes = (textwrap.fill(note, _HELP_WIDTH) for note in (more, f"Recipes: {', '.join(recipe_names())}."))
    return "\n".join([summary.strip(), "", "Arguments are key=value.", *lines, "", *notes])
