"""Makes unsolvable questions out of solvable maths ones, for the value network's solvability head to learn from."""

import random
import re
from collections.abc import Sequence

_SENTENCE_END = re.compile(r"(?<=[.?!])\s+(?=[A-Z])")
_NUMBER = re.compile(
    r"(?<![\w.:/{^$-])(?P<dollars>\$)?(?P<number>\d+(?:[.,]\d+)*|two|three|four|five|six|seven|eight|nine|ten|twelve)"
    r"(?P<percent>%)?(?![\w:/$-])"
)
_EDITS = (
    *("some", "some", "several", "many", "a few", "a certain number of", "", "", ""),
    *("more than {}", "more than {}", "less than {}", "at least {}", "{} or more", "-{}", "-{}"),
)


def spoiled(question: str, others: Sequence[str]) -> list[str]:
    """Up to two: one that has lost a premise or its request, or asks about one of the `others`, and one with a
    number spoiled.

    A few stay solvable, where the number was never needed.
    """
    rng = random.Random(question)
    *facts, request = _SENTENCE_END.split(question)
    results = []
    if premises := [fact for fact in facts if _NUMBER.search(fact)]:
        lost = rng.choice(premises)
        if (draw := rng.random()) < 0.9:
            results.append(" ".join([*(fact for fact in facts if fact != lost), request]))
        elif draw < 0.95:
            results.append(" ".join(facts))
        elif len(other := _SENTENCE_END.split(rng.choice(others))) > 1 and other[-1] != request:
            results.append(" ".join([*facts, other[-1]]))
    if numbers := list(_NUMBER.finditer(question)):
        found, edit = rng.choice(numbers), rng.choice(_EDITS)
        unit = " dollars" if found["dollars"] else " percent" if found["percent"] else ""
        new = edit.format(found[0]) if "{}" in edit else edit + unit
        results.append(re.sub(" +", " ", question[: found.start()] + new + question[found.end() :]).strip())
    return results
