"""What the trainer needs of a reward, be it the generator's or the student's."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from codiq_rl.llm import Reply


@dataclass(frozen=True)
class Score:
    value: float
    parts: dict[str, float] = field(default_factory=dict)
    """Each is averaged over the samples that have it, and logged as reward/NAME."""
    text: str = ""
    """What was scored, and `verdict` how it fared, for the log of samples."""
    verdict: str = ""
    judged: bool = True
    """False if it was settled before the last judge. Such a sample is no sign that all the judges are up."""
    follows: str = ""
    """The questions that `text` was to make harder, if any."""
    shown: str = field(default="", repr=False)
    """The prompt that it answers."""


class Scorer(ABC):
    runs_a_model: bool = False
    """Whether scoring computes a model in this process, and so needs the cores that rollouts on a CPU are using."""

    @property
    @abstractmethod
    def settings(self) -> dict[str, Any]:
        """All that the scores depend on. A run does not resume with other settings."""

    @abstractmethod
    async def score(self, row: dict[str, Any], reply: Reply) -> Score:
        """Scores one sample for a row of the training file, while others still run. Raises `NoVerdict` if it can't."""

    def compare(self, groups: list[list[Score]], remember: bool = True) -> list[list[Score]]:
        """Adjusts a step's scores, one group a prompt, for what only shows side by side.

        Validation does not `remember`, so that it changes no later step.
        """
        return groups

    async def release_memory(self) -> None:  # noqa: B027
        """Gives back what its models can spare until the next step."""

    def save(self, checkpoint: Path) -> None:  # noqa: B027
        """Writes what it remembers of earlier steps into a checkpoint's folder."""

    def load(self, checkpoint: Path) -> None:  # noqa: B027
        """Reads that back, for a resumed run."""
