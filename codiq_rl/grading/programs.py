"""Finding the program in a response, and comparing what programs put out."""

import ast
import builtins
import re
import symtable
import textwrap
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from decimal import Decimal
from fractions import Fraction
from typing import Any

from codiq_rl.grading.answers import after_thinking
from codiq_rl.grading.gold import CasesGold, CheckGold
from codiq_rl.grading.sandbox import Sandbox

_FENCE = re.compile(r"```[ \t]*+([\w+#-]*+)(?:[ \t]++\w++=[^\n`]*+)?[ \t\r]*+$", re.MULTILINE)
_READS = re.compile(r"\binput\(|\bstdin\b(?! *=)(?!['\"], *(?:io\.|StringIO|new))|\bopen\(0|\bfileinput\b")
_PRINTS = re.compile(r"\bprint\(|\bstdout\b|\bwrite\(")
_DEFINITION = re.compile(r"^(?:def|class) +(\w+)", re.MULTILINE)
_ACTION = re.compile(r"^(?!(?:def|class|import|from)\b)[A-Za-z_][\w.]*+(?! *[=,:])", re.MULTILINE)
_DECIMAL = re.compile(r"-?\d{1,30}(?:\.(\d{1,60}))?([eE][-+]?\d{1,3})?", re.ASCII)
_NOT_PYTHON = (SyntaxError, ValueError, TypeError, ArithmeticError, MemoryError, RecursionError)
_TYPES: dict[str, Any] = {kind.__name__: kind for kind in (Fraction, Decimal, set, frozenset, deque)}
_Real = int | float | Fraction | Decimal


def _globals(source: str) -> tuple[set[str], set[str]]:
    """The global names that some code binds, and those that it uses."""
    try:
        tables = [symtable.symtable(source, "program", "exec")]
    except _NOT_PYTHON:
        return set(), set()
    bound = {name.get_name() for name in tables[0].get_symbols() if name.is_assigned() or name.is_imported()}
    used = set()
    for table in tables:
        tables += table.get_children()
        used |= {name.get_name() for name in table.get_symbols() if name.is_global() and name.is_referenced()}
    return bound, used


def _is_whole_script(source: str) -> bool:
    return all(pattern.search(source) for pattern in (_READS, _PRINTS, _ACTION))


def _main_blocks(blocks: list[str], names: Sequence[str]) -> list[int]:
    """The last block that defines one of `names`; else the last that reads input, and those that complete it."""
    places = range(len(blocks))
    if named := [place for place in places if set(_DEFINITION.findall(blocks[place])) & set(names)]:
        return named[-1:]
    if reading := [place for place in places if _READS.search(blocks[place])]:
        start = reading[-1]
        ends = (end for end in places[start:] if _is_whole_script("\n".join(blocks[start : end + 1])))
        return list(range(start, next(ends, start) + 1))
    return [max(places, key=lambda place: (bool(_DEFINITION.search(blocks[place])), place))]


def _definitions_of(source: str) -> str:
    """What a script defines, without what it does."""
    kinds = ast.FunctionDef | ast.ClassDef | ast.Import | ast.ImportFrom | ast.Assign
    with suppress(*_NOT_PYTHON):
        nodes = [node for node in ast.parse(source).body if isinstance(node, kinds)]
        nodes = [node for node in nodes if not (isinstance(node, ast.Assign) and _READS.search(ast.unparse(node)))]
        return "\n".join(map(ast.unparse, nodes))
    return ""


def _with_helpers(blocks: list[str], main: list[int], names: Sequence[str]) -> str:
    """Adds the blocks that supply a name that the program lacks, and later ones that correct one of its functions."""
    scopes = [_globals(block) for block in blocks]
    kept = set(main) | {
        place for place in range(main[0]) if re.fullmatch(r"(?:(?:import|from) .*\s*)++", blocks[place])
    }
    while True:
        used = set(names).union(*(scopes[place][1] for place in kept))
        missing = used.difference(dir(builtins), *(scopes[place][0] for place in kept))
        others = [place for place in range(len(blocks)) if place not in kept]
        helpers = [place for place in others if scopes[place][0] & missing]
        corrections = [place for place in others if place > main[-1] and used & {*_DEFINITION.findall(blocks[place])}]
        if not helpers and not corrections:
            break
        kept.add(max(helpers + corrections))
    parts = [
        _definitions_of(blocks[place]) if place not in main and _PRINTS.search(blocks[place]) else blocks[place]
        for place in sorted(
            kept, key=lambda place: (not names and place in main, place)
        )  # A script runs after its helpers.
    ]
    return "\n\n".join(parts)


def extract_program(response: str, names: Sequence[str] = ()) -> str | None:
    """The last version of the program, with the helpers that it needs from other blocks, and without its examples.

    `names` are what the tests call. Without them, the program is a script.
    """
    text = after_thinking(response)
    parts = _FENCE.split(text)  # Prose, language, code, "", prose, ...
    if len(parts) == 1:
        return text if _DEFINITION.search(text) or _READS.search(text) else None
    blocks = [
        textwrap.dedent(code).lstrip("\r\n").rstrip()
        for language, code in zip(parts[1::4], parts[2::4], strict=True)
        if language.lower() in ("", "py", "py3", "python", "python3") and code.strip()
    ]
    if len(blocks) < 2:
        return blocks[0] if blocks else None
    blocks = blocks[-50:]  # A reply that loops may hold thousands.
    names = re.findall(r"\w+", " ".join(names))
    return _with_helpers(blocks, _main_blocks(blocks, names), names)


def _close(expected: _Real, got: _Real) -> bool:
    """Within 1e-6, and to four digits however small. Only floats are inexact, and none stands for a large integer."""
    a, b = Fraction(expected), Fraction(got)
    if not isinstance(expected, float) and not isinstance(got, float):
        return a == b
    size = max(abs(a), abs(b))
    tolerance = min(Fraction("1e-6"), size / 10**4) if a else Fraction("1e-12")
    if not isinstance(expected, int) and not isinstance(got, int):
        tolerance = max(tolerance, size / 10**9)
    return abs(a - b) <= tolerance


def _same_value(expected: Any, got: Any) -> bool:
    if expected == got:
        return True
    if isinstance(expected, _Real) and isinstance(got, _Real):
        return _close(expected, got)
    if isinstance(expected, list | tuple) and type(got) is type(expected):
        return len(expected) == len(got) and all(map(_same_value, expected, got, strict=True))
    if isinstance(expected, dict) and isinstance(got, dict):
        return expected.keys() == got.keys() and all(_same_value(expected[key], got[key]) for key in expected)
    return False


def _same_word(expected: str, got: str) -> bool:
    first, second = _DECIMAL.fullmatch(expected), _DECIMAL.fullmatch(got)
    if expected == got or not first or not second or not re.search(r"\.|[eE]-", expected + got):
        return expected == got
    places = 0 if first[2] else len(first[1] or "")
    if places >= 6 and 2 * abs(Fraction(expected) - Fraction(got)) * 10**places <= 1:  # It was rounded for printing.
        return True
    return _close(*(float(word[0]) if word.lastindex else int(word[0]) for word in (first, second)))


def _value(node: ast.expr) -> Any:
    """A Python literal, which may hold fractions and decimals too."""
    match node:
        case ast.Call(func=ast.Name(id=name), keywords=[]) if name in _TYPES:
            arguments = [_value(argument) for argument in node.args]
            if any(isinstance(each, str) and re.search(r"[eE][-+]?[\d_]{5}", each) for each in arguments):
                raise ValueError("too large to compare")
            return _TYPES[name](*arguments)
        case ast.List() | ast.Tuple() | ast.Set():
            return {ast.List: list, ast.Tuple: tuple, ast.Set: set}[type(node)](map(_value, node.elts))
        case ast.Dict():
            return {_value(key): _value(item) for key, item in zip(node.keys, node.values, strict=True) if key}
        case ast.Name(id="inf") | ast.UnaryOp(operand=ast.Name(id="inf")):
            return float(ast.unparse(node))
    return ast.literal_eval(node)


def same_output(expected: str | None, got: str | None, function: str | None = None) -> bool:
    """Printed words, or returned values, are the same but for a float's error. A failure equals nothing."""
    if expected is None or got is None:
        return False
    if expected == got:
        return True
    try:
        if function:
            return _same_value(*(_value(ast.parse(text.strip(), mode="eval").body) for text in (expected, got)))
        words, others = expected.split(), got.split()
        return len(words) == len(others) and all(map(_same_word, words, others, strict=True))
    except _NOT_PYTHON:
        return False


def passes(sandbox: Sandbox, response: str, gold: CasesGold | CheckGold) -> bool:
    """Whether the response holds a program that passes all the tests."""
    if isinstance(gold, CheckGold):
        program = extract_program(response, [*gold.names, gold.setup])
        return program is not None and sandbox.passes(program, gold)
    if (program := extract_program(response, [gold.function] if gold.function else [])) is None:
        return False
    outputs = sandbox.outputs(program, gold.inputs, gold.function)
    return all(same_output(want, got, gold.function) for want, got in zip(gold.outputs, outputs, strict=True))
