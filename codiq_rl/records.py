"""The domain's nouns, as they are stored."""

from enum import StrEnum
from typing import Literal

from pydantic import BaseModel, ConfigDict

Domain = Literal["math", "code"]
Band = tuple[float, float]
"""The lowest and the highest pass rate that is wanted of the student."""


class Record(BaseModel):
    model_config = ConfigDict(frozen=True)


class StopReason(StrEnum):
    MAX_ROUNDS = "max_rounds"
    IN_BAND = "in_band"
    TOO_HARD = "too_hard"
    UNSOLVABLE = "unsolvable"
    UNVERIFIED = "unverified"
    EASIER = "easier"
    COPY = "copy"
    MALFORMED = "malformed"
    CUT_OFF = "cut_off"
    BUDGET = "budget"


class Seed(Record):
    id: str
    question: str
    domain: Domain
    source: str
    gold: str | None = None
    """The answer or tests that came with the question, as JSON for `parse_gold`."""
    interface: str = ""
    """What a solver must be shown after the question to meet `gold`, such as the name of a function."""


class Usage(Record):
    """Tokens that a role read and wrote."""

    prompt: int = 0
    completion: int = 0

    @property
    def total(self) -> int:
        return self.prompt + self.completion

    def __add__(self, other: Usage) -> Usage:
        return Usage(prompt=self.prompt + other.prompt, completion=self.completion + other.completion)


class Votes(Record):
    """How the judges' solver fared with a question."""

    solver: str
    """The identity of its weights."""
    samples: int
    finished: int
    agreed: int


class PassRate(Record):
    """How the student fared with a question. A reply that was cut off is wrong."""

    right: int
    samples: int

    @property
    def value(self) -> float:
        return self.right / self.samples

    def within(self, band: Band) -> bool:
        return band[0] <= self.value <= band[1]


class Round(Record):
    """One candidate and its verdict. A judge that was not asked leaves its field None."""

    question: str
    thinking: str = ""
    tokens: int = 0
    """Tokens that the generator wrote in this round, thinking included."""
    confidence: float | None = None
    """The verifier's confidence in its verdict."""
    delta: float | None = None
    """Δ(D): the difficulty gained over the previous question, in [-1, 1]. With `student`, the fall in its pass rate."""
    rejection: StopReason | None = None
    detail: str = ""
    """Why it was rejected, in the words of the gate or judge."""
    votes: Votes | None = None
    gold: str | None = None
    """The answer or tests that the judges found for the question, as JSON for `parse_gold`."""
    interface: str = ""
    """What a solver must be shown after the question to meet `gold`."""
    student: PassRate | None = None

    @property
    def is_harder(self) -> bool:
        return (self.delta or 0) > 0


class Chain(Record):
    format: Literal[1, 2] = 2
    """Format 1 had no golds and no band."""
    seed: Seed
    number: int = 0
    """Tells the chains of one seed apart."""
    rounds: list[Round]
    """Accepted rounds only."""
    rejected: Round | None = None
    stop_reason: StopReason
    usage: dict[str, Usage] = {}
    band: Band | None = None
    """What it was steered towards. If it stopped `in_band`, its last question is there, and the others are steps."""
    seed_rate: PassRate | None = None
    retried: list[StopReason] = []
    """The rejections after which a round was tried again."""

    @property
    def id(self) -> str:
        return chain_id(self.seed, self.number)

    @property
    def questions(self) -> list[str]:
        """Q0, the seed, and then each accepted question."""
        return [self.seed.question, *(accepted.question for accepted in self.rounds)]

    @property
    def harder_rounds(self) -> int:
        return sum(accepted.is_harder for accepted in self.rounds)

    @property
    def reached_band(self) -> bool:
        return self.stop_reason == StopReason.IN_BAND and bool(self.rounds)

    @property
    def succeeded(self) -> bool:
        """It reached its band or, if it had none, made its seed harder."""
        return self.reached_band if self.band else self.harder_rounds > 0


def chain_id(seed: Seed, number: int) -> str:
    return f"{seed.id}/{number}" if number else seed.id
