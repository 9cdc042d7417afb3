"""Whether two values are equal. Where that is in doubt, they are not. Only a maths worker imports this."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import sympy
from sympy.core.relational import Relational

from codiq_rl.grading.formulas import Formula, parse_formula, proportional, same_formula
from codiq_rl.grading.notation import compact, tidy
from codiq_rl.grading.units import conversion, same_amount
from codiq_rl.grading.values import Equation, Group, Moment, Option, Quantity, Text, Value, read, read_ratio

_LISTS = (",", "or", "{}")
_INTERVALS = ("()", "[]", "[)", "(]")


def equal(gold: str, answer: str, places: int | None = None) -> bool:
    """With `places`, a number in the answer is first rounded to that many."""
    try:
        gold, answer = tidy(gold), tidy(answer)
        option = re.match(r"([A-J])\. (?!.*, [A-J]\. )", gold)
        value = read(answer.upper() if option and len(answer) == 1 else answer)
        if option and isinstance(value, Option) and value.content is None:  # Its text may name others: "D. (A) or (B)".
            return value.letter == option[1]
        return _same(read(gold), value if places is None else _rounded(value, places))
    except Exception:  # On what it can't work out, sympy raises errors of every kind.
        return False


def _rounded(value: Value, places: int) -> Value:
    match value:
        case Quantity():
            return replace(value, number=_rounded(value.number, places))  # type: ignore[arg-type]
        case Equation():
            return replace(value, right=_rounded(value.right, places))
        case Formula(value=sympy.Expr() as number) if number.is_number:
            return Formula(sympy.floor(number * 10**places + sympy.S.Half) / 10**places, has_decimals=True)
    return value


def _same(gold: Value, answer: Value) -> bool:
    if gold == answer:
        return True
    match gold, answer:
        case Option(), Option():
            if gold.content is None or answer.content is None:
                return gold.letter == answer.letter
            return gold.letter == answer.letter and _same(gold.content, answer.content)
        case Option(content=content), _ if content:
            return _same(content, answer)
        case _, Option(content=content) if content:
            return _same(gold, content)
        case Equation(), Equation():
            return _same_equation(gold, answer)
        case _ if _is_region(gold) or _is_region(answer):
            return _same_region(gold, answer)
        case Group(), Group():
            return _same_group(gold, answer)
        case Equation(), _ if _gives_a_value(gold) and not _has_names(answer):
            return _same(gold.right, answer)
        case _, Equation() if _gives_a_value(answer) and not _has_names(gold):
            return _same(gold, answer.right)
        case Group(kind=kind), _ if kind in _LISTS and len(_names(gold.items)) < 2:  # One value, said in several ways.
            return all(_same(item, answer) for item in gold.items)
        case _, Group(kind=kind) if kind in _LISTS and len(_names(answer.items)) < 2:
            return all(_same(gold, item) for item in answer.items)
        case Moment(), Moment():
            return _same_moment(gold, answer)
        case Quantity(), Quantity():
            return _same_quantity(gold, answer)
        case Quantity(), Formula():
            return _is_amount(answer, gold)
        case Formula(), Quantity():  # A gold of 0.25 is far likelier to mean 25% than 0.25%.
            is_share = answer.unit == "%" and gold.value.is_number and 0 < abs(gold.value) < 1
            return _is_amount(gold, answer, or_without_unit=not is_share)
        case Text(), Text():
            return _words(gold.text) == _words(answer.text)
    first, second = _as_formula(gold), _as_formula(answer)
    return first is not None and second is not None and same_formula(first, second)


def _words(text: str) -> str:
    """Capitals count in symbols, as in Rr or NaCl, and not in words."""
    text = re.sub(r"(?<![\\\w])(?:[A-Z][a-z]{2,}|[A-Z]{3,}|No|NO)\b", lambda word: word[0].lower(), text)
    return compact(re.sub(r"(?<=[a-z]{2})[.-](?= |[a-z]{2})", " ", text))


def _as_formula(value: Value) -> Formula | None:
    """Beside a formula, `abc` is a product, and 11:13 is a ratio. 2:30 is none, or it would be in lowest terms."""
    if isinstance(value, Text):
        return parse_formula(value.text) if value.text.lower() != "no" else None
    if isinstance(value, Moment) and (terms := re.fullmatch(r"(\d+):([1-9]\d)", value.text)):
        ratio = read_ratio(value.text)
        return ratio if isinstance(ratio, Formula) and math.gcd(*map(int, terms.groups())) == 1 else None
    return value if isinstance(value, Formula) else None


def _same_moment(a: Moment, b: Moment) -> bool:
    if a.time and b.time and {a.clock, b.clock} == {"12", "either"}:  # As with a unit, "p.m." may be left out.
        return a.day == b.day and a.time[0] % 12 == b.time[0] % 12 and a.time[1:] == b.time[1:]
    return (a.day, a.time) == (b.day, b.time)


def _is_amount(bare: Formula, quantity: Quantity, or_without_unit: bool = True) -> bool:
    """A unit may be left out. A percentage is also its hundredth, and the m of 2 m may be a variable."""
    if or_without_unit and same_formula(bare, quantity.number):
        return True
    if quantity.unit == "%":
        return same_formula(bare, Formula(quantity.number.value / 100, quantity.number.has_decimals))
    product = parse_formula(quantity.text) if bare.value.free_symbols else None
    return product is not None and same_formula(bare, product)


def _same_quantity(a: Quantity, b: Quantity) -> bool:
    units = (None, None) if a.unit == b.unit else conversion(a.unit, b.unit)
    if units is None:
        return False
    if units[0] is None or units[0] == units[1]:
        return same_formula(a.number, b.number)
    return same_amount(float(a.number.value), units[0], float(b.number.value), units[1])


def _gives_a_value(equation: Equation) -> bool:
    """`x = 7` and `3 + 4 = 7` give 7. The line `x + y = 7` does not."""
    return equation.name is not None or _same(equation.left, equation.right)


def _same_equation(a: Equation, b: Equation) -> bool:
    if a.name and a.name == b.name:
        return _same(a.right, b.right)
    sides = [_as_formula(side) for side in (a.left, a.right, b.left, b.right)]
    values = [side.value for side in sides if side and isinstance(side.value, sympy.Expr)]
    if len(values) == 4 and proportional(values[0] - values[1], values[2] - values[3]):
        return True
    return _same(a.left, b.left) and _same(a.right, b.right)


def _names(items: Sequence[Value]) -> set[str]:
    return {item.name for item in items if isinstance(item, Equation) and item.name}


def _has_names(value: Value) -> bool:
    return isinstance(value, Group) and len(_names(value.items)) == 1


def _is_ordered(group: Group, other: Group) -> bool:
    """`x = 1, y = 2` is a pair beside bare values. `x_1 = 1, x_2 = 2` are roots, in any order."""
    unknowns = {name.partition("_")[0] for name in _names(group.items)}
    return group.kind not in _LISTS or (len(unknowns) > 1 and not _names(other.items))


def _in_order(group: Group) -> Sequence[Value]:
    """Coordinates go by their names, and all else as it is written."""
    by_name = {item.name: item for item in group.items if isinstance(item, Equation)}
    coordinates = [by_name[name] for name in "xyz" if name in by_name]
    return coordinates if len(coordinates) == len(group.items) else group.items


def _same_group(gold: Group, answer: Group) -> bool:
    if len(gold.items) != len(answer.items):
        return False
    kinds = {gold.kind, answer.kind}
    alike = [{*_LISTS}, {"()", ","}, {"()", "matrix"}, {"[]", "matrix"}]
    if len(gold.items) != 2:  # With two items, brackets say which ends an interval holds.
        alike.append({"()", "[]", ","})
    if len(kinds) > 1 and not any(kinds <= group for group in alike):
        return False
    if len(kinds) > 1 and "or" in kinds and isinstance(gold.items[0], Option):  # A guess between two is not both.
        return False
    if _is_ordered(gold, answer) or _is_ordered(answer, gold):
        return all(map(_same, _in_order(gold), _in_order(answer), strict=True))
    unmatched = list(answer.items)
    for item in gold.items:
        partner = next((place for place, other in enumerate(unmatched) if _same(item, other)), None)
        if partner is None:
            return False
        del unmatched[partner]
    return True


def _is_region(value: Value) -> bool:
    """Whether this can only be a set of real numbers, or the conditions for one. (1, 2) may be a point."""
    if isinstance(value, Group):
        return value.kind in _LISTS and all(map(_is_region, value.items))
    return isinstance(value, Formula) and isinstance(value.value, sympy.Set | sympy.And | Relational)


def _variables(value: Value) -> set[Any]:
    if isinstance(value, Group):
        return set().union(*map(_variables, value.items))
    if isinstance(value, Equation):
        return _variables(value.left)
    return value.value.free_symbols if isinstance(value, Formula) else set()


def _as_set(value: Value) -> Any:
    """The real numbers that a value describes, or None."""
    match value:
        case Equation(name=str()):
            return _as_set(value.right)
        case Formula(value=sympy.Set() as region):
            return region
        case Formula(value=sympy.And() | Relational() as condition) if len(condition.free_symbols) == 1:
            return condition.as_set()
        case Formula(value=sympy.Expr() as number) if number.is_number:
            return sympy.FiniteSet(number)
        case Group(kind=kind, items=(Formula() as low, Formula() as high)) if kind in _INTERVALS:
            return (
                sympy.Interval(low.value, high.value, kind[0] == "(", kind[1] == ")")
                if low.value < high.value
                else None
            )
        case Group(kind=kind) if kind in _LISTS:
            parts = [_as_set(item) for item in value.items]
            if any(part is None for part in parts):
                return None
            common = sympy.Intersection(*parts)  # Conditions in a list all hold, unless they can't.
            return sympy.Union(*parts) if kind != "," or common.is_empty else common
    return None


def _same_region(gold: Value, answer: Value) -> bool:
    if len(_variables(gold) | _variables(answer)) <= 1:
        a, b = _as_set(gold), _as_set(answer)
        if a is not None and b is not None:
            return a == b or bool(a.symmetric_difference(b).is_empty)
    if isinstance(gold, Group) and isinstance(answer, Group):
        return gold.kind == answer.kind and _same_group(gold, answer)
    first, second = (value.right if isinstance(value, Equation) and value.name else value for value in (gold, answer))
    return isinstance(first, Formula) and isinstance(second, Formula) and same_formula(first, second)
