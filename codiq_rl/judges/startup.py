"""Tries one-token verdicts on questions whose verdicts are plain, before any result rests on them.

A server may give no probabilities or ignore the prefill, and a model may open with "**" or "Problem". What is left
for the options is then noise, which would read as ties or rejections.
"""

from collections.abc import Awaitable
from dataclasses import replace

from codiq_rl.errors import NoVerdict, Unavailable
from codiq_rl.judges.difficulty.listwise import ListwiseRanker
from codiq_rl.judges.difficulty.pairs import PairRanker
from codiq_rl.judges.ranking import DifficultyJudge
from codiq_rl.judges.solvability import ValidityJudge
from codiq_rl.judges.validity.token import TokenVerifier
from codiq_rl.judges.validity.written import WrittenVerifier
from codiq_rl.llm import NoProbabilities

EASY = "Is 7 odd?"
HARD = "How many odd numbers below 10,000 are divisible by 7 but by neither 3 nor 5, and have no repeated digit?"
CLEAR_MASS = 0.5
"""On questions this plain, a model that follows the protocol puts most of its probability on the options."""


async def must_write(verifier: TokenVerifier) -> bool:
    """Whether the verifier's model should give written verdicts instead."""

    async def accepts(judge: ValidityJudge) -> bool:
        return (await judge.solvability(EASY)).solvable

    right = await _outcome(accepts(replace(verifier, threshold=0.5, least_mass=CLEAR_MASS)))
    return right is None or (not right and bool(await _outcome(accepts(WrittenVerifier(verifier.model, 0.5)))))


async def must_list(ranker: PairRanker) -> bool:
    """Whether the ranker's model should sort lists instead."""

    async def orders(judge: DifficultyJudge) -> bool:
        return await judge.delta([EASY], HARD) > 0

    right = await _outcome(orders(replace(ranker, margin=0.1, decisive=1, least_mass=CLEAR_MASS)))
    return right is None or (not right and bool(await _outcome(orders(ListwiseRanker(ranker.model)))))


async def _outcome(trial: Awaitable[bool]) -> bool | None:
    """None if the model can't answer in this way."""
    try:
        return await trial
    except Unavailable:
        raise
    except NoProbabilities, NoVerdict:
        return None
