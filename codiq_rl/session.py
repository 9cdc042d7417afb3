"""The Python API: evolve questions, or score candidates, with a recipe's models."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import ExitStack
from typing import Any, Self, overload

from codiq_rl.config.loading import load_config
from codiq_rl.errors import CodiqError
from codiq_rl.evolution.chain import Evolver
from codiq_rl.jobs import Job, current_job, gather
from codiq_rl.judges import Judges
from codiq_rl.llm import Reply
from codiq_rl.llm.hardware import tune_cpu
from codiq_rl.records import Chain, Domain, Seed
from codiq_rl.roles import open_models_in_thread
from codiq_rl.storage import digest
from reward.generator import GeneratorScorer
from reward.scoring import Score

Questions = str | Sequence[str]
"""A question, or the questions of a chain."""


class Session:
    """Keeps the models open for a `with` block. Takes the commands' `key=value` arguments.

    Its methods take one text or a list, whose items run together. They block, work in notebooks too, and raise
    `NoVerdict` if a model fails.
    """

    def __init__(self, *arguments: str) -> None:
        tune_cpu()
        self.config = load_config(arguments).with_trained_generator()

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            self._portal, models = stack.enter_context(open_models_in_thread(self.config, *Evolver.roles(self.config)))
            self.judges = stack.enter_context(self._portal.wrap_async_context_manager(Judges(self.config, models)))
            self._evolver = Evolver(self.config, models["generator"], self.judges)
            self._scorer = GeneratorScorer(self.judges, self.config.reward)
            self._open = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._open.close()

    @overload
    def evolve(self, question: str, domain: Domain = "math") -> Chain: ...
    @overload
    def evolve(self, question: list[str], domain: Domain = "math") -> list[Chain]: ...
    def evolve(self, question: str | list[str], domain: Domain = "math") -> Chain | list[Chain]:
        """The chain of ever harder questions that grows from `question`, or one for each of a list."""
        if isinstance(question, str):
            return self.evolve([question], domain)[0]

        async def evolve(text: str) -> Chain:
            seed = Seed(id=digest(text), question=text, domain=domain, source="api")
            current_job.set(Job(seed.id))
            return await self._evolver.evolve(seed)

        return self._each(evolve, [(text,) for text in question])

    @overload
    def score(self, candidate: str, after: Questions, domain: Domain = "math") -> Score: ...
    @overload
    def score(self, candidate: list[str], after: str | Sequence[Questions], domain: Domain = "math") -> list[Score]: ...
    def score(self, candidate: str | list[str], after: Any, domain: Domain = "math") -> Score | list[Score]:
        """The reward that training gives `candidate` as the successor of a question, or of a chain's questions.

        For a list of candidates, `after` is one question for them all, or a list with an item for each.
        """
        if isinstance(candidate, str):
            return self.score([candidate], [after], domain)[0]
        afters = [after] * len(candidate) if isinstance(after, str) else list(after)
        if len(afters) != len(candidate):
            raise CodiqError(f"after must be one question, or {len(candidate)} items: one for each candidate.")
        chains = [[each] if isinstance(each, str) else list(each) for each in afters]
        if not all(chains):
            raise CodiqError("after names no question for a candidate to follow.")

        async def score(text: str, questions: list[str]) -> Score:
            asked = self._evolver.prompt.conversation(questions, domain)
            row = {"prompt": asked, "extra_info": {"questions": questions, "domain": domain}}
            return await self._scorer.score(row, Reply(text=text))

        return self._each(score, list(zip(candidate, chains, strict=True)))

    def _each[T](self, work: Callable[..., Awaitable[T]], cases: Sequence[tuple[Any, ...]]) -> list[T]:
        slots = asyncio.Semaphore(self.config.evolution.concurrency)

        async def limited(case: tuple[Any, ...]) -> T:
            async with slots:
                return await work(*case)

        return self._portal.call(gather, map(limited, cases))
