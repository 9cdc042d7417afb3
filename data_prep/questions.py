"""The usable rows of a table. The others are left out, and counted with their reasons."""

import logging
import re
from collections import Counter
from collections.abc import Callable, Sequence

from codiq_rl.errors import CodiqError
from data_prep.rows import Row, UnusableRow
from data_prep.tables import read_rows
from data_prep.wrappers import REPEATS, stated_question, unwrap

log = logging.getLogger(__name__)

_NUMBER = re.compile(r"\d+(?:\.\d*)?")


class Faults:
    """How many rows had each fault, and the first of each."""

    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self._first: dict[str, str] = {}

    def add(self, error: UnusableRow) -> None:
        self.counts[error.reason] += 1
        self._first.setdefault(error.reason, str(error))

    def __str__(self) -> str:
        return "".join(f"\n  {count} like {self._first[reason]}" for reason, count in self.counts.most_common())


def read_questions[T](
    source: str,
    question_key: Sequence[str],
    read: Callable[[Row, str], T],
    *,
    limit: int | None = None,
    as_written: bool = False,
    if_none: str = "holds no questions",
    faults: Faults | None = None,
) -> list[tuple[str, T]]:
    """Each usable row's question, with what `read` takes from the row. That may raise `UnusableRow`.

    With a `limit`, only so much is read as gives that many different questions and shows what wraps them.
    """
    found, faults = [], faults or Faults()
    stated: dict[str, str] = {}
    for row in read_rows(source):
        try:
            if question := row.question(question_key):
                if _NUMBER.fullmatch(question):
                    raise row.unusable("has only a number for a question", "Pick its column with question_key=NAME.")
                if row.get("image", "images", "image_1"):
                    raise row.unusable("needs an image")
                found.append((question, read(row, question)))
                stated[question] = stated_question(row)
            elif not row.blank:
                raise row.unusable("has no question")
        except UnusableRow as error:
            faults.add(error)
        if limit and len(stated) >= max(limit, 2 * REPEATS):
            break
    if not found:
        raise CodiqError(f"{source} {if_none}.{faults}")
    if faults.counts:
        left_out = faults.counts.total()
        log.warning("%s: left out %d of %d rows.%s", source, left_out, left_out + len(found), faults)
    bare = {} if as_written else unwrap(stated, source)
    return [(bare.get(question, question), taken) for question, taken in found]
