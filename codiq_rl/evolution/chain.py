"""The paper's algorithm: ask for a harder question, judge it, and go on until one is rejected."""

from collections.abc import Mapping
from typing import Any

from codiq_rl.config import Config
from codiq_rl.errors import ContextOverflow
from codiq_rl.evolution.prompts import Prompt
from codiq_rl.evolution.round import judge_round
from codiq_rl.jobs import current_job
from codiq_rl.judges import Judges
from codiq_rl.llm import Model
from codiq_rl.records import Chain, Round, Seed, StopReason
from codiq_rl.storage import digest


class Evolver:
    def __init__(self, config: Config, generator: Model, judges: Judges) -> None:
        self.limits, self.seed = config.evolution, config.seed
        self.prompt = Prompt.load(config.evolution.prompt)
        self.generator, self.judges = generator, judges

    @classmethod
    async def create(cls, config: Config, models: Mapping[str, Model]) -> "Evolver":
        """From the open models of `Evolver.roles(config)`."""
        judges = Judges(config, models)
        await judges.start()
        return cls(config, models["generator"], judges)

    @staticmethod
    def roles(config: Config) -> tuple[str, ...]:
        return ("generator", *Judges.roles(config))

    @property
    def settings(self) -> dict[str, Any]:
        """All that a chain depends on, besides its seed."""
        return {
            "generator": self.generator.settings,
            "judges": self.judges.settings,
            "evolution": self.limits.model_dump(include={"max_rounds", "token_budget"}),
            "prompt": self.prompt.digest,
            "seed": self.seed,
        }

    async def evolve(self, seed: Seed) -> Chain:
        """Raises `NoVerdict` if a model fails, since that is no reason for a chain to end."""
        accepted: list[Round] = []
        rejected = None
        while len(accepted) < self.limits.max_rounds and not rejected:
            candidate = await self._round(seed, accepted)
            if candidate.rejection:
                rejected = candidate
            else:
                accepted.append(candidate)
        job = current_job.get()
        return Chain(
            seed=seed,
            rounds=accepted,
            rejected=rejected,
            stop_reason=(rejected and rejected.rejection) or StopReason.MAX_ROUNDS,
            usage=dict(job.usage) if job else {},
        )

    async def _round(self, seed: Seed, accepted: list[Round]) -> Round:
        questions = [seed.question, *(earlier.question for earlier in accepted)]
        longest = self.generator.role.max_tokens
        left = self.limits.token_budget - sum(r.tokens for r in accepted) if self.limits.token_budget else longest + 1
        out_of_budget = {"rejection": StopReason.BUDGET, "detail": "the chain's token budget is spent"}
        if left <= 0:
            return Round.model_validate({"question": "", **out_of_budget})
        asked = self.prompt.conversation(questions, seed.domain)
        try:
            reply = await self.generator.chat(
                asked,
                max_tokens=min(longest, left),
                seed=int(digest(self.seed, seed.id, len(accepted)), 16) % 2**31,
            )
        except ContextOverflow as error:
            return Round(question="", rejection=StopReason.BUDGET, detail=str(error))
        candidate = await judge_round(reply, questions, seed.domain, self.judges, asked)
        return candidate.model_copy(update=out_of_budget) if reply.cut_off and left <= longest else candidate
