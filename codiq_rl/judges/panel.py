"""The judges that a recipe configures, behind the two questions that a round asks: solvable, and how much harder?"""

import logging
import math
from collections.abc import Mapping, Sequence
from typing import Any

from codiq_rl.config import Config
from codiq_rl.errors import CodiqError
from codiq_rl.jobs import together
from codiq_rl.judges import gates, prompts, ranking, solvability
from codiq_rl.judges.solvability import Solvability
from codiq_rl.judges.value import Head, ValueNetwork
from codiq_rl.llm import Model, NoProbabilities

log = logging.getLogger(__name__)


class Judges:
    """Every method raises `NoVerdict` rather than guess."""

    def __init__(self, config: Config, models: Mapping[str, Model]) -> None:
        self.config, self.models = config.judges.model_copy(update={"solvability": config.solvability_judge}), models
        self.network: ValueNetwork | None = None
        if "value" in models and self.config.head:
            self.network = ValueNetwork(models["value"], Head.load(self.config.head, models["value"].role.model))
        if self.config.solvability == "probe" and not self._network().head.has_probe:
            raise CodiqError(
                f"The head {self.config.head} has no probe for solvability. Set judges.solvability=token, or fit it "
                "again with train_value_network solvable=FILE."
            )

    @staticmethod
    def roles(config: Config, *, every: bool = False) -> tuple[str, ...]:
        """The roles to open: those that a round needs, or `every` one that is configured."""
        judges, probes = config.judges, config.solvability_judge == "probe"
        wanted = {
            "verifier": every or not probes,
            "ranker": every or judges.difficulty != "value_network",
            "value": judges.value and judges.head and (every or probes or judges.difficulty != "llm"),
        }
        return tuple(name for name in wanted if wanted[name])

    async def start(self) -> None:
        """Turns to written verdicts for a server that gives no probabilities."""
        for name, key, written in (("verifier", "solvability", "written"), ("ranker", "ranking", "listwise")):
            model = self.models.get(name)
            if model and model.role.url and getattr(self.config, key) in ("token", "pairs"):
                try:
                    await model.choose([{"role": "user", "content": "Is 7 odd?"}], "Answer:", prompts.SOLVABLE_OPTIONS)
                except NoProbabilities:
                    log.warning("The %s's server gives no token probabilities: using judges.%s=%s.", name, key, written)
                    self.config = self.config.model_copy(update={key: written})

    @property
    def settings(self) -> dict[str, Any]:
        """All that the verdicts depend on. Read it after `start`."""
        return {
            **self.config.model_dump(exclude={"value", "head"}),
            **{name: self.models[name].settings for name in ("verifier", "ranker", "value") if name in self.models},
            **({"head": self.network.head.digest, "tolerance": self.tolerance} if self.network else {}),
            "prompts": prompts.DIGEST,
            "gates": gates.VERSION,
        }

    @property
    def tolerance(self) -> float:
        return self.config.tolerance or self._network().head.tolerance

    async def solvability(self, question: str) -> Solvability:
        if self.config.solvability == "probe":
            scores = await self._network().scores(question)
            return solvability.by_probability(scores.solvable, self.config.threshold)
        ask = solvability.by_token if self.config.solvability == "token" else solvability.in_writing
        return await ask(self.models["verifier"], question, self.config.threshold)

    async def delta(self, earlier: Sequence[str], candidate: str) -> float:
        """Δ(D) = d(candidate) − d(earlier[-1]), in [−1, 1], and exactly 0 for a tie."""
        if self.config.difficulty == "llm":
            return await self._ranked_delta(earlier, candidate)
        before, after = await self.value_scores([earlier[-1], candidate])
        # In whole steps, so that noise, or a nudge from rewording, earns nothing.
        steps = math.trunc((after - before) / self.tolerance)
        close_call = self.config.difficulty == "hybrid" and abs(steps) == 1
        if close_call and steps * await self._ranked_delta(earlier, candidate) <= 0:
            return 0.0  # The ranker does not agree.
        return max(-1.0, min(1.0, steps * self.tolerance))

    async def llm_scores(self, questions: Sequence[str]) -> list[float]:
        """d in [0, 1] for each question, relative to the others, from the ranker."""
        if self.config.ranking == "listwise":
            return await ranking.listwise(self.models["ranker"], questions)
        return await ranking.pairwise(self.models["ranker"], questions, self.config.decisive)

    async def value_scores(self, questions: Sequence[str]) -> list[float]:
        """d for each question on its own, from the value network. Its labels spanned 0 to 1; scores may lie beyond."""
        return [scores.difficulty for scores in await together(map(self._network().scores, questions))]

    async def lead(self, first: str, second: str) -> float:
        """How much harder the ranker finds `first`, in [−1, 1], when it sees them in this order only."""
        if self.config.ranking == "pairs":
            return await ranking.lead(self.models["ranker"], first, second)
        scores = await ranking.grouped(self.models["ranker"], [first, second])
        return scores[first] - scores[second]

    async def _ranked_delta(self, earlier: Sequence[str], candidate: str) -> float:
        if self.config.ranking == "listwise":
            *_, before, after = await self.llm_scores([*earlier[1 - ranking.LONGEST_LIST :], candidate])
            return after - before
        lead = await ranking.compare(self.models["ranker"], candidate, earlier[-1], self.config.decisive)
        return math.copysign(1, lead) if abs(lead) > self.config.margin else 0.0  # Two groups, or one.

    def _network(self) -> ValueNetwork:
        if self.network is None:
            raise CodiqError("No value network is configured: set judges.value.model and judges.head.")
        return self.network
