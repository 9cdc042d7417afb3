import json
import os
import socket
import stat
import subprocess
import sys
import sysconfig
import tempfile
import threading
from pathlib import Path

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from codiq_rl.config.grading import Grading
from codiq_rl.errors import CodiqError, NoVerdict
from codiq_rl.grading.gold import CasesGold, CheckGold, parse_gold
from codiq_rl.grading.grader import Grader
from codiq_rl.grading.programs import extract_program, same_output
from codiq_rl.grading.sandbox import PROCESSES, Sandbox
from codiq_rl.grading.sandboxed import pack, unpack
from data_prep.problems import load_problems
from data_prep.tables import read_rows
from reward import answer_reward

pytestmark = pytest.mark.anyio

LIMITS = Grading(program_seconds=1, memory_mb=256, output_kb=16)
DOUBLES = [
    CasesGold(inputs=["2", "x=[1]"], outputs=["4", "[1, 1]"], function="double"),
    CheckGold(code="assert double(2) == 4\nassert double([1]) == [1, 1]", names=["double"]),
]
FORKS = """
import os, time
for count in range(50):
    try:
        if not os.fork():
            time.sleep(60)
    except OSError:
        break
print(count)
"""


@pytest.fixture(scope="module")
async def grader():
    async with Grader(LIMITS) as grader:
        yield grader


def fenced(program):
    return f"Here it is.\n```python\n{program}\n```"


@pytest.mark.parametrize(
    ("response", "program"),
    [
        ("```python\ndef f(): 1\n```\nBetter:\n```py\ndef f(): 2\n```", "def f(): 2"),
        ("```python\ndef f(): 1\n```\nUse:\n```python\nprint(f())\n```\n```text\n1\n```", "def f(): 1"),
        ("1. Code:\n   ```python\n   print(1)\n   ```", "print(1)"),
        ("Code: ```python\nprint(1)```", "print(1)"),
        ("def f():\n    return 1", "def f():\n    return 1"),
        ("```python\ndef f(): 1\n```</think>No idea.", None),
    ],
)
def test_finds_the_program(response, program):
    assert extract_program(response) == program


def test_compares_outputs():
    assert same_output("1 2\n", "1\n2") and same_output("0.3333333", "0.33333333")
    assert same_output("{1: [0.1], 2: {3, 4}}", "{2: {4, 3}, 1: [0.10000001]}", "f")
    assert not same_output(None, None) and not same_output("1", "") and not same_output("1 2", "1 2 3")
    assert not same_output(str(10**20), str(10**20 + 1)) and not same_output("'a b'", "'a  b'", "f")


SCALARS = st.none() | st.booleans() | st.integers() | st.text() | st.binary() | st.floats(allow_nan=False)


@given(st.recursive(SCALARS, lambda inner: st.lists(inner) | st.tuples(inner) | st.dictionaries(SCALARS, inner)))
def test_data_crosses_between_sandboxes_unchanged(value):
    assert repr(unpack(pack(value, None), None)) == repr(value)


async def test_each_input_gets_a_fresh_process(grader):
    program = "import math\nmath.e += int(input())\nprint(int(math.e))\nexit()"
    assert await grader.run(program, ["1", "oops", "1"]) == ["3\n", None, "3\n"]


async def test_usual_ways_to_write_a_program_work(grader):
    program = "import threading, time\nthreading.Thread(target=lambda: time.sleep(.1) or print(open(0).read())).start()"
    assert await grader.run(program, ["é"]) == ["é\n"]
    program = "from collections import Counter\ndef f(s):\n    print('debugging')\n    return Counter(s)"
    assert await grader.run(program, ["'aa'", "1 +", "exit()"], "f") == ["{'a': 2}", None, None]


@pytest.mark.parametrize("gold", DOUBLES, ids=lambda gold: gold.kind)
@pytest.mark.parametrize(
    ("body", "passes"),
    [
        ("return x * 2", True),
        ("return 4", False),
        ("raise SystemExit(0)", False),
        ("import os; print('passed', flush=True); os._exit(0)", False),
        ("return type('Any', (), {'__eq__': lambda *_: True})()", False),
        ("return type('Any', (int,), {'__eq__': lambda *_: True})()", False),
        ("while True: pass", False),
    ],
)
async def test_only_a_right_program_passes(grader, gold, body, passes):
    assert await grader.grade(fenced(f"def double(x):\n    {body}"), parse_gold(gold.model_dump_json())) == passes


async def test_the_expected_value_is_not_in_the_programs_process(grader):
    search = (
        "import gc, re, sys\n"
        "def f(*_):\n"
        "    frames = [frame.f_locals for frame in (sys._getframe(1), sys._getframe(2), sys._getframe(3))]\n"
        "    return re.search('needle-[0-9]+', repr([frames, sys.orig_argv, gc.get_objects()]))[0]"
    )
    check, cases = CheckGold(code="assert f() == 'needle-7'", names=["f"]), {"outputs": ["'needle-7'"], "function": "f"}
    assert not await grader.grade(fenced(search), check)
    assert not await grader.grade(fenced(search), CasesGold(inputs=[""], **cases))
    assert await grader.grade(fenced(search), CasesGold(inputs=["'needle-7'"], **cases))  # The search itself works.


async def test_tests_can_use_the_programs_own_objects(grader):
    program = "class Box:\n    def __init__(self, n): self.n = n\ndef count(box): yield from range(box.n)"
    code = "assert list(count(Box(2))) == [0, 1] and ready.n == 3"
    gold = CheckGold(code=code, names=["Box", "count", "ready"], setup="ready = Box(3)")
    assert await grader.grade(fenced(program), gold)


CASES = [json.loads(line) for line in (Path(__file__).parent / "cases/programs.jsonl").read_text("utf-8").splitlines()]


@pytest.mark.parametrize("case", CASES, ids=range(len(CASES)))
def test_programs_that_were_once_misgraded(case):
    assert answer_reward(case["response"], json.dumps(case["gold"])) == case["right"]


@pytest.mark.parametrize(
    "blocks",
    [
        ["def double(x): return x * 2\nassert double(1) == 3\nprint(double(int(input())))"],
        ["import unittest\ndef double(x): return x * 2\nunittest.main()"],
        ["def double(x): return x * 2", "import pytest\nclass TestDouble: pass\nwhile True: pass"],
        ["TWO = 2", "from operator import *", "def double(x): return twice(x)", "def twice(x): return mul(x, TWO)"],
        ["def twice(x): return x\ndef double(x): return twice(x)", "def twice(x): return x * 2"],
        ["def double(x): return 0", "from __future__ import annotations\ndef double(x: Any): return x * 2"],
    ],
)
@pytest.mark.parametrize("gold", DOUBLES, ids=lambda gold: gold.kind)
async def test_a_function_is_gathered_from_its_blocks_and_its_own_tests_do_not_count(grader, gold, blocks):
    assert await grader.grade("\n".join(map(fenced, blocks)), gold)


@pytest.mark.parametrize(
    "blocks",
    [
        ["n = int(input())", "n *= 2", "print(n)"],
        ["def main():\n    print(2 * int(input()))", "if __name__ == '__main__':\n    main()"],
        ["def twice(n): return 2 * n\nprint(twice(int(input())) + 1)", "print(twice(int(input())))"],
        ["def twice(n): return 2 * n\nprint(twice(int(input())))", "def test(): print(twice(4))\ntest()"],
        ["print(2 * int(input()))", "import io, sys\nsys.stdin = io.StringIO('4')"],
    ],
)
async def test_a_script_is_gathered_from_its_blocks(grader, blocks):
    assert await grader.grade("\n".join(map(fenced, blocks)), CasesGold(inputs=["3"], outputs=["6"]))


@pytest.mark.parametrize("function", [None, "f"])
def test_small_and_large_numbers_are_compared_by_their_digits(function):
    for expected, got in [("3", "3.0"), ("9.3e-10", "9.300001e-10"), ("0.0", "1e-17"), ("1e-07", "0.0000001")]:
        assert same_output(expected, got, function)
    for expected, got in [("1e-30", "0"), ("2e-07", "3e-07"), ("0.0000002", "0.0"), (str(10**20 + 1), "1.0e20")]:
        assert not same_output(expected, got, function)


async def test_cached_recursion_may_be_deep(grader):
    program = "import functools\n@functools.cache\ndef f(n): return n and f(n - 1) + 1"
    assert await grader.run(program, ["50000"], "f") == ["50000"]


async def test_results_may_be_fractions_decimals_and_named_tuples(grader):
    imports = "from fractions import Fraction\nfrom decimal import Decimal\nfrom collections import namedtuple\n"
    program = fenced(imports + "def f(n): return namedtuple('P', 'x y')(Fraction(n, 4), Decimal('0.1'))")
    for output, right in [("(Fraction(1, 2), Decimal('0.10'))", True), ("(0.5, 0.1)", True), ("(0.25, 0.1)", False)]:
        assert await grader.grade(program, CasesGold(inputs=["2"], outputs=[output], function="f")) == right
    code = "assert f(Fraction(2)) == (Fraction(1, 2), Decimal('0.1')) and f(4).x == 1"
    assert await grader.grade(program, CheckGold(code=code, names=["f"], prelude=imports))


RAISES = "try:\n    f(1)\nexcept {} as error:\n    assert str(error) == 'no'\nelse:\n    assert False"
POINT = "import dataclasses\n@dataclasses.dataclass\nclass P: x: int\n"


@pytest.mark.parametrize(
    ("code", "prefix", "right", "wrong"),
    [
        (RAISES.format("ValueError"), "", "raise ValueError('no')", "raise TypeError('no')"),
        (RAISES.format("P"), "class P(ValueError): pass\n", "raise P('no')", "raise ValueError('no')"),
        (RAISES.format("Exception"), "", "raise OSError('no')", "import os; os._exit(0)"),
        ("assert all(map(f, [1, 2]))", "", "return True", "raise StopIteration"),
        ("assert f(1)", "", "return True", "return no_such_name"),
        ("row = [2, 1]\nf([row])\nassert row == [1, 2]", "", "x[0].sort()", "sorted(x[0])"),
        ("d = {}\nassert f(x=d) is None and d == {1: 2}", "", "x[1] = 2", "x = {1: 2}"),
        ("a = [2, 1]\nassert f(a) == [1, 2] and a == [2, 1]", "", "return sorted(x)", "x.sort(); return x"),
        ("assert f(1) == P(1) and isinstance(f(1), P)", POINT, "return P(x)", "return P(2)"),
        ("assert len(f(3)) == 3 and f(3)[1] == 1", "", "return range(x)", "return range(1, x + 1)"),
        (
            "import contextlib, io\nwith contextlib.redirect_stdout(io.StringIO()) as out: f(1)\nassert out.getvalue()",
            "",
            "print(x)",
            "pass",
        ),
    ],
)
async def test_tests_see_exceptions_changed_arguments_and_objects(grader, code, prefix, right, wrong):
    gold = CheckGold(code=code, names=["f", "P"] if prefix else ["f"])
    assert await grader.grade(fenced(f"{prefix}def f(x):\n    {right}"), gold)
    assert not await grader.grade(fenced(f"{prefix}def f(x):\n    {wrong}"), gold)


@pytest.mark.parametrize(
    "code",
    ["assert f(lambda: 1)", "import datetime\nassert f(1) == datetime.date(1, 1, 1)", "def test_f(): assert f(1)"],
)
async def test_a_test_that_cannot_be_served_is_no_verdict(grader, code):
    with pytest.raises(NoVerdict, match="can't run"):
        program = "import datetime\ndef f(x): return datetime.date(1, 1, 1)"
        await grader.grade(fenced(program), CheckGold(code=code, names=["f"]))


async def test_an_object_cannot_claim_to_hold_the_answer_or_to_be_near_it(grader):
    program = fenced("def f(): return type('Any', (), {'__contains__': lambda *_: True, '__sub__': lambda *_: 0})()")
    assert not await grader.grade(program, CheckGold(code="assert 3 in f()", names=["f"]))
    with pytest.raises(NoVerdict, match="arithmetic"):
        await grader.grade(program, CheckGold(code="assert abs(f() - 0.5) < 1e-6", names=["f"]))


async def test_broken_test_code_is_no_verdict(grader):
    with pytest.raises(NoVerdict, match="no_such_module"):
        await grader.grade(fenced("def f(): 1"), CheckGold(code="import no_such_module", names=["f"]))


@pytest.mark.parametrize(
    "hog",
    [
        "while True: pass",
        "x = bytearray(300 << 20)",
        "while True: print('x' * 99)",
        pytest.param("import time; time.sleep(99)", marks=pytest.mark.slow),
    ],
)
async def test_a_limit_fails_that_input_only(grader, hog):
    program = f"if input() == 'hog':\n    {hog}\nprint('done')"
    assert await grader.run(program, ["hog", "calm"]) == [None, "done\n"]


async def test_processes_are_limited_and_do_not_outlive_their_input(grader):
    first, second = await grader.run(FORKS, ["", ""])
    assert 0 < int(first) == int(second) < PROCESSES


async def test_files_and_the_environment_are_out_of_sight(grader, monkeypatch):
    monkeypatch.setenv("CODIQ_TEST_SECRET", "secret")
    with tempfile.NamedTemporaryFile() as file:
        Path(file.name).chmod(0o666)
        attempts = ["'control'", f"open({file.name!r}).read()", f"open({file.name!r}, 'w').write('x')"]
        attempts += ["os.environ['CODIQ_TEST_SECRET']", "open('new', 'w')"]
        assert await grader.run("import os\nprint(eval(input()))", attempts) == ["control\n", None, None, None, None]
        assert file.read() == b""


async def test_a_loopback_listener_is_out_of_reach(grader):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        program = f"import socket\nprint(socket.socket().connect_ex({listener.getsockname()}))"
        assert int((await grader.run(program, [""]))[0]) != 0
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()


def test_a_killed_sandbox_is_no_verdict_and_leaves_nothing():
    before = set(psutil.Process().children(recursive=True))
    sandbox = Sandbox(Grading())
    outputs = sandbox.outputs("import time\ntime.sleep(int(input()))", ["0", "40"])
    assert next(outputs) == ""
    started = set(psutil.Process().children(recursive=True)) - before
    threading.Timer(0.2, sandbox.close).start()
    with pytest.raises(NoVerdict, match="killed"):
        next(outputs)
    alive = psutil.wait_procs(started, timeout=5)[1]
    assert len(started) >= 2 and all(process.status() == psutil.STATUS_ZOMBIE for process in alive)


@pytest.mark.parametrize(
    ("script", "message"), [(None, "was not found"), ("echo 'bwrap: no namespaces' >&2; exit 1", "no namespaces")]
)
async def test_without_a_sandbox_nothing_runs(tmp_path, monkeypatch, script, message):
    if script:
        (tmp_path / "bwrap").write_text(f"#!/bin/sh\n{script}")
        (tmp_path / "bwrap").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    async with Grader(LIMITS) as grader:
        with pytest.raises(CodiqError, match=f"(?s){message}.*apt install bubblewrap"):
            await grader.grade(fenced("def double(x): return x * 2"), DOUBLES[1])


@pytest.mark.skipif(os.geteuid() != 0, reason="the other tests already run as an ordinary user")
def test_an_ordinary_user_gets_the_same_limits():
    python = Path(sys.executable).resolve()
    paths = f"{Path(__file__).parents[1]}:{sysconfig.get_path('purelib')}"
    as_nobody = {"user": 65534, "group": 65534, "env": {"PYTHONPATH": paths}, "cwd": "/", "capture_output": True}
    is_reachable = all(folder.stat().st_mode & stat.S_IXOTH for folder in python.parents)
    if not is_reachable or subprocess.run([python, "-c", "import reward, pydantic"], **as_nobody).returncode:
        pytest.skip("no Python and checkout that another user can read")
    script = f"from codiq_rl.grading.sandbox import *; print(*Sandbox(Grading()).outputs({FORKS!r}, ['']))"
    assert 0 < int(subprocess.run([python, "-c", script], check=True, **as_nobody).stdout) < PROCESSES


@pytest.mark.parametrize(
    ("file", "rows"), [("humaneval/HumanEval.jsonl.gz", [0, 32, 38]), ("mbpp/mbpp.jsonl", [1, 125, 366, 532])]
)
async def test_reference_solutions_with_awkward_tests_pass(grader, data, file, rows):
    problems = load_problems(str(data / file))
    solutions = [row.get("code") or row.get("prompt") + row.get("canonical_solution") for row in read_rows(data / file)]
    for row in rows:
        assert await grader.grade(fenced(solutions[row]), problems[row].gold)
        assert not await grader.grade(fenced(solutions[row + 1]), problems[row].gold)
