"""A maths question's answer: a vote on the replies' final answers."""

import re
from collections.abc import Awaitable, Callable, Sequence

from codiq_rl.grading.answers import final_answer
from codiq_rl.grading.gold import MATH_INSTRUCTION, MathGold
from codiq_rl.grading.grader import Grader
from codiq_rl.llm import Reply
from codiq_rl.solving.solution import Solution

UNKNOWN = "unknown"
CAUTION = f"Do not round unless asked to. If a needed fact is missing, do not assume it: answer \\boxed{{{UNKNOWN}}}."
BRIEFLY = (
    "Work it out step by step, with one short sentence and its calculation for each step, and no headings. "
    f"{CAUTION} Otherwise end your reply with the final answer in \\boxed{{}}."
)
_DECIMAL = re.compile(r"(\d+)\.(\d{2,})")


async def vote(answers: Sequence[str | None], agree: Callable[[str, str], Awaitable[bool]]) -> list[list[int]]:
    """The positions of the answers that agree, largest group first.

    An answer must agree with all of its group, since "5" agrees with both "5 kg" and "5 g".
    """
    groups: list[dict[int, str]] = []
    for position, answer in enumerate(answers):
        if answer is None:
            continue
        for group in groups:
            if all([await agree(member, answer) for member in set(group.values())]):
                group[position] = answer
                break
        else:
            groups.append({position: answer})
    return sorted(map(list, groups), key=len, reverse=True)


def _answer(reply: Reply) -> str | None:
    answer = None if reply.cut_off else final_answer(reply.text)
    return UNKNOWN if answer and UNKNOWN in answer.lower() else answer


def misses_a_fact(replies: Sequence[Reply]) -> bool:
    """Solvers seldom say so of a sound question, and often assume what one lacks. So one such reply decides."""
    return UNKNOWN in map(_answer, replies)


def _gold(answer: str) -> MathGold:
    """Solvers round though they are told not to. With three digits or more, few other values round the same way."""
    decimal = _DECIMAL.search(answer)
    is_long = decimal and len((decimal[1] + decimal[2]).lstrip("0")) >= 3
    return MathGold(answer=answer, places=len(decimal[2]) if decimal and is_long else None)


class MathsQuestion:
    def __init__(self, question: str, grader: Grader, brief: bool) -> None:
        self.question, self.grader = question, grader
        self.prompt = f"{question}\n\n{MATH_INSTRUCTION}"
        self.request = f"{question}\n\n{BRIEFLY}" if brief else f"{self.prompt} {CAUTION}"

    async def tally(self, replies: Sequence[Reply]) -> Solution:
        solution, answers = Solution.of(self.prompt, replies), list(map(_answer, replies))
        if misses_a_fact(replies):
            return solution.model_copy(update={"votes": answers.count(UNKNOWN)}).without_gold("ill_posed")
        answered = len(answers) - answers.count(None)
        if not answered or answered < solution.finished / 2:
            return solution.without_gold("no_final_answer")
        winners, *_ = await vote(answers, self.grader.agree)
        return solution.with_gold(_gold(answers[winners[0]] or ""), [replies[number] for number in winners])
