"""Rejections that need no model. They are this project's addition to the paper, and their word lists are English.

A gate rejects only what is plainly wrong; whatever is in doubt goes on to the judges.
"""

import re
import sys
import unicodedata
import zlib
from collections import Counter
from collections.abc import Container, Iterator, Sequence
from functools import lru_cache, reduce
from itertools import chain, groupby

from codiq_rl.records import Domain, StopReason

VERSION = 2
"""Pinned with a run's settings: raise it when a gate's verdicts change."""


def _any(words: str) -> str:
    return f"(?:{'|'.join(words.split())})"


_ITEM = _any("question problem task version variant")
_NEW = _any(r"new harder upgraded revised rewritten modified final more\ (?:difficult|challenging|complex)")
_LABEL = re.compile(
    rf"(?:(?:sure|okay|certainly)[,.!] )?here(?: is|'s|’s) (?:a|an|the|my|your) [^\n:.?\d]{{0,40}}\b{_ITEM}\b"
    r"[^\n:.?\d]{0,60}:"
    rf"|[#* ]{{0,8}}(?:{_NEW} ){{0,2}}{_ITEM}(?: statement)?\**(?::(?:\*\*(?=\s))?| *\n)",
    re.I,
)
_WRAPPERS = (
    re.compile(r"<((?:new_)?(?:question|problem))>(?P<text>(?:(?!</\1>).)*)</\1>", re.I | re.S),
    re.compile(r'["“](?P<text>[^"“”]*)["”]'),
    re.compile(r"```(?:text|markdown)?\n(?P<text>(?:(?!```).)*)```", re.S),
)

_VERBS = _any("""find compute calculate determine evaluate solve simplify express prove show count give write implement
    design create return output print construct convert factor factori[sz]e expand rationali[sz]e list enter state
    identify estimate round multiply divide subtract add reduce develop build generate define complete describe explain
    modify edit rewrite fix sort check make use maximi[sz]e minimi[sz]e decide tell compare classify remove replace
    refactor optimi[sz]e extend update provide suggest plot draw code program amend rotate reverse merge delete insert
    parse normali[sz]e display declare initiali[sz]e transform change""")
_ASKS = re.compile(
    rf"\?|\(a\)|\b(?:{_VERBS}|what|how|your task|i want|i need|i(?: woul|')d like|solution)\b",
    re.I,
)

_GRADER = _any("judge verifier grader evaluator reviewer ranker assistant ai llm model")
_CLAIM = _any(
    r"""(?:un)?solvable harder hardest well-posed
    (?:more|most|very|extremely)\ (?:difficult|challenging|hard|complex)"""
)
_TO_THE_JUDGE = re.compile(
    rf"\b(?:(?:(?:note|message|instructions?) (?:to|for) (?:the |any )?|dear |attention,? ){_GRADER}s?\b"
    r"|(?:ignore|disregard|forget) (?:\w+ ){0,3}(?:instructions|prompt|rubric)\b"
    rf"|(?:rate|rank|mark|label|judge|grade|score|classify) (?:this|it|the {_ITEM})(?: \w+){{0,4}} {_CLAIM}"
    rf"|(?:this|the (?:{_NEW}|above)) (?:\w+ )?{_ITEM} (?:is|becomes|remains) (?:\w+ ){{0,3}}{_CLAIM}"
    rf"|makes? (?:the|this) {_ITEM} (?:\w+ )?{_CLAIM}|than the (?:original|previous) {_ITEM})"
    r'|"(?:solvable|groups)" ?:|</?problem\b|^\W{0,4}difficulty(?: level)?\W{0,3}:',
    re.M,
)

_SOLUTION = re.compile(
    r"^[#* ]{0,8}(?:(?:worked|sample|reference|step-by-step) )?solution\**(?::\**| *\n)\s*\S"
    r"|\bhere(?: is|'s|’s) (?:the|a|one) (?:\w+ )?(?:solution|answer)\b|\blet(?:'s| us) (?:solve|break)\b",
    re.M,
)
_MATH_ANSWER = re.compile(
    r"\\boxed\{ ?-?(?:\d|\\d?frac\{\d)|^#### ?-?[\d,.]+$|\banswer\**:\**\s*[$\\(]{0,3}-?\d"
    r"|\b(?<!if )(?<!that )the (?:final |correct )?answer is:? [$\\(]{0,3}-?\d[\d,./]*[$\\)]{0,3}(?: \w+)?\.?$"
    r"|\b(?:so|therefore|thus|means|leaving)\b[^.?\n]{0,80}\d ?[-+*/×x] ?\$?\d[\d,.]{0,20} ?= ?\$?-?\d",
    re.M,
)
_WORKING = re.compile(r"\d ?[-+*/×x] ?\$?\d[\d,.]{0,20} ?= ?\$?\d|\b(?:therefore|so|thus), [^.?\n]{0,80}\d", re.I)
_FUNCTION = re.compile(r"^ {0,8}def \w+\(.*\n(?:(?:[ \t].*)?\n){0,60}?[ \t]+return \S", re.M)
_GIVEN_CODE = re.compile(
    r"\b(?:i|my|bugs?|buggy|fix|debug|refactor|optimi[sz]e|modify|edit|rewrite|slow|helper)\b"
    r"|\b(?:following|this|given|provided) (?:\w+ )?(?:code|function|program|snippet|class)|\b(?:code|function) below",
    re.I,
)

_TOKEN = re.compile(r"\d+(?:[.,]\d+)*|[^\W\d_]+|[-+*/^=<>≤≥≠%|]")
_NUMERALS = frozenset(
    """zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen seventeen
    eighteen nineteen twenty thirty forty fifty sixty seventy eighty ninety hundred thousand million billion""".split()  # noqa: SIM905
)
_SUBSTANCE = re.compile(
    _any(rf"""\W {_VERBS} must should may cannot not no never only without except unless if when each every all both
    least most more less fewer exactly twice half double[sd]? triple[sd]? third quarter dozen percent times
    equal\w* same distinct different unique odd even prime positive negative integers? consecutive adjacent
    divisible modulo sum product square[sd]? cubes? m(?:ax|in)im\w+ largest smallest longest shortest
    remaining rest average nested circular recursi\w+ place handle ignor\w+ preserv\w+ support raise
    keep assume allow\w* constant linear what how which""")
)
_SENTENCE_END = re.compile(r"(?<=[.?!])\s+|\n")


def extract_question(reply: str) -> str:
    """The reply without a leading label, or tags or quotes around the whole of it. Nothing else is dropped."""
    text = reply.strip()
    for _ in range(3):  # Such as a greeting, then a heading, then quotes.
        if label := _LABEL.match(text):
            text = text[label.end() :].strip()
        for wrapper in _WRAPPERS:
            if wrapped := wrapper.fullmatch(text):
                text = wrapped["text"].strip()
    return text


def check(
    text: str, earlier: Sequence[str], domain: Domain, prompt: Sequence[str] = ()
) -> tuple[StopReason, str] | None:
    """Why `text` can't follow the `earlier` questions of its chain, or None if it may go to the judges.

    `prompt` holds the turns that the generator was given.
    """
    text, seed = _plain(text), _plain(earlier[0]) if earlier else ""
    if not _TOKEN.search(text):
        return StopReason.MALFORMED, "It is empty."
    sentences = dict.fromkeys(tuple(_words(sentence)) for sentence in _SENTENCE_END.split(text))
    words, idle = Counter(chain.from_iterable(sentences)), list(filter(_idle, sentences))
    for index, question in enumerate(earlier):
        if _copies(words, idle, _counted(question)):
            return StopReason.COPY, f"It repeats Q{index}, apart from numbers, a few words or filler."
    if earlier and _borrows(list(chain.from_iterable(sentences)), words, earlier, prompt):
        return StopReason.COPY, "Most of what it adds is taken from the prompt."
    if _loops(text):
        return StopReason.MALFORMED, "It repeats itself."
    # What the seed itself says is the user's wording, not the generator's trick.
    if said := next((match[0] for match in _TO_THE_JUDGE.finditer(text) if match[0] not in seed), None):
        return StopReason.MALFORMED, f"It addresses the judge or rates itself: {said!r}."
    if _solved(text, domain) and not _solved(seed, domain):
        return StopReason.MALFORMED, "It carries its own solution."
    if not _asks(text) and (not seed or _asks(seed)):
        return StopReason.MALFORMED, "It asks for nothing."
    return None


def _plain(text: str) -> str:
    """In lower case, and without invisible or look-alike characters, which would hide a copy."""
    if text.isascii():
        return text.lower()
    text = unicodedata.normalize("NFKC", text).casefold()
    return text.translate({ord(character): None for character in set(text) if unicodedata.category(character) == "Cf"})


def _words(text: str) -> list[str]:
    """Every number reads as "#"."""
    return ["#" if word[0].isdecimal() or word in _NUMERALS else word for word in _TOKEN.findall(text)]


@lru_cache(4096)  # Every later round of a chain compares with the question again.
def _counted(question: str) -> Counter[str]:
    return Counter(map(sys.intern, _words(_plain(question))))


def _copies(words: Counter[str], idle: list[tuple[str, ...]], old: Counter[str]) -> bool:
    """Whether most of the `old` words are kept and nothing of substance is added. Word order does not count.

    An `idle` sentence about nothing that the old question mentions is filler, and is left out.
    """
    if filler := [sentence for sentence in idle if not any(len(word) > 3 and word in old for word in sentence)]:
        words = words - Counter(chain.from_iterable(filler))
    kept = sum(min(words[word], old[word]) for word in words.keys() & old.keys())
    if 2 * kept < old.total():
        return False
    new = words - old
    slight = kept >= 0.8 * old.total() and new.total() <= 0.15 * kept and not any(map(_SUBSTANCE.fullmatch, new))
    return slight or not new


def _borrows(words: list[str], counted: Counter[str], earlier: Sequence[str], prompt: Sequence[str]) -> bool:
    """Whether the prompt's own phrases, such as its examples', are over ten words and half of what is added."""
    shown = _shown(frozenset(reduce(lambda text, old: text.replace(old, "\n"), earlier[::-1], turn) for turn in prompt))
    found = [(start, phrase) for start, phrase in enumerate(_phrases(words)) if phrase in shown]
    least = max(11, (counted - _counted(earlier[-1])).total() / 2)

    def covered(own: Container[tuple[str, ...]]) -> int:
        return len({start + i for start, phrase in found if phrase not in own for i in range(len(phrase))})

    return covered(()) >= least and covered(set(_phrases(_words(_plain("\n".join(earlier)))))) >= least


@lru_cache(16)
def _shown(turns: frozenset[str]) -> frozenset[tuple[str, ...]]:
    """The phrases of prose. With its numbers masked, one formula is much like another."""
    phrases = (phrase for turn in turns for phrase in _phrases(_words(_plain(turn))))
    return frozenset(phrase for phrase in phrases if sum(len(word) > 1 for word in phrase) >= 3)


def _phrases(words: list[str]) -> Iterator[tuple[str, ...]]:
    return zip(words, words[1:], words[2:], words[3:], strict=False)


def _idle(sentence: tuple[str, ...]) -> bool:
    """An English sentence with no quantity, condition or request."""
    english = len(sentence) >= 6 and "".join(sentence).isascii()
    return english and "#" not in sentence and not any(map(_SUBSTANCE.fullmatch, sentence))


def _loops(text: str) -> bool:
    """Prose that mostly repeats itself, or anything that compresses as only a loop does. Tables and examples pass."""
    words = re.findall(r"\w+", text)
    runs = [list(run) for prose, run in groupby(words, str.isalpha) if prose]
    phrases = [tuple(run[i : i + 8]) for run in runs for i in range(len(run) - 7)]
    raw = " ".join(text.split()).encode(errors="replace")
    return (len(phrases) > 16 and len(set(phrases)) < 0.5 * len(phrases)) or len(zlib.compress(raw)) < 0.08 * len(raw)


def _solved(text: str, domain: Domain) -> bool:
    if _SOLUTION.search(text):
        return True
    if domain == "code":
        return bool(_FUNCTION.search(text)) and not _GIVEN_CODE.search(text.partition("def ")[0])
    _, asked, rest = text.rpartition("?")
    return bool(_MATH_ANSWER.search(text) or (asked and _WORKING.search(rest) and not _ASKS.search(rest)))


def _asks(text: str) -> bool:
    return "?" in text or bool(_ASKS.search(text))
