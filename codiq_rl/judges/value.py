"""The value network: a linear head that reads a question's difficulty from a frozen model's hidden states.

Unlike the paper's, it can have a second output, the probe, which reads from the same states whether it is solvable.
"""

import asyncio
import hashlib
import math
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, cast
from weakref import WeakValueDictionary

import numpy as np
from cachetools import LRUCache
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from codiq_rl import storage
from codiq_rl.errors import CodiqError, NoVerdict
from codiq_rl.llm import Model
from codiq_rl.llm.interface import as_text
from codiq_rl.records import Record, Usage

if TYPE_CHECKING:
    from codiq_rl.llm.local import LocalEngine

SHIPPED = {"smol": Path(__file__).with_name("smol.safetensors")}
TEXT, CUE = "Problem: {}\n\n", "Difficulty level:"
REASONING_SAMPLES = 8
REMEMBERED = 4096
"""Scores kept in memory, so that a question is read once though later rounds and a whole GRPO group compare with it."""


class Reading(Record):
    """Which states a head reads."""

    backbone: str
    layers: list[int]
    reasoning_tokens: int = 0


async def features(model: Model, reading: Reading, question: str) -> np.ndarray:
    """For each layer: the state after the cue, the mean state, and the state at the question's end.

    With `reasoning_tokens`, also the mean of states along the model's own reasoning.
    """
    engine = cast("LocalEngine", model.engine)

    async def states(tokens: list[int]) -> list[np.ndarray]:
        usage = Usage(prompt=len(tokens))
        async with model.reserving(usage.total):
            layers = await engine.states(tokens, reading.layers)
            model.spend(usage)
        model.count(usage)
        return [layer.numpy() for layer in layers]

    messages = as_text([{"role": "user", "content": question.strip()}])
    text = engine.format.encode(TEXT.format(messages[0]["content"]))
    cued = text + engine.format.encode(CUE)
    # The first state is an outlier, and is left out of the mean.
    parts = [part for layer in await states(cued) for part in (layer[-1], layer[1:].mean(0), layer[len(text) - 1])]
    if reading.reasoning_tokens:
        reply = await model.chat(messages, max_tokens=reading.reasoning_tokens, temperature=0, thinking_budget=None)
        for layer in await states(cued + engine.format.encode(f"\n\n{reply.thinking}{reply.text}")):
            parts.append(layer[np.linspace(len(cued) - 1, len(layer) - 1, REASONING_SAMPLES, dtype=int)].mean(0))
    return np.concatenate(parts)


@dataclass(frozen=True)
class Head:
    reading: Reading
    weight: np.ndarray
    """A row for the difficulty and, if the head has a probe, one for the log-odds of being solvable."""
    bias: np.ndarray
    tolerance: float
    """Difficulties closer than this are tied."""
    credit: str = ""

    def save(self, path: Path) -> None:
        numbers = {"weight": self.weight, "bias": self.bias, "tolerance": [self.tolerance]}
        tensors = {name: np.asarray(values, np.float32) for name, values in numbers.items()}
        with storage.replacing(path) as draft:
            draft.write_bytes(save(tensors, {"reading": self.reading.model_dump_json(), "credit": self.credit}))

    @classmethod
    def load(cls, name: str, backbone: str) -> Head:
        try:
            with safe_open(SHIPPED.get(name) or Path(name).expanduser(), "numpy") as file:
                weight, bias, tolerance = map(file.get_tensor, ("weight", "bias", "tolerance"))
                about = file.metadata() or {}
            head = cls(Reading.model_validate_json(about["reading"]), weight, bias, tolerance.item())
        except (OSError, SafetensorError, KeyError, ValueError) as error:
            raise CodiqError(f"judges.head={name} is no head from train_value_network: {error}") from None
        if head.reading.backbone != backbone:
            raise CodiqError(
                f"The head {name} was fitted on {head.reading.backbone}, but judges.value.model is {backbone}. "
                "Name that model, or fit a head for this one with train_value_network."
            )
        return head

    @property
    def has_probe(self) -> bool:
        return len(self.bias) > 1

    @property
    def digest(self) -> str:
        weights = hashlib.sha256(self.weight.tobytes() + self.bias.tobytes()).hexdigest()
        return storage.digest(weights, self.reading, TEXT, CUE)


class Scores(NamedTuple):
    difficulty: float
    """0 and 1 are the easiest and the hardest label that the head was fitted on; a question may lie beyond."""
    solvable: float = math.nan
    """A probability, if the head has a probe."""


class ValueNetwork:
    def __init__(self, model: Model, head: Head) -> None:
        self.model, self.head = model, head
        self._scores: LRUCache[str, Scores] = LRUCache(REMEMBERED)
        self._reading: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def scores(self, question: str) -> Scores:
        key = storage.digest(question)
        async with self._reading.setdefault(key, asyncio.Lock()):  # A group's samples all ask at once.
            if key not in self._scores:
                self._scores[key] = await self.read(question)
            return self._scores[key]

    async def read(self, question: str) -> Scores:
        """From the model, whatever is remembered."""
        states = await features(self.model, self.head.reading, question)
        if states.shape != self.head.weight.shape[1:]:
            raise CodiqError(
                f"The head does not fit the states of {self.model.role.model}. Fit it again with train_value_network."
            )
        if not np.isfinite(states).all():
            raise NoVerdict("The value network's hidden states are not finite.")
        difficulty, *log_odds = (self.head.weight @ states + self.head.bias).tolist()
        return Scores(difficulty, *((1 + math.tanh(x / 2)) / 2 for x in log_odds))
