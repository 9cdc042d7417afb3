"""The first process of a sandbox. It reads a job and then inputs, and answers each from a limited child process.

Its text is passed to `python -c`, so it can import only the standard library. A job's `mode` names a function below.
For test code there are two sandboxes, `serve` with the program and `check` with the tests. Only data passes between.
"""

import __future__

import ast
import builtins
import ctypes
import importlib
import io
import json
import operator
import os
import resource
import signal
import site
import sys
from collections import Counter, deque, namedtuple
from collections.abc import Callable
from contextlib import redirect_stdout, suppress
from decimal import Decimal
from fractions import Fraction
from functools import cache
from types import ModuleType
from typing import Any

Job = dict[str, Any]
CLOSE_ON_EXEC = 1
CONTAINERS: dict[str, Any] = {
    kind.__name__: kind for kind in (list, tuple, dict, set, frozenset, bytes, bytearray, deque)
}
NUMBERS: dict[str, Any] = {kind.__name__: kind for kind in (complex, Fraction, Decimal)}
ARITHMETIC = ("add", "sub", "mul", "truediv")
COMPARISONS = ("eq", "lt", "le", "gt", "ge")
OPERATIONS: dict[str, Any] = {
    "call": operator.call, "getattr": getattr, "setattr": setattr, "iter": iter, "next": next, "len": len,
    "bool": bool, "str": str, "repr": repr, "int": int, "float": float, "abs": abs, "hash": hash,
    "instancecheck": lambda kind, value: isinstance(value, kind),
    **{name: getattr(operator, name) for name in ("getitem", "setitem", "delitem", "neg")},
    **{name: getattr(operator, name) for name in (*ARITHMETIC, *COMPARISONS)},
}  # fmt: skip
"""What tests can do with an object of the program's, by the name of its special method."""
RECURSION_LIMIT = 200_000


def pack(value: Any, handle: Callable[[Any], int], plain: bool = False) -> Any:
    """A value as JSON. A subclass loses its methods, and anything that is not data becomes a handle.

    With `plain`, a named tuple is a tuple and a counter is a dictionary.
    """
    if value is None or isinstance(value, int | float | str):
        return value
    if isinstance(value, type) and issubclass(value, Exception) and not plain:
        bases = [base for base in value.__bases__ if issubclass(base, Exception) and value.__module__ != "builtins"]
        return ["exception", [value.__name__, *(pack(base, handle) for base in bases)]]
    if isinstance(value, tuple) and hasattr(value, "_fields") and not plain:
        return ["namedtuple", [type(value).__name__, pack(value._fields, handle), pack(tuple(value), handle)]]
    if isinstance(value, Counter) and not plain:
        return ["Counter", [pack(dict(value), handle)]]
    for name, kind in NUMBERS.items():
        if isinstance(value, kind):
            return [name, [str(kind(value))]]
    for name, kind in CONTAINERS.items():
        if isinstance(value, kind):
            return [name, [pack(part, handle, plain) for part in (value.items() if kind is dict else value)]]
    return ["handle", handle(value)]


@cache
def exception_class(name: str, *bases: type) -> type:
    """A built-in exception, or a stand-in for one that the program defines."""
    kind = type(name, bases, {}) if bases else getattr(builtins, name)
    assert issubclass(kind, Exception)
    return kind


def named_tuple(name: str, fields: tuple[str, ...], values: tuple[Any, ...]) -> Any:
    return cached_namedtuple(name, fields, rename=True)(*values)


cached_namedtuple = cache(namedtuple)
BUILDERS: dict[str, Any] = NUMBERS | {"exception": exception_class, "namedtuple": named_tuple, "Counter": Counter}


def unpack(value: Any, lookup: Callable[[int], Any]) -> Any:
    if not isinstance(value, list):
        return value
    name, parts = value
    if name == "handle":
        return lookup(parts)
    parts = [unpack(part, lookup) for part in parts]
    return BUILDERS[name](*parts) if name in BUILDERS else CONTAINERS[name](parts)


def write_back(old: Any, new: Any) -> Any:
    """Makes to the tests' copy of an argument the changes that the program made to its own."""
    if not isinstance(old, type(new)):
        return new
    if type(old) in (list, tuple) and len(old) == len(new):
        new = type(old)(map(write_back, old, new, strict=True))
    if isinstance(old, list | bytearray | deque | set | dict):
        old.clear()
        refill: Any = old.update if isinstance(old, set | dict) else old.extend
        refill(new)
        return old
    return new


def load(name: str, *sources: str) -> dict[str, Any]:
    module = sys.modules[name] = ModuleType(name)
    for source in sources:
        exec(compile(source, name, "exec", dont_inherit=True), vars(module))
    return vars(module)


def load_solution(program: str, prelude: str = "", setup: str = "") -> dict[str, Any]:
    """Runs a program for what it defines. Its own tests and examples may fail, read input or exit."""
    names = load("solution", prelude)
    flags = 0
    for statement in ast.parse(program).body:
        if not isinstance(statement, ast.Assert):
            with suppress(Exception, SystemExit):
                code = compile(ast.Module([statement], []), "solution", "exec", flags, dont_inherit=True)
                flags = code.co_flags & __future__.annotations.compiler_flag
                exec(code, names)
    exec(setup, names)
    return names


def mute() -> int:
    """Discards what is printed from here on, and returns the real output."""
    output = os.dup(1)
    os.dup2(2, 1)
    return output


def script(job: Job) -> None:
    def open_device(file: Any, *args: Any, **kwargs: Any) -> Any:
        """These two are links into /proc, which is not mounted."""
        descriptor = {"/dev/stdin": 0, "/dev/stdout": 1}.get(str(file))
        return open_file(file if descriptor is None else os.dup(descriptor), *args, **kwargs)

    open_file = io.open
    builtins.open = io.open = open_device
    load("__main__", job["program"])


def call(job: Job) -> None:
    output = mute()
    args, kwargs = eval(f"(lambda *args, **kwargs: (args, kwargs))({sys.stdin.read()}\n)", dict(NUMBERS))
    result = eval(job["function"], load_solution(job["program"]))(*args, **kwargs)
    data = json.loads(json.dumps(pack(result, lambda _: sys.exit(1), plain=True)))
    os.write(output, repr(unpack(data, int)).encode())
    os._exit(0)


def serve(job: Job) -> None:
    mute()
    names = load_solution(job["program"], job["prelude"], job["setup"])
    objects: dict[int, Any] = {0: lambda name: eval(name, names)}

    def handle(value: Any) -> int:
        objects[id(value)] = value
        return id(value)

    with os.fdopen(job["read"]) as calls, os.fdopen(job["write"], "w") as results:
        for line in calls:
            operation, captured, packed = json.loads(line)
            args, kwargs = unpack(packed, objects.__getitem__)
            result, raised, printed = None, None, io.StringIO()
            try:
                with redirect_stdout(printed if captured else sys.stdout):
                    result = OPERATIONS[operation](*args, **kwargs)
            except Exception as error:
                raised = (type(error), str(error), error.args)
            place = next((place for place, argument in enumerate(args) if argument is result), None)
            changed = pack((args, kwargs), handle)
            reply = pack((result, place, raised, printed.getvalue()), handle), None if changed == packed else changed
            print(json.dumps(reply), file=results, flush=True)
    os._exit(0)


def check(job: Job) -> None:
    output = mute()
    results, calls = os.fdopen(job["read"]), os.fdopen(job["write"], "w")
    requests = 0

    class Remote:
        """An object in the program's process. It equals no data, whatever it claims."""

        def __init__(self, handle: int) -> None:
            vars(self)["_handle"] = handle

    remote: Any = cache(Remote)

    def ask(operation: str, /, *args: Any, **kwargs: Any) -> Any:
        nonlocal requests
        request = json.dumps([operation, sys.stdout is not sys.__stdout__, pack((args, kwargs), handle_of)])
        if operation in COMPARISONS and not isinstance(args[1], Remote):
            return NotImplemented
        if operation in ARITHMETIC and not isinstance(args[1], Remote):  # It could claim any distance from the answer.
            ask("getattr", args[0], f"__{operation}__")
            finish("it does arithmetic between data and an object of the program's")
        requests += 1
        try:
            print(request, file=calls, flush=True)
            reply, changed = json.loads(results.readline())
            result, place, raised, printed = unpack(reply, remote)
            sys.stdout.write(printed)
            if changed:
                new_args, new_kwargs = unpack(changed, remote)
                write_back([*args, *kwargs.values()], [*new_args, *new_kwargs.values()])
            if raised is None:
                return result if place is None else args[place]
            kind, message, details = raised
            error = kind.__new__(kind)
            error.args = details if str(Exception(*details)) == message or kind is KeyError else (message,)
            error.from_the_program = True
            assert operation == "next" or not isinstance(error, StopIteration)  # It would end a loop of tests early.
        except Exception:
            os._exit(1)  # No test may catch the program's death.
        raise error

    def forward(operation: str) -> Callable[..., Any]:
        return lambda *args, **kwargs: ask(operation, *args, **kwargs)

    for operation in OPERATIONS:
        setattr(Remote, f"__{operation}__", forward(operation))

    def finish(verdict: str) -> Any:
        os.write(output, verdict.encode())
        os._exit(0)

    def handle_of(value: Any) -> int:
        if isinstance(value, type) and value.__module__ == "builtins":
            value = remote(0)(value.__name__)
        return (
            vars(value)["_handle"] if isinstance(value, Remote) else finish(f"a {type(value).__name__} can't be passed")
        )

    try:
        names = load("tests", job["prelude"])
        taken = {name: remote(0)(name) for name in job["names"]}
        names.update(taken)
        requests = 0
        exec(job["code"], names)
    except (SyntaxError, ImportError, NameError, SystemExit) as error:  # The tests' own fault, unless it was passed on.
        finish("" if hasattr(error, "from_the_program") else repr(error))
    unused = not requests and all(isinstance(value, Remote) for value in taken.values())
    finish("it never calls the program" if unused else "passed")


def allow_deep_recursion() -> None:
    """Recursion through functools.cache runs on the C stack, whose depth is fixed when Python starts."""
    _, most = resource.getrlimit(resource.RLIMIT_STACK)
    resource.setrlimit(resource.RLIMIT_STACK, (most, most))
    sys.setrecursionlimit(RECURSION_LIMIT)
    sys.modules["_functools"] = None  # type: ignore[assignment]
    importlib.reload(sys.modules["functools"])  # It falls back on its version in Python.


def confine(job: Job) -> None:
    if uid := job["uid"]:
        os.setgroups([])
        os.setgid(uid)
        os.setuid(uid)
    for name, limit in job["limits"].items():
        resource.setrlimit(getattr(resource, name), (limit, limit))


def supervise(job: Job, text: str) -> str | None:
    """What the job printed for this input, or None if it failed or met a limit."""
    memfd_create = ctypes.CDLL(None).memfd_create  # The `os` of portable Python builds, such as uv's, lacks it.
    stdin, stdout = memfd_create(b"stdin", CLOSE_ON_EXEC), memfd_create(b"stdout", CLOSE_ON_EXEC)
    os.pwrite(stdin, text.encode(errors="replace"), 0)
    if not (child := os.fork()):
        confine(job)
        allow_deep_recursion()
        os.dup2(stdin, 0)
        os.dup2(stdout, 1)
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        {"script": script, "call": call, "serve": serve, "check": check}[job["mode"]](job)
        sys.exit()  # The ordinary way out, which waits for the program's threads and flushes its files.
    for end in job.keys() & {"read", "write"}:  # The other sandbox must notice when the child ends.
        os.close(job[end])
    signal.alarm(job["wall_seconds"])
    status = os.waitpid(child, 0)[1]
    signal.alarm(0)
    kill_all()
    with suppress(ChildProcessError):
        while True:
            os.wait()
    output = os.pread(stdout, job["limits"]["RLIMIT_FSIZE"], 0)
    os.close(stdin)
    os.close(stdout)
    return output.decode(errors="replace") if not status and len(output) < job["limits"]["RLIMIT_FSIZE"] else None


def kill_all(*_: object) -> None:
    with suppress(ProcessLookupError):
        os.kill(-1, signal.SIGKILL)


def main() -> None:
    if os.getpid() != 1:  # Anywhere else, kill_all would reach the user's own processes.
        sys.exit("This runs only as the first process of a sandbox.")
    site.setquit()  # Programs call exit(), which `python -S` leaves out.
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Process 1 gets only the signals that it handles.
    signal.signal(signal.SIGALRM, kill_all)
    requests = map(json.loads, os.fdopen(os.dup(0), "rb"))  # sys.stdin and sys.stdout stay unused, for the program.
    job = next(requests)
    while (text := next(requests)) is not None:
        line = json.dumps(supervise(job, text))
        with os.fdopen(os.dup(1), "w") as reply:
            print(line, file=reply)


if __name__ == "__main__":
    main()
