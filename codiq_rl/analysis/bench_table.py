"""CoDiQ-Bench's columns, each with a 95% interval."""

import math
from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate
from pathlib import Path
from typing import Any, Literal

import numpy as np
from pydantic import Field

from codiq_rl import storage
from codiq_rl.analysis.difficulty_rank import Standing
from codiq_rl.intervals import Estimate, bootstrap, wilson
from codiq_rl.records import Chain, Record, StopReason

_NOT_SOLVABLE = (StopReason.UNSOLVABLE, StopReason.UNVERIFIED)
_DECIMALS = {"Rounds": 2, "Harder": 2, "Tokens": 0, "Solvable": 1, "DR-LLM": 1, "DR-VN": 1, "DR-AVG": 1, "r": 2}


class Entry(Record):
    """A generator with a prompt and a token budget, or a set of questions."""

    name: str
    prompt: str = ""
    budget: int | None = None
    size: int
    columns: dict[str, Estimate | None]


class BenchResults(Record):
    format: Literal[1, 2] = 1
    """Format 1, which did not say so, had only the last table."""
    seeds: dict[str, int]
    judges: dict[str, Any]
    entries: list[Entry]
    comparison: str = ""
    """A digest of what was compared, and how."""
    earlier: list[BenchResults] = Field(default_factory=list)
    """Other comparisons, newest first. Ranks are relative, so their rows can't join this table."""

    def table(self) -> list[list[str]]:
        """The header, and a row for each entry."""
        rows = [["Questions from", "Prompt", "Budget", "n", *_DECIMALS]]
        for entry in self.entries:
            cells = (_cell(entry.columns.get(name), decimals) for name, decimals in _DECIMALS.items())
            rows.append([entry.name, entry.prompt, str(entry.budget or ""), str(entry.size), *cells])
        return rows


def add_table(path: Path, new: BenchResults) -> None:
    """A table replaces only one of the same comparison."""
    stored = []
    if path.exists():
        last = storage.read_json(path, BenchResults)
        stored = [last.model_copy(update={"earlier": []}), *last.earlier]
    earlier = [old for old in stored if old.comparison != new.comparison]
    storage.write_text(path, new.model_copy(update={"earlier": earlier}).model_dump_json(indent=2))


def _cell(estimate: Estimate | None, decimals: int) -> str:
    if estimate is None:
        return "–"
    return f"{estimate.value:.{decimals}f} [{estimate.low:.{decimals}f}, {estimate.high:.{decimals}f}]"


def within(chain: Chain, budget: int | None) -> Chain:
    """The chain as it would have ended with this token budget. The generator is never told its budget."""
    attempts = [*chain.rounds, *filter(None, [chain.rejected])]
    affordable = sum(spent <= (budget or math.inf) for spent in accumulate(attempt.tokens for attempt in attempts))
    if affordable == len(attempts):
        return chain
    return Chain(seed=chain.seed, rounds=chain.rounds[:affordable], stop_reason=StopReason.BUDGET)


def chain_columns(chains: Sequence[Chain], standings: Mapping[str, Standing]) -> dict[str, Estimate | None]:
    """A chain stands as its last accepted question, or as its seed if it has none."""
    tokens = [sum(accepted.tokens for accepted in chain.rounds) for chain in chains]
    last = [standings.get(chain.questions[-1]) for chain in chains]
    judged = [r for chain in chains for r in (*chain.rounds, chain.rejected) if r and r.confidence is not None]
    return {
        "Rounds": _mean(len(chain.rounds) for chain in chains),
        "Harder": _mean(sum(bool(accepted.delta) for accepted in chain.rounds) for chain in chains),
        "Tokens": _mean(tokens),
        "Solvable": _percentage([candidate.rejection not in _NOT_SOLVABLE for candidate in judged]),
        **_ranks(list(filter(None, last))),
        "r": _correlation([(n, s.average or s.llm) for n, s in zip(tokens, last, strict=True) if n and s]),
    }


def set_columns(questions: Iterable[str], standings: Mapping[str, Standing]) -> dict[str, Estimate | None]:
    ranked = [standings[question] for question in questions if question in standings]
    return {"Solvable": _percentage([bool(standing.solvable) for standing in ranked]), **_ranks(ranked)}


def _ranks(standings: Sequence[Standing]) -> dict[str, Estimate | None]:
    names = {"DR-LLM": "llm", "DR-VN": "value", "DR-AVG": "average"}
    return {column: _mean(getattr(standing, name) for standing in standings) for column, name in names.items()}


def _mean(values: Iterable[float | None]) -> Estimate | None:
    known = [value for value in values if value is not None]
    return bootstrap(np.mean, known) if len(known) >= 2 else None


def _correlation(pairs: Sequence[tuple[float, float]]) -> Estimate | None:
    return bootstrap(lambda *columns: np.corrcoef(columns)[0, 1], *np.transpose(pairs)) if len(pairs) >= 5 else None


def _percentage(verdicts: Sequence[bool]) -> Estimate | None:
    if not verdicts:
        return None
    share = wilson(verdicts)
    return Estimate(value=100 * share.value, low=100 * share.low, high=100 * share.high)
