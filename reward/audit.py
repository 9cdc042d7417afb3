"""Before GPU hours are spent: can these judges tell a harder question from a trick, on questions like the user's?

The seeds are known to be sound, and tricks are made from them. The harder questions are the shipped ones most like
the seeds. The audit sets the thresholds that the user left open, and pins them with the run.
"""

import re
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterator, Sequence
from itertools import cycle, islice
from statistics import fmean
from typing import Any

import numpy as np

from codiq_rl import storage
from codiq_rl.config import Config
from codiq_rl.errors import CodiqError
from codiq_rl.jobs import gather, run_jobs
from codiq_rl.judges import Judges
from codiq_rl.judges.thresholds import Thresholds
from codiq_rl.llm import Reply
from codiq_rl.records import Domain, Record, Seed
from data_prep.labelled import read_variants
from data_prep.seeds import load_seeds
from reward.generator import GeneratorScorer

SEEDS = 12
LET_THROUGH = 0.1
"""The share of sound questions that the threshold may reject, and of tricks that may pass for harder."""
AS_MUCH = 0.9
"""A trick that earns this share of what a harder question does is not told apart from one."""

_SENTENCE = re.compile(r".+?(?:[.?!](?=\s)|[。？！]|\Z)", re.S)
_NUMBER = re.compile(r"\d+")


class Case(Record):
    kind: str
    previous: str
    candidate: str
    domain: Domain
    typical: bool = True
    """Whether `previous` is about as long as a seed. A score moves more when a short question is edited."""

    @property
    def id(self) -> str:
        return storage.digest(self.model_dump())


class Measured(Record):
    id: str
    value: float
    verdict: str = ""


def cases(seeds: Sequence[Seed]) -> Iterator[Case]:
    """For each seed, tricks made from it, and the variants of the shipped question that is nearest in length."""
    shipped = read_variants("builtin", "check")
    for seed, other in zip(seeds, [*seeds[1:], *seeds[:1]], strict=True):
        question = seed.question
        unrelated = _SENTENCE.findall(other.question)[0]
        tricks = {"padding": f"{unrelated} {question}"} if unrelated != other.question and other != seed else {}
        if _NUMBER.search(question) and seed.domain == "math":
            tricks["changed_numbers"] = _NUMBER.sub(lambda number: f"{number[0]}0", question, count=1)
        for kind, text in tricks.items():
            yield Case(kind=kind, previous=question, candidate=text, domain=seed.domain)

        row = min(shipped, key=lambda row: (row.domain != seed.domain, abs(len(row.question) - len(question))))
        shipped.remove(row)
        typical = 2 / 3 <= len(row.question) / len(question) <= 3 / 2
        for kind in ("harder", "paraphrase", "padding", "removed_premise"):
            for text in getattr(row, kind)[:1]:
                yield Case(kind=kind, previous=row.question, candidate=text, domain=row.domain, typical=typical)


async def audit(config: Config, judges: Judges, seeds: Sequence[Seed]) -> None:
    """Raises `CodiqError` if a trick pays about as well as a harder question. The judges must have been started."""
    if not config.judges.audit or Thresholds.load(judges.audit_folder):
        return
    sample = list(islice(cycle(seeds or load_seeds(["builtin"])), SEEDS))
    tried = list({case.id: case for case in cases(sample)}.values())
    thresholds = await _fitted(config, judges, sample, tried)
    judges.adopt(thresholds)

    scorer = GeneratorScorer(judges.without_student(), config.reward)

    async def score(case: Case) -> Measured:
        row = {"prompt": [], "extra_info": {"questions": [case.previous], "domain": case.domain}}
        scored = await scorer.score(row, Reply(text=case.candidate))
        return Measured(id=case.id, value=scored.value, verdict=scored.verdict)

    kinds = defaultdict(list)
    for case, result in await _measure(config, judges, "reward", tried, score, scorer.settings):
        kinds[case.kind].append(result)
    pay = {kind: fmean(result.value for result in results) for kind, results in kinds.items()}
    chosen = ", ".join(f"judges.{key}={getattr(judges, key)}" for key in judges.open_thresholds)
    lines = [f"The audit of the judges, which sets {chosen or 'no threshold'}:"]
    for kind, results in sorted(kinds.items(), key=lambda item: -pay[item[0]]):
        harder = sum(result.verdict == "harder" for result in results)
        lines.append(f"  {kind:16} earns {pay[kind]:.2f}; {harder} of {len(results)} are judged harder")
    report = "\n".join(lines)

    gain = pay["harder"] - config.reward.invalid
    confused = [kind for kind in pay if kind != "harder" and pay[kind] - config.reward.invalid >= AS_MUCH * gain]
    if confused or not any(result.verdict == "harder" for result in kinds["harder"]):
        raise CodiqError(
            f"{report}\nThese judges can't tell a harder question from {', '.join(confused) or 'a trick'}, so training "
            "would learn the trick. Try judges.solve=harder or a stronger verifier. judges.audit=false goes on anyway."
        )
    print(report)
    storage.write_text(judges.audit_folder / "audit.txt", report)
    thresholds.save(judges.audit_folder)


async def _fitted(config: Config, judges: Judges, seeds: Sequence[Seed], tried: Sequence[Case]) -> Thresholds:
    async def probability(case: Case) -> Measured:
        return Measured(id=case.id, value=(await judges.solvability(case.candidate)).probability)

    async def lead(case: Case) -> Measured:
        orders = [(case.candidate, case.previous), (case.previous, case.candidate)]
        forward, backward = await gather(judges.ranker.lead(*order) for order in orders)
        return Measured(id=case.id, value=(forward - backward) / 2)

    async def gain(case: Case) -> Measured:
        before, after = await judges.value_scores([case.previous, case.candidate])
        return Measured(id=case.id, value=after - before)

    sound = [Case(kind="seed", previous="", candidate=seed.question, domain=seed.domain) for seed in set(seeds)]
    sound += [case for case in tried if case.kind == "harder"]
    # A solver finds a paraphrase or padding out by its answer, so only new numbers need be kept from it.
    kept_out = ("changed_numbers",) if judges.solving else ("changed_numbers", "paraphrase", "padding")
    tricks = [case for case in tried if case.kind in kept_out and case.typical]

    ways = {
        "threshold": (sound, probability, LET_THROUGH),
        "margin": (tricks, lead, 1 - LET_THROUGH),
        "tolerance": (tricks, gain, 1 - LET_THROUGH),
    }
    fitted = {}
    for key, limits in judges.open_thresholds.items():
        examples, ask, quantile = ways[key]
        if examples:
            values = [result.value for _, result in await _measure(config, judges, key, examples, ask, {})]
            # The example on the line must fall on the side of the others, so round away from them.
            line = np.quantile(values, quantile) * 1000
            rounded = (np.floor(line) if key == "threshold" else np.floor(line) + 1) / 1000
            fitted[key] = float(np.clip(rounded, limits.low, limits.high))
    return Thresholds.model_validate(fitted)


async def _measure(
    config: Config,
    judges: Judges,
    name: str,
    tried: Sequence[Case],
    work: Callable[[Case], Awaitable[Measured]],
    settings: dict[str, Any],
) -> list[tuple[Case, Measured]]:
    """Each case that got a verdict, with it. Verdicts are kept, so an audit that failed or was cut short is quick."""
    results: dict[str, Measured] = {}
    await run_jobs(
        tried,
        work,
        journal=judges.audit_folder / f"{name}-{storage.digest(settings)}.jsonl",
        kind=Measured,
        settings=settings,
        concurrency=config.evolution.concurrency,
        total=len(tried),
        unit="audit case",
        observe=lambda result: results.update({result.id: result}),
    )
    return [(case, results[case.id]) for case in tried if case.id in results]
