"""The Python API: evolve one question, or score one candidate, with a recipe's models."""

from contextlib import ExitStack
from typing import Self

from codiq_rl.config.loading import load_config
from codiq_rl.evolution.chain import Evolver
from codiq_rl.jobs import Job, current_job
from codiq_rl.llm import Reply
from codiq_rl.llm.hardware import tune_cpu
from codiq_rl.records import Chain, Domain, Seed
from codiq_rl.roles import models_aside
from codiq_rl.storage import digest
from reward.generator import GeneratorScorer
from reward.scoring import Score


class Session:
    """Keeps the models open for a `with` block. Takes the commands' `key=value` arguments.

    Its methods block, work in notebooks too, and raise `NoVerdict` if a model fails.
    """

    def __init__(self, *arguments: str) -> None:
        tune_cpu()
        self.config = load_config(arguments).with_trained_generator()

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            self._portal, models = stack.enter_context(models_aside(self.config, *Evolver.roles(self.config)))
            self._evolver = self._portal.call(Evolver.create, self.config, models)
            self._scorer = GeneratorScorer(self._evolver.judges, self.config.reward)
            self._open = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._open.close()

    def evolve(self, question: str, domain: Domain = "math") -> Chain:
        """The chain of ever harder questions that grows from `question`."""
        seed = Seed(id=digest(question), question=question, domain=domain, source="api")

        async def as_job() -> Chain:
            current_job.set(Job(seed.id))
            return await self._evolver.evolve(seed)

        return self._portal.call(as_job)

    def score(self, candidate: str, after: str | list[str], domain: Domain = "math") -> Score:
        """The reward that training gives `candidate` as the successor of a question, or of a chain's questions."""
        questions = [after] if isinstance(after, str) else after
        asked = self._evolver.prompt.conversation(questions, domain)
        row = {"prompt": asked, "extra_info": {"questions": questions, "domain": domain}}
        return self._portal.call(self._scorer.score, row, Reply(text=candidate))
