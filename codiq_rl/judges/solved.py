"""Solving as evidence: does a candidate have one answer, and is it another question than the one before?"""

import re

from cachetools import LRUCache

from codiq_rl.grading.gold import CasesGold, Gold, MathGold, parse_gold
from codiq_rl.grading.programs import extract_program, same_output
from codiq_rl.jobs import Shared, gather
from codiq_rl.records import Domain, Round, Seed, StopReason
from codiq_rl.solving import Solution, Solver

REMEMBERED = 4096
"""Solutions kept in memory, so that a question is solved once though a whole group and the next round follow it."""
MORE_STEPS = 2
"""A solution with over this many times the results of another does more work, even if it ends at the same answer."""

_NUMBER = re.compile(r"\d+(?:[.,]\d+)*")
_UNVERIFIED = {
    "cut_off": "The solver's replies ran into solver.max_tokens.",
    "no_final_answer": "The solver reaches no final answer.",
    "no_tests": "The solver's programs agree on no test.",
    "trivial_tests": "A constant or an echo passes the tests that the solver's programs agree on.",
}


class SolvingJudge:
    def __init__(self, solver: Solver, lead: int, samples: int) -> None:
        self.solver, self.lead, self.samples = solver, lead, samples
        self._solutions: Shared[Solution] = Shared(REMEMBERED)
        self._given: LRUCache[str, tuple[Gold, str]] = LRUCache(REMEMBERED)

    def trust(self, seed: Seed) -> None:
        """A seed's own answer or tests stand, and spare the solver."""
        if seed.gold:
            self._given[seed.question] = parse_gold(seed.gold), seed.interface

    async def gold_of(self, question: str, domain: Domain) -> tuple[Gold, str] | None:
        """The verified answer or tests, and the interface that they need."""
        if question in self._given:
            return self._given[question]
        solution = await self._solve(question, domain)
        return (solution.gold, solution.interface) if solution.gold and solution.settled(self.lead) else None

    async def review(self, previous: str, candidate: Round, domain: Domain) -> Round:
        """The round with its votes, and with its verified answer or a rejection."""
        # The previous question is solved alongside if it will be needed, so that nothing waits for it alone.
        needed = (
            [candidate.question] if domain == "math" and previous in self._given else [candidate.question, previous]
        )
        solution, *_ = await gather(self._solve(question, domain) for question in needed)
        found: dict[str, object] = {"votes": solution.counts(self.solver.model.engine.identity)}
        if solution.gold and solution.settled(self.lead):
            found |= {"gold": solution.gold.model_dump_json(), "interface": solution.interface}
            if sameness := await self._sameness(previous, solution, domain):
                found |= {"rejection": StopReason.COPY, "detail": sameness}
        else:
            found["rejection"], found["detail"] = self._failure(solution)
        return candidate.model_copy(update=found)

    def _failure(self, solution: Solution) -> tuple[StopReason, str]:
        """A question that lacks a fact is unsolvable. Any other may only be beyond the solver."""
        if solution.flaw == "ill_posed":
            return StopReason.UNSOLVABLE, "The solver finds that a fact is missing."
        flaw = "cut_off" if solution.finished < self.lead <= solution.samples else solution.flaw
        disagreement = f"The solver's {solution.samples} replies settle on no answer."
        return StopReason.UNVERIFIED, _UNVERIFIED.get(flaw or "", disagreement)

    async def _sameness(self, previous: str, after: Solution, domain: Domain) -> str | None:
        """Why `after` solves the previous question too, if it does."""
        grader, new = self.solver.grader, after.gold
        if isinstance(new, MathGold):
            old = self._given[previous][0] if previous in self._given else (await self._solve(previous, domain)).gold
            if isinstance(old, MathGold) and await grader.agree(old.answer, new.answer):
                before = await self._solve(previous, domain)
                if _steps(after) <= MORE_STEPS * _steps(before):
                    return "It has the previous question's answer, by much the same steps."
        elif isinstance(new, CasesGold):
            before = await self._solve(previous, domain)
            if isinstance(before.gold, CasesGold) and before.trace:
                program = extract_program(before.trace.text, [before.gold.function or ""]) or ""
                outputs = await grader.run(program, new.inputs, before.gold.function)
                if all(same_output(want, got, new.function) for want, got in zip(new.outputs, outputs, strict=True)):
                    return "The previous task's solution passes its tests."
        return None

    async def _solve(self, question: str, domain: Domain) -> Solution:
        return await self._solutions.get(
            (question, domain), lambda: self.solver.solve(question, domain, self.lead, self.samples)
        )


def _steps(solution: Solution) -> int:
    """The numbers that a reply works out. Unlike its length, these do not grow when it only retells a longer story."""
    written = _NUMBER.findall(solution.trace.text if solution.trace else "")
    return max(1, len(set(written) - set(_NUMBER.findall(solution.prompt))))
