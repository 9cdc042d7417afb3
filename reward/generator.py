"""The generator's reward: judge the round as mining does, apply the formula, and penalise repeated questions."""

import asyncio
import re
from dataclasses import replace
from typing import Any

import numpy as np
from cachetools import LRUCache
from rapidfuzz import process
from rapidfuzz.distance import Indel

from codiq_rl.config import Reward
from codiq_rl.evolution.round import judge_round
from codiq_rl.judges import Judges
from codiq_rl.llm import Reply
from codiq_rl.records import Round, StopReason
from codiq_rl.storage import digest
from reward.formula import difficulty_reward
from reward.scoring import Score, Scorer

REJECTIONS = (StopReason.CUT_OFF, StopReason.MALFORMED, StopReason.COPY, StopReason.UNSOLVABLE, StopReason.EASIER)
SAME = 0.9
"""Two questions count as one if this share of their words match, in order."""
STOCK, SHORTEST_STOCK = 0.7, 4
"""The same share for what two questions add to the ones before them, and the fewest words that count as a clause."""


def _addition(score: Score) -> list[str]:
    """The words that a question adds to the one before it, or none if it is a rewrite or adds too few to tell."""
    old, new = (re.findall(r"\w+", text.lower()) for text in (score.follows, score.text))
    added = [new[edit.dest_pos] for edit in Indel.editops(old, new) if edit.tag == "insert"]
    return added if 2 * (len(new) - len(added)) >= len(old) and len(added) >= SHORTEST_STOCK else []


def _alike(texts: list[list[str]], share: float) -> np.ndarray:
    alike = process.cdist(texts, texts, scorer=Indel.normalized_similarity, score_cutoff=share, workers=-1) > 0
    np.fill_diagonal(alike, False)
    return alike


class GeneratorScorer(Scorer):
    def __init__(self, judges: Judges, weights: Reward) -> None:
        self.judges, self.weights = judges, weights
        self.runs_a_model = any(not (model.role.url or model.role.gpus) for model in judges.models.values())
        self._verdicts: LRUCache[str, asyncio.Task[Round]] = LRUCache(4096)

    @property
    def settings(self) -> dict[str, Any]:
        return {"judges": self.judges.settings, "reward": self.weights.model_dump()}

    async def score(self, row: dict[str, Any], reply: Reply) -> Score:
        earlier, domain = list(row["extra_info"]["questions"]), row["extra_info"]["domain"]
        key = digest(earlier, domain, reply.text, reply.cut_off)
        if key not in self._verdicts:  # Identical candidates are judged once, and so can't score differently.
            self._verdicts[key] = asyncio.create_task(judge_round(reply, earlier, domain, self.judges, row["prompt"]))
        try:
            return replace(self._score(await self._verdicts[key]), follows=earlier[-1])
        except BaseException:
            self._verdicts.pop(key, None)
            raise

    def _score(self, judged: Round) -> Score:
        delta = judged.delta
        verdict = judged.rejection or ("harder" if delta else "tie")
        parts = {str(outcome): float(verdict == outcome) for outcome in ("harder", "tie", *REJECTIONS)}
        parts["valid"] = float(delta is not None)
        if delta is None or judged.confidence is None:
            value = difficulty_reward(valid=False, weights=self.weights)
        else:
            value = difficulty_reward(valid=True, delta=delta, confidence=judged.confidence, weights=self.weights)
            parts |= {"confidence": judged.confidence, "delta": delta}
        return Score(value, parts, judged.question, str(verdict), judged=judged.confidence is not None)

    def compare(self, groups: list[list[Score]]) -> list[list[Score]]:
        """A question that repeats within its group loses part of its reward. One that is also given for another
        prompt, or adds the same clause as one, loses all of it: otherwise one memorised hard question or requirement
        would be the best reply to everything."""
        scores = [score for group in groups for score in group]
        if not scores:
            return groups
        same = _alike([score.text.lower().split() for score in scores], SAME)
        additions = list(map(_addition, scores))
        stock = same | (_alike(additions, STOCK) & np.array(list(map(bool, additions))))
        owner = np.repeat(np.arange(len(groups)), [len(group) for group in groups])
        adjusted: list[list[Score]] = [[] for _ in groups]
        for i, score in enumerate(scores):
            own = owner == owner[i]
            elsewhere = bool(stock[i, ~own].any())
            lost = 1.0 if elsewhere else self.weights.repeat_penalty * same[i, own].sum() / max(own.sum() - 1, 1)
            value = float(score.value - lost * (score.value - self.weights.invalid))
            parts = {"diversity": float(not same[i, :i].any()), "repeat_penalty": score.value - value}
            adjusted[owner[i]].append(replace(score, value=value, parts=score.parts | parts))
        return adjusted
