"""The paper's algorithm: ask for a harder question, judge it, and go on until one is rejected.

A band departs from it: a round that is rejected or overshoots is tried again, and the chain stops in the band.
"""

from typing import Any

from codiq_rl.config import Config
from codiq_rl.errors import ContextOverflow
from codiq_rl.evolution.prompts import Prompt
from codiq_rl.evolution.round import judge_round
from codiq_rl.jobs import current_job
from codiq_rl.judges import Judges
from codiq_rl.llm import Model
from codiq_rl.records import Chain, PassRate, Round, Seed, StopReason
from codiq_rl.storage import digest


class Evolver:
    def __init__(self, config: Config, generator: Model, judges: Judges) -> None:
        self.limits, self.seed = config.evolution, config.seed
        self.band, self.retries = config.target.band, config.target.retries if config.target.band else 0
        self.prompt = Prompt.load(config.evolution.prompt)
        self.generator, self.judges = generator, judges

    @staticmethod
    def roles(config: Config) -> tuple[str, ...]:
        return ("generator", *Judges.roles(config))

    @staticmethod
    def sections(config: Config) -> list[str]:
        """The settings that a dry run shows."""
        solving = [name for name in Judges.roles(config) if name in ("solver", "student")]
        return ["generator", "verifier", "ranker", *solving, "judges", "evolution", "target"]

    @property
    def settings(self) -> dict[str, Any]:
        """All that a chain depends on, besides its seed."""
        return {
            "generator": self.generator.settings,
            "judges": self.judges.settings,
            "evolution": self.limits.model_dump(include={"max_rounds", "token_budget"}),
            "prompt": self.prompt.digest,
            "seed": self.seed,
        } | ({"retries": self.retries} if self.band else {})

    async def evolve(self, seed: Seed, number: int = 0) -> Chain:
        """The seed's chain with this number. Raises `NoVerdict` if a model fails, which is no reason for it to end."""
        accepted: list[Round] = []
        retried: list[Round] = []
        rejected, tries, stop = None, 0, None
        seed_rate = await self._seed_rate(seed)
        if self.band and seed_rate and seed_rate.value < self.band[0]:
            stop = StopReason.TOO_HARD
        while not stop:
            spent = sum(earlier.tokens for earlier in accepted + retried)
            candidate = await self._round(seed, accepted, spent, draw=digest(number, len(accepted), tries))
            if not candidate.rejection:
                accepted.append(candidate)
                tries, stop = 0, self._stop_after(accepted)
            elif tries < self.retries and candidate.rejection != StopReason.BUDGET:
                retried.append(candidate)
                tries += 1
            else:
                rejected, stop = candidate, candidate.rejection
        job = current_job.get()
        return Chain(
            seed=seed,
            number=number,
            rounds=accepted,
            rejected=rejected,
            stop_reason=stop,
            usage=dict(job.usage) if job else {},
            band=self.band,
            seed_rate=seed_rate,
            retried=[each.rejection for each in retried if each.rejection],
        )

    async def _seed_rate(self, seed: Seed) -> PassRate | None:
        if self.judges.solving:
            self.judges.solving.trust(seed)
        return await self.judges.student.pass_rate(seed.question, seed.domain) if self.judges.student else None

    def _stop_after(self, accepted: list[Round]) -> StopReason | None:
        last = accepted[-1]
        if self.band and last.student and last.student.within(self.band) and last.delta:
            return StopReason.IN_BAND
        return StopReason.MAX_ROUNDS if len(accepted) >= self.limits.max_rounds else None

    async def _round(self, seed: Seed, accepted: list[Round], spent: int, draw: str) -> Round:
        questions = [seed.question, *(earlier.question for earlier in accepted)]
        longest = self.generator.role.max_tokens
        left = self.limits.token_budget - spent if self.limits.token_budget else longest + 1
        out_of_budget = {"rejection": StopReason.BUDGET, "detail": "the chain's token budget is spent"}
        if left <= 0:
            return Round.model_validate({"question": "", **out_of_budget})
        asked = self.prompt.conversation(questions, seed.domain)
        try:
            reply = await self.generator.chat(
                asked,
                max_tokens=min(longest, left),
                seed=int(digest(self.seed, seed.id, draw), 16) % 2**31,
            )
        except ContextOverflow as error:
            return Round(question="", rejection=StopReason.BUDGET, detail=str(error))
        candidate = await judge_round(reply, questions, seed.domain, self.judges, asked)
        return candidate.model_copy(update=out_of_budget) if reply.cut_off and left <= longest else candidate
