"""A programming task's tests: inputs that the solver plans, with the outputs that most of its programs give."""

import ast
import warnings
from collections.abc import Sequence
from contextlib import suppress

from codiq_rl.grading.gold import CasesGold, program_instruction
from codiq_rl.grading.grader import Grader
from codiq_rl.grading.programs import extract_program, same_output
from codiq_rl.jobs import gather
from codiq_rl.llm import Message, Reply
from codiq_rl.records import Record
from codiq_rl.solving.solution import Solution

TEST_REQUEST = (
    "Do not solve this task. Give only the signature of a Python function for it, under the task's name if it has one, "
    "a one-line docstring with no hint of the method, and 8 calls with different valid literals, typical and extreme."
)
PLAN_EXAMPLE: list[Message] = [
    {"role": "user", "content": f"Count the words of a text that have some least length.\n\n{TEST_REQUEST}"},
    {
        "role": "assistant",
        "content": '''```python
def count_words(text: str, shortest: int) -> int:
    """Returns how many words of text have at least `shortest` letters."""

count_words("one two three", 4)
count_words("a bb ccc dddd", 2)
count_words("to be or not to be", 3)
count_words("same same same", 4)
count_words("  wide   gaps ", 1)
count_words("short", 9)
count_words("x", 1)
count_words("", 1)
```''',
    },
]
"""Told the form and not shown it, a small solver explains and solves the task until it runs out of tokens."""
MOST_TESTS = 20
"""Each costs a process for every reply of the student's, and a solver may list calls without end."""
LEAST_AGREED = 0.75
"""Programs that agree on a smaller share of the inputs that they answer have read the task in different ways."""
BRIEFLY = "Reply with the code alone, without comments, examples or explanation."
"""It is the explanations around a program that run into the token limit."""
_BAD_SOURCE = (SyntaxError, ValueError, TypeError, RecursionError, MemoryError, OverflowError)


class Interface(Record):
    function: str
    stub: str
    inputs: list[str]

    @classmethod
    def parse(cls, response: str) -> Interface | None:
        """The function that the code block calls most often with literals. Nothing in the block is run."""
        with suppress(*_BAD_SOURCE), warnings.catch_warnings(action="ignore"):
            tree = ast.parse(extract_program(response) or "")
            found = [cls._of(node, tree) for node in tree.body if isinstance(node, ast.FunctionDef)]
            return max((each for each in found if each.inputs), key=lambda each: len(each.inputs), default=None)
        return None

    @classmethod
    def _of(cls, function: ast.FunctionDef, tree: ast.Module) -> Interface:
        inputs = []
        for call in ast.walk(tree):
            if isinstance(call, ast.Call) and isinstance(call.func, ast.Name) and call.func.id == function.name:
                with suppress(*_BAD_SOURCE):
                    arguments = [repr(ast.literal_eval(argument)) for argument in call.args]
                    arguments += [f"{named.arg}={ast.literal_eval(named.value)!r}" for named in call.keywords]
                    inputs.append(", ".join(arguments))
        # A solver may write the body although it was not asked to, and the student must not see that.
        body = function.body[:1] if ast.get_docstring(function) else [ast.Expr(ast.Constant(...))]
        stub = ast.FunctionDef(function.name, function.args, body, [], function.returns, lineno=0)  # type: ignore
        return cls(function=function.name, stub=ast.unparse(stub), inputs=[*dict.fromkeys(inputs)][:MOST_TESTS])

    @classmethod
    def of_plan(cls, plan: Reply) -> Interface | None:
        """A plan that was cut off still has its whole lines."""
        whole_lines = plan.text.rpartition("\n")[0]
        return cls.parse(plan.text) or cls.parse(f"{whole_lines}\n```")

    @property
    def text(self) -> str:
        call = f"{self.function}({self.inputs[0]})"
        return f"Use this interface:\n\n```python\n{self.stub}\n```\n\nA call looks like `{call}`."


class ProgrammingTask:
    def __init__(self, question: str, interface: Interface, grader: Grader) -> None:
        self.interface, self.grader = interface, grader
        self.prompt = f"{question}\n\n{interface.text}\n\n{program_instruction(interface.function)}"
        self.request = f"{self.prompt} {BRIEFLY}"
        self._results: dict[str, list[str | None]] = {}

    async def tally(self, replies: Sequence[Reply]) -> Solution:
        solution = Solution.of(self.prompt, replies, self.interface.text)
        function, inputs = self.interface.function, self.interface.inputs
        finished = [reply for reply in replies if not reply.cut_off]
        programs = [extract_program(reply.text, [function]) or "" for reply in finished]
        echo = f"def {function}(*args, **named):\n    return [*args, *named.values()][0]"
        *results, echoed = await gather(map(self._run, [*programs, echo]))
        tests = _agreed_outputs(results, function)

        def passes(outputs: Sequence[str | None]) -> bool:
            return all(same_output(expected, outputs[number], function) for number, expected in tests.items())

        if not tests:
            return solution.without_gold("no_tests")
        if passes(echoed) or passes([tests[min(tests)]] * len(inputs)):
            return solution.without_gold("trivial_tests")
        gold = CasesGold(inputs=[inputs[number] for number in tests], outputs=list(tests.values()), function=function)
        voters = [reply for reply, outputs in zip(finished, results, strict=True) if passes(outputs)]
        answered = sum(any(outputs) for outputs in zip(*results, strict=True))
        return solution.with_gold(gold, voters, contested=len(tests) < LEAST_AGREED * answered)

    async def _run(self, program: str) -> list[str | None]:
        """Each further sample is tallied with the earlier ones, whose programs need not run again."""
        if program not in self._results:
            self._results[program] = await self.grader.run(program, self.interface.inputs, self.interface.function)
        return self._results[program]


def _agreed_outputs(results: Sequence[Sequence[str | None]], function: str) -> dict[int, str]:
    """By the number of the input, each output that most of the solutions gave."""
    agreed = {}
    for number, outputs in enumerate(zip(*results, strict=True)):
        for output in filter(None, outputs):
            alike = [same_output(output, other, function) and same_output(other, output, function) for other in outputs]
            if sum(alike) > len(outputs) / 2:
                agreed[number] = output
                break
    return agreed
