"""The two ways to get a verdict from a model: one token's probabilities, or a written JSON object."""

import json
import re
from collections.abc import Callable, Sequence
from typing import Any

from pydantic import BaseModel

from codiq_rl.errors import NoVerdict
from codiq_rl.llm import Message, Model

LEAST_MASS = 0.05
"""A model that puts less than this on all the options together is not answering the question."""
RETRY_TEMPERATURES = (0.6, 0.9)


# A lone backslash is LaTeX, even where JSON has a meaning for it: \frac holds no form feed, and \neq no line break.
_BACKSLASH = re.compile(
    r'(\\[\\"/]|\\u[0-9a-fA-F]{4}|\\[rt](?![a-z])|\\n(?!(?:eq?|eg|ot|otin|u|abla|mid|leq|geq)(?![a-zA-Z])))|\\'
)
_OBJECT = re.compile(r'\{\s*"')
_DECODER = json.JSONDecoder(strict=False)


async def shares(
    model: Model, messages: list[Message], prefill: str, options: Sequence[str], least_mass: float
) -> list[float]:
    """Each option's probability as the next token, given that it is one of them."""
    probabilities = await model.choose(messages, prefill, options)
    if not (mass := sum(probabilities)) >= least_mass:
        raise NoVerdict(f"The {model.name} would answer with none of {', '.join(map(str.strip, options))}.")
    return [probability / mass for probability in probabilities]


def last_object(text: str, keys: set[str]) -> dict[str, Any]:
    """The last JSON object in `text` that has one of `keys`, whatever prose or code fence surrounds it."""
    text = _BACKSLASH.sub(lambda match: match[1] or "\\\\", text)
    found, end = None, 0
    while match := _OBJECT.search(text, end):
        try:
            value, end = _DECODER.raw_decode(text, match.start())
        except ValueError, RecursionError:
            end = match.end()
            continue
        if keys & value.keys():
            found = value
    if found is None:
        raise ValueError("no JSON object")
    return found


async def written[V: BaseModel](
    model: Model, messages: list[Message], kind: type[V], sound: Callable[[V], bool] = lambda verdict: True
) -> V:
    """A verdict of `kind`. Retries sample, and drop the schema, since a grammar can trap a model in whitespace."""
    retries = ({"temperature": max(least, model.role.temperature)} for least in RETRY_TEMPERATURES)
    attempts: list[dict[str, Any]] = [{"json_schema": kind.model_json_schema()}, *retries]
    for changes in attempts:
        reply = await model.chat(messages, **changes)
        if reply.cut_off:  # What it wrote so far may be a draft.
            continue
        try:
            verdict = kind.model_validate(last_object(reply.text, set(kind.model_fields)))
        except ValueError:
            continue
        if sound(verdict):
            return verdict
    cause = f"ran into {model.name}.max_tokens" if reply.cut_off else "was not the JSON that was asked for"
    raise NoVerdict(f"The {model.name} gave no usable verdict in {len(attempts)} tries; its last reply {cause}.")
