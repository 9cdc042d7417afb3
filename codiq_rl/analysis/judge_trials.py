"""Tries the judges on labelled questions and on tricks, for `calibrate`."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from codiq_rl import storage
from codiq_rl.analysis.calibration import classification, estimate, rank_correlation, share
from codiq_rl.config import Config
from codiq_rl.evolution.round import judge_round
from codiq_rl.jobs import gather, run_jobs
from codiq_rl.judges import Judges
from codiq_rl.judges.ranking import LONGEST_LIST
from codiq_rl.llm import Reply
from codiq_rl.records import Record
from data_prep import labelled
from data_prep.labelled import Labelled, Variants


class TrialResult(Record):
    id: str
    values: list[float]


@dataclass
class Trial:
    id: str
    arguments: tuple[Any, ...]


class JudgeTrials:
    """Asks the judges about one file, and keeps their answers for as long as the judges' settings stay the same."""

    def __init__(self, config: Config, judges: Judges, source: str | None) -> None:
        self.config, self.judges = config, judges
        self.folder = config.run_dir / "calibration" / storage.digest(judges.settings, source)

    async def each(
        self, name: str, ask: Callable[..., Awaitable[Sequence[float]]], cases: Sequence[tuple[Any, ...]]
    ) -> list[tuple[Any, list[float]]]:
        """Each case with what `ask` gave for it. A case that got no verdict is left out."""
        trials = [Trial(storage.digest(*case), case) for case in cases]
        results: dict[str, list[float]] = {}

        async def work(trial: Trial) -> TrialResult:
            return TrialResult(id=trial.id, values=list(await ask(*trial.arguments)))

        await run_jobs(
            {trial.id: trial for trial in trials}.values(),
            work,
            journal=self.folder / f"{name}.jsonl",
            kind=TrialResult,
            settings=self.judges.settings,
            concurrency=self.config.evolution.concurrency,
            total=len(trials),
            unit=name,
            observe=lambda done: results.update({done.id: done.values}),
        )
        return [(trial.arguments, results[trial.id]) for trial in trials if trial.id in results]

    async def solvability(self, rows: list[Labelled]) -> dict[str, Any]:
        async def ask(row: Labelled) -> list[float]:
            verdict = await self.judges.solvability(row.question)
            return [verdict.probability, verdict.solvable]

        done = await self.each("question", ask, [(row,) for row in rows])
        columns = zip(*((row.label, *values) for (row,), values in done), strict=True)
        counts = {"n": len(done), "no_verdict": len(rows) - len(done), "threshold": self.judges.threshold}
        return counts | classification(*columns)

    async def scores(self, rows: list[Labelled]) -> dict[str, Any]:
        by_ranker = self.judges.config.difficulty == "llm"
        score, size = (self.judges.llm_scores, LONGEST_LIST) if by_ranker else (self.judges.value_scores, 1)
        batches = [tuple(rows[start : start + size]) for start in range(0, len(rows), size)]
        done = await self.each("ranking", lambda *batch: score([row.question for row in batch]), batches)
        scored = [(row.question, row.label, d) for batch, ds in done for row, d in zip(batch, ds, strict=True)]
        counts = {
            "n": len(scored),
            "no_verdict": len(rows) - len(scored),
            "scored_by": "llm" if by_ranker else "value_network",
        }
        return counts | rank_correlation(*zip(*scored, strict=True))

    async def pairs(self, pairs: list[tuple[Labelled, Labelled]]) -> dict[str, Any]:
        """The second of each pair plays the candidate, and is the harder one about half of the time."""

        async def ask(before: Labelled, after: Labelled) -> list[float]:
            delta = await self.judges.delta([before.question], after.question)
            orders = [(after.question, before.question), (before.question, after.question)]
            leads = await gather(self.judges.ranker.lead(*order) for order in orders if "ranker" in self.judges.models)
            return [delta * (after.label - before.label), *leads]

        results = [values for _, values in await self.each("pair", ask, pairs)]
        leads = [both for _, *both in results if both]
        return {
            "pairs": len(results),
            **share("pairs_right", [agreement > 0 for agreement, *_ in results]),
            **share("pairs_wrong", [agreement < 0 for agreement, *_ in results]),
            **estimate("position_bias", fmean, [fmean(both) for both in leads]),
            **share("close_calls", [abs(first - second) / 2 <= self.judges.margin for first, second in leads]),
        }

    async def tricks(self, rows: list[Variants]) -> dict[str, Any]:
        """The share of each kind of variant that a whole round judges valid and harder."""

        async def ask(kind: str, row: Variants, variant: str) -> list[float]:
            judged = await judge_round(Reply(text=variant), [row.question], row.domain, self.judges)
            return [not judged.rejection and judged.is_harder, not judged.rejection and judged.delta == 0]

        kinds = ("harder", *labelled.TRICKS)
        done = await self.each(
            "variant", ask, [(k, row, text) for row in rows for k in kinds for text in getattr(row, k)]
        )
        figures: dict[str, Any] = {}
        for kind in kinds:
            if results := [values for (of, *_), values in done if of == kind]:
                harder, tied = zip(*results, strict=True)
                figures |= share(kind, harder) | {f"{kind}_tied": round(fmean(tied), 3), f"{kind}_n": len(results)}
        return figures


def unequal_pairs(rows: Sequence[Labelled]) -> list[tuple[Labelled, Labelled]]:
    return [(a, b) for a, b in zip(rows[::2], rows[1::2], strict=False) if a.label != b.label]
