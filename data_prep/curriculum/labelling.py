"""Gives a question an answer that can be checked: the one it came with, or else the one that the solver agrees on."""

from typing import Literal

from codiq_rl.config.student import Curriculum
from codiq_rl.grading.gold import CasesGold, parse_gold
from codiq_rl.grading.grader import Grader
from codiq_rl.llm import Model
from codiq_rl.solving import Flaw, Solution, Solver
from data_prep.curriculum.cleaning import Question

Status = Literal["usable", "weak_agreement"] | Flaw
FORMAT_1_AGREEMENT = 0.85
"""Format 1 drew a fixed number of replies, and kept the labels with this agreement."""


class Label(Solution):
    format: Literal[1, 2] = 1
    question: Question
    given: bool = False
    """The gold is the seed's own. It stands, and the votes measure the solver."""

    @property
    def id(self) -> str:
        return self.question.id

    def status(self, settings: Curriculum) -> Status:
        if self.given:
            return "usable"
        if self.finished < self.samples / 2:
            return "cut_off"
        if self.flaw:
            return self.flaw
        if not (self._is_agreed(settings) and self.trace):
            return "weak_agreement"
        if isinstance(self.gold, CasesGold) and len(self.gold.inputs) < settings.min_tests:
            return "no_tests"
        return "usable"

    def _is_agreed(self, settings: Curriculum) -> bool:
        if settings.min_agreement is None and self.format > 1:
            return self.settled(settings.needed_lead)
        return self.votes >= 2 and self.agreement >= (settings.min_agreement or FORMAT_1_AGREEMENT)


class Labeller:
    def __init__(self, solver: Model, grader: Grader, settings: Curriculum, seed: int) -> None:
        self.solver, self.lead, self.samples = Solver(solver, grader, seed), settings.needed_lead, settings.samples

    @property
    def settings(self) -> dict[str, object]:
        return {**self.solver.settings, "lead": self.lead, "samples": self.samples}

    async def label(self, question: Question) -> Label:
        gold, votes = parse_gold(question.gold) if question.gold else None, question.votes
        given = gold is not None and question.round == 0
        if gold and given:
            solution = await self.solver.attempt(question.question, question.interface, gold, range(self.lead))
        elif gold and votes and votes.solver == self.solver.model.engine.identity:
            solution = await self.solver.confirm(
                question.question, question.interface, gold, votes, self.lead, self.samples
            )
        else:
            solution = await self.solver.solve(question.question, question.domain, self.lead, self.samples)
        return Label(format=2, question=question, given=given, **dict(solution))
