"""What the report says about a curriculum: the exported rows by level, and what became of single questions."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq

from codiq_rl import storage
from codiq_rl.analysis.report.chains import Mean
from codiq_rl.config.student import Curriculum
from codiq_rl.records import Chain, Record
from data_prep.curriculum.card import CurriculumSummary
from data_prep.curriculum.cleaning import Question, Removal, questions_of
from data_prep.curriculum.labelling import Label

_COLUMNS = ("id", "level", "data_source", "pass_rate", "student_pass_rate", "student_samples")


class Level:
    def __init__(self) -> None:
        self.rows = self.held_out = 0
        self.ties = self.unchecked = 0
        """Rows that are no harder than the question before, and the other rows that have no answer to check."""
        self.solver, self.student = Mean(), Mean()
        """Pass rates."""

    @property
    def verified(self) -> int:
        return self.rows - self.ties - self.unchecked


@dataclass
class Fate:
    """What `build_curriculum` made of one question."""

    removal: Removal | None = None
    label: Label | None = None
    status: str = ""
    row: dict[str, Any] | None = None
    """Its row in the Parquet, if it was exported."""


class Dataset:
    def __init__(self, folder: Path, corpus: Iterable[Chain], settings: Curriculum) -> None:
        """`folder` is the run's curriculum folder."""
        self.folder = folder
        self.summary = storage.read_json(folder / "dataset" / "summary.json", CurriculumSummary)
        built_with = self.summary.model_dump(include={"samples", "lead", "min_agreement"}, exclude_none=True)
        self.settings = settings.model_copy(update=built_with)
        self.outdated = (folder / "dataset" / storage.OUTDATED).exists()
        ties = set(_tie_ids(corpus)) if self.summary.format == 1 else set()  # Later versions export no ties.
        self.levels: dict[int, Level] = defaultdict(Level)
        for row in self._rows():
            level = self.levels[row["level"]]
            level.rows += 1
            level.held_out += row["held_out"]
            if row["id"] in ties:
                level.ties += 1
            elif row["data_source"] == "codiq/judged":
                level.unchecked += 1
            level.solver.add(row["pass_rate"])
            level.student.add(row.get("student_pass_rate"))

    @property
    def evolved(self) -> dict[int, Level]:
        """The levels above L0, which holds the seeds."""
        return {number: level for number, level in sorted(self.levels.items()) if number}

    @property
    def verified(self) -> int:
        """Exported questions that are harder than the one before, and have an answer or tests."""
        return sum(level.verified for level in self.evolved.values())

    def fates(self, chains: Iterable[Chain]) -> dict[str, Fate]:
        """Of the questions of `chains`, by id."""
        ids = {id for chain in chains for id in question_ids(chain)}
        fates: dict[str, Fate] = defaultdict(Fate)
        for removal in self._records("removed.jsonl", Removal):
            if removal.question.id in ids:
                fates[removal.question.id].removal = removal
        for label in self._records("labels.jsonl", Label):
            if label.id in ids:
                fates[label.id].label = label
                fates[label.id].status = label.status(self.settings)
        for row in self._rows():
            if row["id"] in ids:
                fates[row["id"]].row = row
        return dict(fates)

    def excluded(self) -> list[str]:
        """The questions that the last build was told to leave out: those that were fit to export, and were not."""
        left = {question.id for question in self._records("questions.jsonl", Question)}
        left.difference_update(row["id"] for row in self._rows())
        labels = (label for label in self._records("labels.jsonl", Label) if label.id in left)
        statuses = {label.id: label.status(self.settings) for label in labels}
        return sorted(id for id, status in statuses.items() if status == "usable")

    def _records[R: Record](self, name: str, kind: type[R]) -> Iterable[R]:
        path = self.folder / name
        return storage.read_records(path, kind) if path.exists() else []

    def _rows(self) -> Iterator[dict[str, Any]]:
        for path in sorted(self.folder.glob("dataset/rl/*.parquet")):
            with pq.ParquetFile(path) as file:
                columns = [name for name in _COLUMNS if name in file.schema_arrow.names]
                for batch in file.iter_batches(batch_size=1024, columns=columns):
                    for row in batch.to_pylist():
                        yield row | {"held_out": path.stem == "validation"}


def question_ids(chain: Chain) -> list[str]:
    """Of the seed's question, and then of each accepted one."""
    return [question.id for question in questions_of(chain)]


def exported_rounds(chain: Chain, fates: Mapping[str, Fate]) -> int:
    return sum(id in fates and fates[id].row is not None for id in question_ids(chain)[1:])


def _tie_ids(chains: Iterable[Chain]) -> Iterator[str]:
    for chain in chains:
        for id, accepted in zip(question_ids(chain)[1:], chain.rounds, strict=True):
            if not accepted.delta:
                yield id
