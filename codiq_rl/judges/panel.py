"""The judges that a recipe configures, behind the questions that a round asks."""

import copy
import logging
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from codiq_rl.config import Config
from codiq_rl.errors import CodiqError
from codiq_rl.grading.grader import Grader
from codiq_rl.jobs import gather
from codiq_rl.judges import gates, prompts, startup, thresholds
from codiq_rl.judges.custom import CustomJudge, UserFile
from codiq_rl.judges.difficulty.hybrid import Hybrid
from codiq_rl.judges.difficulty.listwise import ListwiseRanker
from codiq_rl.judges.difficulty.pairs import PairRanker
from codiq_rl.judges.difficulty.value_gain import ValueGain
from codiq_rl.judges.ranking import DifficultyJudge, Ranker
from codiq_rl.judges.solvability import Solvability, ValidityJudge
from codiq_rl.judges.solved import SolvingJudge
from codiq_rl.judges.student import StudentJudge
from codiq_rl.judges.thresholds import Range, Thresholds
from codiq_rl.judges.validity.probe import Probe
from codiq_rl.judges.validity.token import TokenVerifier
from codiq_rl.judges.validity.written import WrittenVerifier
from codiq_rl.judges.value import Head, ValueNetwork
from codiq_rl.llm import Model
from codiq_rl.solving import Solver
from codiq_rl.storage import digest

log = logging.getLogger(__name__)

ROLES = {
    "token": {"verifier"},
    "written": {"verifier"},
    "probe": {"value"},
    "llm": {"ranker"},
    "value_network": {"value"},
    "hybrid": {"value", "ranker"},
    "custom": set(),
}
"""The models that each validity or difficulty judge asks."""


def _user_file(config: Config) -> UserFile | None:
    path = config.judges.custom
    return UserFile(path, "judges.custom", ["solvability", "delta"]) if path else None


def _chosen(config: Config) -> dict[str, str]:
    """The names of the validity and the difficulty judge. A user's function takes the place of the recipe's."""
    own = _user_file(config)
    return {
        "solvability": "custom" if own and own.defines("solvability") else config.solvability_judge,
        "difficulty": "custom" if own and own.defines("delta") else config.judges.difficulty,
    }


class Judges:
    """Every method raises `NoVerdict` rather than guess."""

    def __init__(self, config: Config, models: Mapping[str, Model]) -> None:
        self.config, self.models = config.judges.model_copy(update=_chosen(config)), models
        self.config = self.config.model_copy(update={"solve": config.solved_candidates})
        self._own, self._needed, self._run_dir = _user_file(config), self.roles(config), config.run_dir
        self._audited = Thresholds()
        self.network: ValueNetwork | None = None
        if "value" in models and self.config.head:
            self.network = ValueNetwork(models["value"], Head.load(self.config.head, models["value"].role.model))
        self.solving: SolvingJudge | None = None
        if self.config.solve != "none":
            solver = Solver(models["solver"], Grader(config.grading), config.seed, brief=True)
            self.solving = SolvingJudge(solver, self.config.lead, self.config.samples)
        self.student: StudentJudge | None = None
        if self.solving and config.target.band:
            student = Solver(models["student"], self.solving.solver.grader, config.seed)
            self.student = StudentJudge(student, self.solving, config.target)
        self._assemble()

    @staticmethod
    def roles(config: Config, *, every: bool = False) -> tuple[str, ...]:
        """The roles to open: those that a round needs, or `every` one that is configured."""
        wanted = {role for name in _chosen(config).values() for role in ROLES[name]}
        if every:
            wanted |= {"verifier", "ranker"}
        if every and config.judges.value and config.judges.head:
            wanted.add("value")
        sampled = [] if config.solved_candidates == "none" else ["solver"]
        if config.target.band:
            sampled.append("student")
        for name in sampled:
            config.require_sampling(name)
        return tuple(
            name for name in ("verifier", "ranker", "solver", "student", "value") if name in {*wanted, *sampled}
        )

    def _assemble(self) -> None:
        config, models = self.config, self.models
        validity: dict[str, Callable[[], ValidityJudge]] = {
            "token": lambda: TokenVerifier(models["verifier"], self.threshold),
            "written": lambda: WrittenVerifier(models["verifier"], self.threshold),
            "probe": lambda: Probe(self._network(), self.threshold),
            "custom": self._custom,
        }
        difficulty: dict[str, Callable[[], DifficultyJudge]] = {
            "llm": lambda: self.ranker,
            "value_network": lambda: ValueGain(self._network(), self.tolerance),
            "hybrid": lambda: Hybrid(ValueGain(self._network(), self.tolerance), self.ranker),
            "custom": self._custom,
        }
        self.validity = validity[config.solvability]()
        self.difficulty = difficulty[config.difficulty]()

    async def start(self) -> None:
        """Turns to the paper's protocol for a model whose one-token verdicts can't be read, and takes up the
        thresholds of the run's audit."""
        changes = {}
        if isinstance(self.validity, TokenVerifier) and await startup.must_write(self.validity):
            changes["solvability"] = "written"
        if "ranker" in self.models and isinstance(self.ranker, PairRanker) and await startup.must_list(self.ranker):
            changes["ranking"] = "listwise"
        for key, protocol in changes.items():
            log.warning("The judge gives no usable token probabilities: using judges.%s=%s.", key, protocol)
        self.config = self.config.model_copy(update=changes)
        self.adopt(Thresholds.load(self.audit_folder) or Thresholds())

    def adopt(self, audited: Thresholds) -> None:
        self._audited = audited
        self._assemble()

    async def __aenter__(self) -> Self:
        await self.start()
        return self

    async def __aexit__(self, *_: object) -> None:
        """Ends the processes that compare the solver's answers."""
        if self.solving:
            await self.solving.solver.grader.__aexit__()

    @property
    def settings(self) -> dict[str, Any]:
        """All that the verdicts depend on. Read it after `start` and the audit."""
        in_force = {"threshold": self.threshold, "margin": self.margin, "tolerance": self.network and self.tolerance}
        target = {"target": self.student.settings} if self.student else {}
        return self._settings(list(self.models)) | in_force | target

    def without_student(self) -> Self:
        """For the audit, whose harder questions are aimed at no band."""
        others = copy.copy(self)
        others.student = None
        return others

    @property
    def audit_folder(self) -> Path:
        """Other judges have another audit."""
        return self._run_dir / "audit" / digest(self._settings(self._needed))

    def _settings(self, roles: Sequence[str]) -> dict[str, Any]:
        settings = self.config.model_dump(exclude={"value", "head", "custom", "audit"})
        settings |= {name: self.models[name].settings for name in ("verifier", "ranker", "value") if name in roles}
        if self.network and "value" in roles:
            settings["head"] = self.network.head.digest
        if self.solving:
            settings["solving"] = self.solving.solver.settings
        if self._own:
            settings["custom"] = self._own.digest
        return settings | {"prompts": prompts.DIGEST, "gates": gates.VERSION}

    @property
    def open_thresholds(self) -> dict[str, Range]:
        """Those that the judges use and the user did not set."""
        probes = self.config.solvability == "probe"
        used = {"threshold": thresholds.PROBE_THRESHOLD if probes else thresholds.THRESHOLD}
        if "ranker" in self._needed and self.config.ranking == "pairs":
            used["margin"] = thresholds.MARGIN
        if "value" in ROLES[self.config.difficulty]:
            used["tolerance"] = thresholds.TOLERANCE
        return {key: limits for key, limits in used.items() if getattr(self.config, key) is None}

    @property
    def threshold(self) -> float:
        unaudited = thresholds.UNAUDITED_PROBE if self.config.solvability == "probe" else thresholds.UNAUDITED
        return self.config.threshold or self._audited.threshold or unaudited

    @property
    def margin(self) -> float:
        if self.config.margin is not None:
            return self.config.margin
        return self._audited.margin or thresholds.UNAUDITED

    @property
    def tolerance(self) -> float:
        return self.config.tolerance or self._audited.tolerance or self._network().head.tolerance

    @property
    def ranker(self) -> Ranker:
        if self.config.ranking == "listwise":
            return ListwiseRanker(self.models["ranker"])
        return PairRanker(self.models["ranker"], self.margin, self.config.decisive)

    async def solvability(self, question: str) -> Solvability:
        return await self.validity.solvability(question)

    async def delta(self, earlier: Sequence[str], candidate: str) -> float:
        return await self.difficulty.delta(earlier, candidate)

    async def llm_scores(self, questions: Sequence[str]) -> list[float]:
        """d in [0, 1] for each question, relative to the others, from the ranker."""
        return await self.ranker.scores(questions)

    async def value_scores(self, questions: Sequence[str]) -> list[float]:
        """d for each question on its own, from the value network. Its labels spanned 0 to 1; scores may lie beyond."""
        return [scores.difficulty for scores in await gather(map(self._network().scores, questions))]

    def _custom(self) -> CustomJudge:
        assert self._own
        return CustomJudge(self._own, self.threshold)

    def _network(self) -> ValueNetwork:
        if self.network is None:
            raise CodiqError("No value network is configured: set judges.value.model and judges.head.")
        return self.network
