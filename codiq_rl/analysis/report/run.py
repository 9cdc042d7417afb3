"""Finds and reads whatever a run has made so far."""

import json
import re
from functools import cached_property
from pathlib import Path
from typing import Any

from codiq_rl import storage
from codiq_rl.analysis import bench_table, evaluations
from codiq_rl.analysis.report.chains import ChainFile
from codiq_rl.analysis.report.curriculum import Dataset
from codiq_rl.analysis.report.curves import Curve, read_curves
from codiq_rl.config import Config
from codiq_rl.errors import CodiqError
from codiq_rl.spending import Spent, read_spending
from data_prep.seeds import current_seeds

PARTS = {
    "metrics": "metrics.jsonl",
    "frontier": "frontier/chains.jsonl",
    "corpus": "corpus/chains.jsonl",
    "validation": "validation/corpus/chains.jsonl",
    "audit": "audit/*/audit.txt",
    "bench": "bench/results.json",
    "calibration": "calibration.json",
    "curriculum": "curriculum/dataset/summary.json",
    "student": "checkpoints/*/*/metrics.jsonl",
    "evaluation": "evaluation/results.json",
}
_ITERATION = re.compile(r"iteration-(\d+)")


class Run:
    """Each part is read when it is first asked for, and is None or empty if the run has none."""

    def __init__(self, config: Config) -> None:
        self.config, self.folder = config, config.run_dir
        self.name = self.folder.resolve().name
        found = {part: sorted(self.folder.glob(pattern)) for part, pattern in PARTS.items()}
        self.files = {part: paths for part, paths in found.items() if paths}

    def _file(self, part: str) -> Path | None:
        return self.files[part][0] if part in self.files else None

    @cached_property
    def iterations(self) -> list[Run]:
        """Of self-play, in order. Iteration 0 has only the untrained generator's validation."""
        numbered = {}
        for folder in self.folder.glob("iteration-*"):
            if name := _ITERATION.fullmatch(folder.name):
                numbered[int(name[1])] = Run(self.config.with_keys({"run_dir": folder}))
        return [numbered[number] for number in sorted(numbered) if numbered[number].files]

    @cached_property
    def latest(self) -> Run:
        """The run whose details stand for this one: itself, or its last iteration that has a corpus."""
        with_corpus = [iteration for iteration in self.iterations if "corpus" in iteration.files]
        return (with_corpus or self.iterations or [self])[-1]

    @cached_property
    def metrics(self) -> dict[str, Curve]:
        path = self._file("metrics")
        return read_curves(path) if path else {}

    @cached_property
    def student(self) -> dict[str, dict[str, Curve]]:
        return {"/".join(path.parts[-3:-1]): read_curves(path) for path in self.files.get("student", [])}

    @cached_property
    def frontier(self) -> ChainFile | None:
        """All its chains, since the run's seeds may since have been replaced by the corpus's."""
        path = self._file("frontier")
        return ChainFile(path) if path else None

    @cached_property
    def corpus(self) -> ChainFile | None:
        path = self._file("corpus")
        return ChainFile(path, current_seeds(self.config)) if path else None

    @cached_property
    def validation(self) -> ChainFile | None:
        path = self._file("validation")
        return ChainFile(path) if path else None

    @property
    def chain_files(self) -> dict[str, ChainFile]:
        files = {"corpus": self.corpus, "frontier": self.frontier, "validation": self.validation}
        return {stage: file for stage, file in files.items() if file}

    @cached_property
    def curriculum(self) -> Dataset | None:
        if not self._file("curriculum"):
            return None
        return Dataset(self.folder / "curriculum", self.corpus or [], self.config.curriculum)

    @cached_property
    def audits(self) -> list[str]:
        """Newest first. Each set of judges has its own."""
        paths = sorted(self.files.get("audit", []), key=lambda path: path.stat().st_mtime, reverse=True)
        return [path.read_text(encoding="utf-8") for path in paths]

    @cached_property
    def bench(self) -> bench_table.BenchResults | None:
        path = self._file("bench")
        return storage.read_json(path, bench_table.BenchResults) if path else None

    @cached_property
    def evaluation(self) -> evaluations.EvaluationResults | None:
        path = self._file("evaluation")
        return storage.read_json(path, evaluations.EvaluationResults) if path else None

    @cached_property
    def calibration(self) -> dict[str, Any]:
        path = self._file("calibration")
        try:
            return json.loads(path.read_bytes()) if path else {}
        except ValueError as error:
            raise CodiqError(f"Can't read {path}: {error}") from None

    @cached_property
    def recorded_spending(self) -> list[Spent]:
        """An iteration's is kept by the run around it."""
        entries = read_spending(self.folder)
        if not entries and _ITERATION.fullmatch(self.name):
            of_all = read_spending(self.folder.resolve().parent)
            return [entry for entry in of_all if entry.stage.startswith(f"{self.name}/")]
        return entries

    @cached_property
    def spending(self) -> list[Spent]:
        """Where none is recorded, the tokens that the chains themselves count."""
        if self.recorded_spending:
            return self.recorded_spending
        entries = []
        for stage, file in self.chain_files.items():
            entries += [Spent(stage=stage, role=role, usage=usage) for role, usage in file.usage.items()]
        for iteration in self.iterations:
            for entry in iteration.spending:
                entries.append(entry.model_copy(update={"stage": f"{iteration.name}/{entry.stage}"}))
        return entries
