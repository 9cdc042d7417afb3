"""Has a model answer evaluation problems, and sums its grades up."""

import logging
import re
from collections import defaultdict
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from codiq_rl import jobs, storage
from codiq_rl.analysis.evaluations import Accuracy, SetResult, pass_at
from codiq_rl.config import Config
from codiq_rl.errors import CodiqError
from codiq_rl.grading.grader import Grader
from codiq_rl.intervals import compare, wilson
from codiq_rl.llm import Model
from codiq_rl.records import Record
from data_prep.problems import Problem

log = logging.getLogger(__name__)


class Attempt(NamedTuple):
    id: str
    problem: Problem


class Answer(Record):
    id: str
    problem: str
    correct: bool
    cut_off: bool
    tokens: int
    response: str


Answers = dict[str, list[Answer]]
"""By the problem's digest, for the problems whose samples all got a verdict."""


async def answer_all(
    config: Config, model: Model, grader: Grader, problems: list[Problem], samples: int
) -> tuple[str, Answers]:
    """The name of the folder that holds the responses, and their grades."""
    attempts = {f"{p.digest}/{n}": Attempt(f"{p.digest}/{n}", p) for p in problems for n in range(samples)}
    role = model.role
    answers: Answers = defaultdict(list)

    async def work(attempt: Attempt) -> Answer:
        messages = [{"role": "user", "content": attempt.problem.prompt}]
        reply = await model.chat(messages, seed=int(storage.digest(config.seed, attempt.id)[:7], 16))
        return Answer(
            id=attempt.id,
            problem=attempt.problem.id,
            correct=not reply.cut_off and await grader.grade(reply.text, attempt.problem.gold),
            cut_off=reply.cut_off,
            tokens=reply.usage.completion,
            response=reply.text,
        )

    def observe(answer: Answer) -> None:
        answers[attempts[answer.id].problem.digest].append(answer.model_copy(update={"response": ""}))

    # Each model and setting has a folder of its own, so that nothing is ever mixed or in the way.
    settings = {"model": model.settings, "url": role.url, "grading": grader.settings, "seed": config.seed}
    label = re.sub(r"[^\w.-]", "_", Path(role.model).name)[:60]
    journal = config.run_dir / "evaluation" / f"{label}-{storage.digest(settings)[:8]}" / "answers.jsonl"
    log.info("Scoring %s; %s %s.", role.model, "continuing" if journal.exists() else "writing", journal)
    await jobs.run_jobs(
        attempts.values(),
        work,
        journal=journal,
        kind=Answer,
        settings=settings,
        concurrency=role.concurrency * (len(role.url) or len(role.gpus) or 1) + config.grading.slots,
        total=len(attempts),
        unit="answer",
        observe=observe,
        is_current=lambda answer: answer.id in attempts,
    )
    return journal.parent.name, {problem: found for problem, found in answers.items() if len(found) == samples}


def _right(answers: list[Answer]) -> int:
    return sum(answer.correct for answer in answers)


def _score(name: str, problems: list[Problem], answers: Answers, samples: int) -> Accuracy:
    scored = [answers[problem.digest] for problem in problems if problem.digest in answers]
    if not scored:
        raise CodiqError(f"No problem of {name} got a verdict on all its samples. Run the same command again.")
    ks = sorted({samples, *(2**power for power in range(samples.bit_length()))})
    return Accuracy(
        problems=len(scored),
        unscored=len(problems) - len(scored),
        avg=wilson([_right(found) / samples for found in scored]),
        pass_at={k: wilson([pass_at(k, _right(found), samples) for found in scored]) for k in ks},
        cut_off=fmean(answer.cut_off for found in scored for answer in found),
        tokens=fmean(answer.tokens for found in scored for answer in found),
    )


def set_result(name: str, problems: list[Problem], runs: list[Answers], samples: int) -> SetResult:
    model, *baseline = (_score(name, problems, answers, samples) for answers in runs)
    digests = [problem.digest for problem in problems]
    if not baseline:
        return SetResult(model=model, problems_digest=storage.digest(digests))
    shared = [id for id in digests if all(id in answers for answers in runs)]
    differences = [(_right(runs[0][id]) - _right(runs[1][id])) / samples for id in shared]
    comparison = compare(differences) if shared else None
    return SetResult(model=model, baseline=baseline[0], comparison=comparison, problems_digest=storage.digest(digests))
