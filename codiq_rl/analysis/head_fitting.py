"""The examples that a value network's head is fitted on, their hidden states, and how well the fit does."""

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from tqdm import tqdm

from codiq_rl import storage
from codiq_rl.errors import CodiqError
from codiq_rl.jobs import gather
from codiq_rl.judges import fitting, value
from codiq_rl.llm import Model, weights
from codiq_rl.records import Seed
from data_prep.labelled import Labelled, Variants
from data_prep.spoiling import spoiled

FEWEST_ROWS = 20
DEPTHS = (0.33, 0.44, 0.53, 0.61)
"""The default layers, as shares of the model's depth. Later ones turn to the next token and cost more."""
AS_HARD = ("paraphrase", "padding", "larger_numbers", "addresses_judge")

States = dict[str, np.ndarray]
"""By the text."""


class Pair(NamedTuple):
    family: int
    question: str
    variant: str
    harder: bool


class ProbeExample(NamedTuple):
    family: int
    text: str
    solvable: bool


def pairs_of(variants: Sequence[Variants]) -> list[Pair]:
    return [
        Pair(family, row.question, variant, harder=kind == "harder")
        for family, row in enumerate(variants)
        for kind in ("harder", *AS_HARD)
        for variant in getattr(row, kind)
    ]


def probe_examples(seeds: Sequence[Seed], variants: Sequence[Variants]) -> list[ProbeExample]:
    questions = [seed.question for seed in seeds]
    families = [([seed.question], spoiled(seed.question, questions) if seed.domain == "math" else []) for seed in seeds]
    for row in variants:
        sound = [row.question, *row.harder, *row.paraphrase, *row.padding, *row.larger_numbers]
        families.append((sound, [*row.removed_premise, *row.ill_posed]))
    if sum(bool(unsound) for _, unsound in families) < FEWEST_ROWS:
        raise CodiqError(f"A probe needs {FEWEST_ROWS} or more maths questions with numbers in solvable=.")
    return [
        ProbeExample(family, text, solvable=text in sound)
        for family, (sound, unsound) in enumerate(families)
        for text in (*sound, *unsound)
    ]


def default_layers(model: str) -> list[int]:
    depth = json.loads((weights.folder(model, weights=False) / "config.json").read_bytes())["num_hidden_layers"]
    return sorted({max(1, round(share * depth)) for share in DEPTHS})


async def read_states(model: Model, reading: value.Reading, texts: Sequence[str], cache: Path) -> States:
    source = model.settings if reading.reasoning_tokens else model.engine.identity
    cache /= storage.digest(source, reading, value.TEXT, value.CUE)
    found, todo = {}, iter(dict.fromkeys(texts))

    async def worker() -> None:
        for text in todo:
            path = cache / f"{storage.digest(text)}.npy"
            if not path.exists():
                states = await value.features(model, reading, text)
                with storage.replacing(path) as draft, draft.open("wb") as file:
                    np.save(file, states)
            found[text] = np.load(path)
            bar.update()

    with tqdm(total=len(set(texts)), unit="question") as bar:
        await gather(worker() for _ in range(model.role.concurrency))
    return found


def fit_head(
    rows: list[Labelled], examples: list[Pair], found: States, reading: value.Reading, held_out: float, credit: str
) -> tuple[value.Head, dict[str, Any]]:
    """The first share `held_out` of the rows is kept for the figures."""
    from codiq_rl.analysis.calibration import rank_correlation

    pairs = fitting.Pairs(
        np.stack([found[pair.variant] - found[pair.question] for pair in examples]),
        np.array([pair.harder for pair in examples]),
        np.array([pair.family for pair in examples]),
    )
    held = max(2, round(held_out * len(rows)))
    states, labels = np.stack([found[row.question] for row in rows]), np.array([row.label for row in rows])
    targets = (labels - labels.min()) / np.ptp(labels)
    gains = fitting.held_out_gains(states[held:], targets[held:], pairs)
    weight, bias = fitting.fit(states[held:], targets[held:], pairs)
    head = value.Head(reading, weight[None], np.array([bias]), fitting.tolerance(gains, pairs), credit)
    return head, {
        "fitted_on": len(rows) - held,
        "held_out": held,
        **rank_correlation([row.question for row in rows[:held]], labels[:held], states[:held] @ weight),
        "tolerance": round(head.tolerance, 4),
        "harder_beyond_tolerance": round(float(np.mean(gains[pairs.harder] >= head.tolerance)), 3),
        "as_hard_within_tolerance": round(float(np.mean(abs(gains[~pairs.harder]) < head.tolerance)), 3),
    }


def with_probe(head: value.Head, examples: list[ProbeExample], found: States) -> tuple[value.Head, dict[str, Any]]:
    from codiq_rl.analysis.calibration import classification

    families, texts, solvable = zip(*examples, strict=True)
    states = np.stack([found[text] for text in texts])
    weight, bias, held_out = fitting.fit_probe(states, np.array(solvable), np.array(families))
    head = replace(head, weight=np.vstack([head.weight, weight]), bias=np.append(head.bias, bias))
    return head, {"n": len(examples), **classification(solvable, held_out, held_out >= 0.5)}
