"""What evaluation/results.json holds: the last evaluation, and all earlier ones that it did not repeat."""

import math
from pathlib import Path
from typing import Literal

from pydantic import Field

from codiq_rl import storage
from codiq_rl.intervals import Comparison, Estimate
from codiq_rl.records import Record


class Accuracy(Record):
    """The problem is the unit of its intervals, since a problem's samples are correlated."""

    problems: int
    unscored: int
    """Problems left out because a sample got no verdict."""
    avg: Estimate
    pass_at: dict[int, Estimate]
    cut_off: float
    """The share of samples that met the token limit. They count as wrong."""
    tokens: float


def pass_at(k: int, right: int, samples: int) -> float:
    """The chance that k of the samples, drawn without replacement, hold a right one: an unbiased pass@k."""
    return 1 - math.comb(samples - right, k) / math.comb(samples, k)


class SetResult(Record):
    model: Accuracy
    baseline: Accuracy | None = None
    comparison: Comparison | None = None
    problems_digest: str = ""
    """Changes with the set's contents and with `limit`."""


class EvaluationResults(Record):
    format: Literal[1, 2] = 1
    """Format 1, which did not say so, had only the last evaluation."""
    model: str
    baseline: str | None
    samples: int
    sets: dict[str, SetResult]
    responses: list[str] = Field(default_factory=list)
    """The folders of the model's and the baseline's responses. Their names stand for weights, sampling and grading."""
    earlier: list[EvaluationResults] = Field(default_factory=list)
    """Newest first."""


def add_results(path: Path, new: EvaluationResults) -> None:
    """Sets that were scored in the same way share an entry. A figure is replaced only by one for the same problems."""
    stored = []
    if path.exists():
        last = storage.read_json(path, EvaluationResults)
        stored = [last.model_copy(update={"earlier": []}), *last.earlier]
    sets, earlier = dict(new.sets), []
    for old in stored:
        apart = old.sets
        if (old.responses, old.samples) == (new.responses, new.samples):
            sets |= {name: result for name, result in old.sets.items() if name not in sets}
            apart = {name: r for name, r in old.sets.items() if r.problems_digest != sets[name].problems_digest}
        if apart:
            earlier.append(old.model_copy(update={"sets": apart}))
    storage.write_text(path, new.model_copy(update={"sets": sets, "earlier": earlier}).model_dump_json(indent=2))


def show(results: EvaluationResults) -> str:
    k = results.samples
    lines = [f"model: {results.model}"]
    if results.baseline:
        lines.append(f"baseline: {results.baseline}")
    cut_off = 0.0
    for name, result in results.sets.items():
        lines.append(f"\n{name}")
        for who, score in (("model", result.model), ("baseline", result.baseline)):
            if score:
                cut_off = max(cut_off, score.cut_off)
                unscored = f", {score.unscored} more without a verdict" if score.unscored else ""
                lines.append(
                    f"  {who:<10} avg@{k} {score.avg}  pass@{k} {score.pass_at[k]}  cut off {score.cut_off:.0%}  "
                    f"{score.problems} problems{unscored}"
                )
        if paired := result.comparison:
            lines.append(
                f"  difference avg@{k} {paired.difference}  p = {paired.p_value:.2g}  "
                f"better on {paired.better}, worse on {paired.worse}"
            )
    lines.append("\nIn brackets: 95% intervals.")
    if cut_off > 0.1:
        lines.append("Responses that are cut off count as wrong. A larger student.max_tokens gives them room.")
    return "\n".join(lines)
