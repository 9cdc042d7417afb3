"""Reads an answer into a value of some kind. What fits no kind is text. Only a maths worker imports this."""

import re
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone
from functools import lru_cache

import dateutil.parser
import sympy

from codiq_rl.grading.formulas import Formula, parse_formula
from codiq_rl.grading.notation import MONTH, OPTION_MARK, brackets, compact, plain, split, ungroup_digits
from codiq_rl.grading.units import split_unit, steps


@dataclass(frozen=True)
class Text:
    text: str


@dataclass(frozen=True)
class Option:
    letter: str
    content: Value | None = None


@dataclass(frozen=True)
class Moment:
    """A time, a date or both."""

    day: tuple[int | str | None, ...]
    """Year, month, day and time zone, each None unless it is given."""
    time: tuple[int, ...] | None
    clock: str
    """"12" with a.m. or p.m., "24", or "either" for a bare 2:15."""
    text: str


@dataclass(frozen=True)
class Quantity:
    number: Formula
    unit: str
    text: str


@dataclass(frozen=True)
class Group:
    kind: str
    """Its brackets, such as "[)" or "{}"; or else what joins its items: ",", "or" or ":"."""
    items: tuple[Value, ...]


@dataclass(frozen=True)
class Equation:
    left: Value
    right: Value
    name: str | None
    """The left side, if it only names what the right side gives: `x`, `f(x)`, `AB` or `area`."""


Value = Text | Option | Moment | Quantity | Group | Equation | Formula

_OPTION = re.compile(rf"(?:(?i:option|choice) |选项?)?{OPTION_MARK} ?(?![\^_=])(.*)")
_SECOND_OPTION = re.compile(
    r"(?<![\w}])\([A-J]\)|(?:^|[ ,;/])[A-J][.:](?: |$)|^[^(]*\b[A-J]\)|(?:^[,;/、]|^and|\bor|或) ?[A-J]\b"
)
_TIME = r"\d:\d\d(?![\d.])|\d ?(?i:[ap]\.? ?m)\b"
_DATE = re.compile(rf"(?<!\d)(?:\d{{4}}([-/.])\d\d?\1\d\d?|\d\d?([-/.])\d\d?\2\d{{4}})(?!\d)|{MONTH}")
_OR = r"\bor\b|或者?"
_SEPARATOR = rf"[,;、] ?(?:and\b|or\b)?|\band\b|[和且]|{_OR}"
_CONJUNCTION_AS_TEXT = re.compile(r"\\text\{ ?((?:[,;] ?)?(?:and|or|和|且|或者?|,)) ?\}")
_LETTER = r"(?:[A-Za-z]|\\(?!pi|sin|cos|tan|log|ln|sqrt)[A-Za-z]+)(?:_(?:\w|\{[^{}]*\}))?"
_NAME = re.compile(
    rf"{_LETTER}(?:'|\^\{{-1\}})?(?:\([^()]*\))?|\({_LETTER}(?:,{_LETTER})+\)|\\frac\{{d?{_LETTER}\}}\{{d?{_LETTER}\}}"
    r"|(?:m?\\angle ?)?[A-Z]{1,4}|[^\W\d_]{3}[^\W\d_]*(?: [^\W\d_]+)*"
)
_SET_BUILDER = re.compile(r"\\\{ ?([a-z]) ?(?:\\in ?(?:\\mathbb\{R\}|R) ?)?(?:\||:|\\mid)(.+)\\\}")
_PROSE = re.compile(r"(?i)no|(?=.*[aeiou])(?=.*[a-z]{3})[a-z .'-]+")
_COMPOUND = re.compile(r"((?:\d++ ?[^\W\d]++ ?){1,3})(?:and )?(\d++ ?[^\W\d]++)")
_COUNTS = "zero one two three four five six seven eight nine ten eleven twelve"
_PHRASES = {word: str(number) for number, word in enumerate(_COUNTS.split())}
_PHRASES |= {"noon": "12 pm", "midnight": "12 am", "all real numbers": "\\mathbb{R}"}
_PHRASES |= dict.fromkeys(["empty set", "no solution", "no solutions"], "\\emptyset")


def _option(text: str) -> Value | None:
    text = plain(text)
    if re.fullmatch("[A-Z]", text):
        return Option(text)
    if len(text) > 1 and re.fullmatch("A?B?C?D?E?F?G?H?", text):  # In another order, they may be a ranking.
        return Group(",", tuple(map(Option, text)))
    if not (match := _OPTION.fullmatch(text)):
        return None
    letter, content = (match[1] or match[2] or match[3]).upper(), match[4]
    if _SECOND_OPTION.search(content):
        return None
    return Option(letter, read(content) if content else None)


def _zone(name: str | None, offset: int | None) -> timezone:
    return timezone(timedelta(seconds=offset or 0), f"{name}{offset}")


def _moment(text: str) -> Value | None:
    text = re.sub(r"(\d{4})年(\d+)月(\d+)[日号]", r"\1-\2-\3", compact(text).replace(",", ", "))
    text = re.sub(r"(?i)([ap])\. ?m\b\.?", r"\1m ", re.sub(r"\^\{? ?(st|nd|rd|th) ?\}?", r"\1", text))
    times, dates = re.findall(_TIME, text), _DATE.findall(text)
    if not (times or dates) or len(dates) > 1 or not re.search(r"\d", text):
        return None
    if not dates and not re.fullmatch(r"\d\d?(?::\d\d){0,2} ?(?i:[ap]m)? *(?:[A-Z]{2,3}T|UTC)?", text):
        return None
    try:  # What is given comes out the same whatever the default, and whichever of day and month is taken first.
        first = dateutil.parser.parse(text, default=datetime(2000, 1, 1), tzinfos=_zone)
        year_first = bool(re.match(r"\d{4}", text))
        second = dateutil.parser.parse(text, default=datetime(2004, 3, 3), tzinfos=_zone, dayfirst=not year_first)
    except ValueError, OverflowError:
        return Text(text) if dates else None
    given = [a if a == b else None for a, b in zip(first.timetuple()[:3], second.timetuple()[:3], strict=True)]
    if dates and (given[1] is None or len(re.findall(r"\d+", text)) > 3 + 3 * bool(times)):
        return Text(text)
    clock = "12" if re.search(r"(?i)\d ?[ap]m", text) else "either" if re.match(r"(?:[1-9]|1[012]):", text) else "24"
    time = (first.hour, first.minute, first.second, first.microsecond) if times else None
    return Moment((*given, first.tzname()), time, clock, text)


def _items(text: str) -> tuple[Value, ...]:
    """What a list holds. An item with one ± is two."""
    items: list[Value] = []
    for part in split(text, _SEPARATOR):
        signs = "+-" if part.count("\\pm") == 1 and "\\mp" not in part else "+"
        items += [read(part.replace("\\pm", sign) if len(signs) == 2 else part) for sign in signs]
    return tuple(items)


def _list(text: str) -> Value | None:
    parts = split(text, _SEPARATOR)
    if re.fullmatch(r"-?[\d.]+(?: -?[\d.]+)+", text) and " -" not in text:
        return Group("()", tuple(map(read, text.split())))
    if not all(parts) or (len(parts) == 1 and (text.count("\\pm") != 1 or "\\mp" in text)):
        return None
    return Group("or" if len(split(text, _OR)) > 1 else ",", _items(text))


def _equation(text: str) -> Value | None:
    exact, *rounded = split(text, r"\\approx")
    if rounded:  # In "x ≈ 1.4" it gives the value; in "√2 ≈ 1.4" it only illustrates it.
        named = _NAME.fullmatch(compact(exact)) and not re.fullmatch("e", exact)
        return read(f"{exact}={rounded[0]}" if named else exact or rounded[0])
    left, *right = split(text, r"=|\\in(?![a-z])")
    if not right or not all([left, *right]):
        return None
    name = compact(left) if _NAME.fullmatch(compact(left)) else None
    return Equation(parse_formula(left) or read(left), read("=".join(right)), name)


def _bracketed(text: str) -> Value | None:
    if builder := _SET_BUILDER.fullmatch(text):
        letters = set(re.findall(r"[A-Za-z]", re.sub(r"\\[A-Za-z]+|\bor\b|\band\b", "", builder[2])))
        return read(builder[2]) if letters - {"e"} == {builder[1]} else Text(compact(text))
    match = re.fullmatch(r"(\\?\{|[(\[]|\\langle)(.*?)(\\?\}|[)\]]|\\rangle)", text)
    if not match or [depth for _, depth in brackets(text)].count(0) != 1:
        return None
    kind = (match[1] + match[3]).replace("\\langle\\rangle", "()").replace("\\", "")
    if not match[2].strip():
        return Formula(sympy.EmptySet) if kind == "{}" else None
    items = _items(match[2])
    return items[0] if len(items) == 1 and kind in ("()", "{}") else Group(kind, items)


def read_ratio(text: str) -> Value | None:
    terms = [parse_formula(part) for part in split(text, ":")] if ":" in text else []
    if len(terms) < 2 or not all(term and isinstance(term.value, sympy.Expr) for term in terms):
        return None
    *values, last = [term.value for term in terms if term]
    if last == 0:
        return Text(compact(text))
    shares = tuple(Formula(value / last) for value in values)
    return shares[0] if len(shares) == 1 else Group(":", shares)


def _quantity(text: str) -> Value | None:
    if numeral := re.fullmatch(r"(-?[\dA-F.]+)_\{? ?(\d+) ?\}?", compact(text)):
        if re.search("[A-F]", numeral[1]):
            return Text(f"{numeral[1]}_{numeral[2]}") if len(numeral[1]) > 1 else None
        written = parse_formula(numeral[1])
        return Quantity(written, f"base_{numeral[2]}", text) if written else None
    if not (parts := split_unit(text)):
        return None
    digits, factor, unit = parts
    number = read_ratio(digits) or parse_formula(digits)
    if not isinstance(number, Formula) or not isinstance(number.value, sympy.Expr):
        return None
    if number.value.free_symbols and (re.search(r"[A-Za-z]{2}$|sin|cos|tan", digits) or "\\text" not in text):
        return None
    if re.search(r"\\(?:sin|cos|tan|cot|sec|csc)", digits) and unit == "°":
        return None
    number = Formula(number.value * factor, number.has_decimals)
    return Quantity(number, unit, plain(text)) if unit else number


def _compound_quantity(text: str) -> Value | None:
    """2 hours 30 minutes is 150 minutes."""
    if not (match := _COMPOUND.fullmatch(plain(text))):
        return None
    large, small = read(match[1]), read(match[2])
    if isinstance(large, Quantity) and isinstance(small, Quantity) and (count := steps(large.unit, small.unit)):
        return Quantity(Formula(large.number.value * count + small.number.value), small.unit, text)
    return None


def _formula(text: str) -> Value | None:
    if _PROSE.fullmatch(text) or not (formula := parse_formula(text)):
        return None
    if not isinstance(formula.value, sympy.MatrixBase):
        return formula
    rows = [tuple(Formula(entry, formula.has_decimals) for entry in row) for row in formula.value.tolist()]
    return Group("matrix", tuple(row[0] if len(row) == 1 else Group("matrix", row) for row in rows))


@lru_cache(maxsize=4096)
def read(text: str) -> Value:
    """The value of a tidied answer."""
    text = _CONJUNCTION_AS_TEXT.sub(r" \1 ", text).strip()
    if re.fullmatch(r"\\text\{[^{}]*\}", text):
        text = plain(text)
    text = re.sub(r"^(?:(?i:the|an|about|approximately|exactly) |a (?=[a-z]{3})|约)", "", text)
    text = _PHRASES.get(text.lower(), text)
    if value := _option(text) or _moment(text):
        return value
    text = ungroup_digits(text)
    for reader in (_compound_quantity, _list, _equation, _bracketed, read_ratio, _quantity, _formula):
        if value := reader(text):
            return value
    return Text(plain(text))
