"""Draws a model's replies to a question, and has them compared."""

from collections.abc import Sequence
from typing import Any

from codiq_rl.grading.gold import MATH_INSTRUCTION, Gold, MathGold, program_instruction
from codiq_rl.grading.grader import Grader
from codiq_rl.jobs import gather
from codiq_rl.llm import Message, Model, Reply
from codiq_rl.records import Domain, Votes
from codiq_rl.solving import maths, programming
from codiq_rl.solving.maths import MathsQuestion
from codiq_rl.solving.programming import PLAN_EXAMPLE, TEST_REQUEST, Interface, ProgrammingTask
from codiq_rl.solving.solution import Solution
from codiq_rl.storage import digest


class Solver:
    def __init__(self, model: Model, grader: Grader, seed: int, *, brief: bool = False) -> None:
        """A `brief` solver is asked for short replies, which serve a vote but are no worked examples."""
        self.model, self.grader, self.seed, self.brief = model, grader, seed, brief

    @property
    def settings(self) -> dict[str, Any]:
        """All that the solutions depend on."""
        requests = [PLAN_EXAMPLE, MATH_INSTRUCTION, maths.CAUTION, program_instruction("f"), programming.BRIEFLY]
        if self.brief:
            requests.append(maths.BRIEFLY)
        models = {"solver": self.model.settings, "grader": self.grader.settings}
        return {**models, "seed": self.seed, "prompts": digest(requests)}

    async def solve(self, question: str, domain: Domain, lead: int, most: int) -> Solution:
        """Draws replies until one answer leads all the others together by `lead`, or can't within `most` replies."""
        task: MathsQuestion | ProgrammingTask
        if domain == "math":
            task = MathsQuestion(question, self.grader, self.brief)
        else:
            [plan] = await self._ask(f"{question}\n\n{TEST_REQUEST}", range(1), after=PLAN_EXAMPLE)
            interface = Interface.of_plan(plan)
            if interface is None:  # One reply is kept as a reference, should a model be asked to grade against it.
                solution = Solution.of(question, await self._ask(question, range(1)))
                return solution.without_gold("cut_off" if plan.cut_off else "no_tests")
            task = ProgrammingTask(question, interface, self.grader)

        replies: list[Reply] = []
        wanted = min(lead, most)
        while wanted:
            replies += await self._ask(task.request, range(len(replies), len(replies) + wanted))
            solution = await task.tally(replies)
            wanted = solution.further_samples(lead, most)
        return solution

    async def attempt(
        self, question: str, interface: str, gold: Gold, numbers: range, *, as_student: bool = False
    ) -> Solution:
        """How often the replies with these numbers reach a known gold. A student is asked as it is in training."""
        prompt = _prompt(question, interface, gold)
        replies = await self._ask(prompt if as_student else _with_hint(prompt, gold), numbers)
        return await self._graded(prompt, interface, gold, replies)

    async def confirm(self, question: str, interface: str, gold: Gold, votes: Votes, lead: int, most: int) -> Solution:
        """Goes on with an earlier vote. That left no worked reply, so at least one more is drawn."""
        prompt = _prompt(question, interface, gold)
        replies: list[Reply] = []
        wanted = 1
        while wanted:
            drawn = votes.samples + len(replies)
            replies += await self._ask(_with_hint(prompt, gold), range(drawn, drawn + wanted))
            solution = (await self._graded(prompt, interface, gold, replies)).plus(votes)
            if isinstance(gold, MathGold) and maths.misses_a_fact(replies):
                return solution.without_gold("ill_posed")
            wanted = solution.further_samples(lead, most)
        return solution

    async def _graded(self, prompt: str, interface: str, gold: Gold, replies: list[Reply]) -> Solution:
        finished = [reply for reply in replies if not reply.cut_off]
        grades = await gather(self.grader.grade(reply.text, gold) for reply in finished)
        voters = [reply for reply, right in zip(finished, grades, strict=True) if right]
        return Solution.of(prompt, replies, interface).with_gold(gold, voters)

    async def _ask(self, request: str, numbers: range, after: Sequence[Message] = ()) -> list[Reply]:
        """A sample's seed follows from its number, so that a resumed run draws the same."""
        messages = [*after, {"role": "user", "content": request}]
        seeds = (int(digest(self.seed, request, number), 16) % 2**31 for number in numbers)
        return await gather(self.model.chat(messages, seed=seed) for seed in seeds)


def _prompt(question: str, interface: str, gold: Gold) -> str:
    return "\n\n".join(filter(None, [question, interface, gold.instruction]))


def _with_hint(prompt: str, gold: Gold) -> str:
    return f"{prompt} {maths.CAUTION if isinstance(gold, MathGold) else programming.BRIEFLY}"
