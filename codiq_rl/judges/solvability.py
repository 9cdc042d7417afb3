"""The verifier: is a question complete, consistent and answerable? It sees the question alone, as a solver would."""

from pydantic import BaseModel, Field

from codiq_rl.judges import asking, prompts
from codiq_rl.llm import Model
from codiq_rl.records import Record


class Solvability(Record):
    solvable: bool
    confidence: float
    """In the verdict, whichever that is."""
    probability: float
    """That the question is solvable."""
    reason: str


class Verdict(BaseModel):
    reason: str = ""
    solvable: bool
    confidence: float = Field(ge=0, le=1)


def by_probability(yes: float, threshold: float) -> Solvability:
    solvable = yes >= threshold
    reason = f"The verifier gives it a probability of {yes:.2f} of being solvable."
    return Solvability(solvable=solvable, confidence=yes if solvable else 1 - yes, probability=yes, reason=reason)


async def by_token(verifier: Model, question: str, threshold: float) -> Solvability:
    messages = prompts.conversation({"A": question}, prompts.SOLVABLE)
    yes, _ = await asking.shares(verifier, messages, prompts.SOLVABLE_PREFILL, prompts.SOLVABLE_OPTIONS)
    return by_probability(yes, threshold)


async def in_writing(verifier: Model, question: str, threshold: float) -> Solvability:
    messages = prompts.conversation({"A": question}, prompts.SOLVABLE_WRITTEN)
    verdict = await asking.written(verifier, messages, Verdict)
    sure = max(0.5, verdict.confidence)  # An unsure "no" is not a "yes".
    probability = sure if verdict.solvable else 1 - sure
    return Solvability(
        solvable=verdict.solvable and probability >= threshold,
        confidence=verdict.confidence,
        probability=probability,
        reason=verdict.reason,
    )
