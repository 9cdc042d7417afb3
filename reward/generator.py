"""The generator's reward: judge the round as mining does, apply the formula, and penalise repeated questions."""

import asyncio
import re
from collections import Counter, deque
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
HABIT, FEWEST_HABITUAL = 0.1, 3
"""A phrase is a habit if this share of the replies to other prompts, and this many, bring it in."""
REMEMBERED = 1024
"""Samples kept from earlier steps. In a step of a few prompts, a memorised question seldom meets itself."""


def _words(text: str) -> list[str]:
    return re.findall(r"\w+", text.lower())


def _addition(score: Score) -> list[str]:
    """The words that a question adds to the one before it, or none if it is a rewrite or adds too few to tell."""
    old, new = _words(score.follows), _words(score.text)
    added = [new[edit.dest_pos] for edit in Indel.editops(old, new) if edit.tag == "insert"]
    return added if 2 * (len(new) - len(added)) >= len(old) and len(added) >= SHORTEST_STOCK else []


def _matches(texts: list[list[str]], others: list[list[str]], share: float) -> np.ndarray:
    return process.cdist(texts, others, scorer=Indel.normalized_similarity, score_cutoff=share, workers=-1) > 0


def _alike(texts: list[list[str]], share: float) -> np.ndarray:
    alike = _matches(texts, texts, share)
    np.fill_diagonal(alike, False)
    return alike


def _new_phrases(score: Score) -> set[tuple[str, ...]]:
    """The runs of three words that a short edit brings in. Short words, as in "what is the", recur for good reasons,
    and so does the boilerplate of a long question."""
    old, new = (set(zip(w, w[1:], w[2:], strict=False)) for w in map(_words, (score.follows, score.text)))
    added = new - old
    return {phrase for phrase in added if len("".join(phrase)) >= 18} if len(added) <= 40 else set()


def _habits(groups: list[list[Score]]) -> list[bool]:
    phrases = [list(map(_new_phrases, group)) for group in groups]
    counts = [Counter(phrase for found in group for phrase in found) for group in phrases]
    everywhere, replies = Counter(phrase for own in counts for phrase in own.elements()), sum(map(len, groups))
    return [
        any(
            everywhere[phrase] - own[phrase] >= max(FEWEST_HABITUAL, HABIT * (replies - len(group))) for phrase in found
        )
        for group, own in zip(phrases, counts, strict=True)
        for found in group
    ]


class GeneratorScorer(Scorer):
    def __init__(self, judges: Judges, weights: Reward) -> None:
        self.judges, self.weights = judges, weights
        self.runs_a_model = any(not (model.role.url or model.role.gpus) for model in judges.models.values())
        self._verdicts: LRUCache[str, asyncio.Task[Round]] = LRUCache(4096)
        self._recent: deque[tuple[str, list[str]]] = deque(maxlen=REMEMBERED)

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

    def _given_before(self, scores: list[Score], texts: list[list[str]]) -> list[bool]:
        """Which questions were given for another prompt in a recent step. It then remembers these."""
        recent = list(self._recent)
        matches = _matches(texts, [words for _, words in recent], SAME)
        self._recent.extend((score.follows, words) for score, words in zip(scores, texts, strict=True))
        return [
            any(recent[j][0] != score.follows for j in np.flatnonzero(row))
            for score, row in zip(scores, matches, strict=True)
        ]

    def compare(self, groups: list[list[Score]]) -> list[list[Score]]:
        """A question that repeats within its group loses part of its reward. One that is also given for another
        prompt, adds the same clause as one, or adds a phrase that many do, loses all of it: otherwise one memorised
        hard question or requirement would be the best reply to everything."""
        scores = [score for group in groups for score in group]
        if not scores:
            return groups
        texts = [score.text.lower().split() for score in scores]
        same, given = _alike(texts, SAME), self._given_before(scores, texts)
        additions, habits = list(map(_addition, scores)), _habits(groups)
        stock = same | (_alike(additions, STOCK) & np.array(list(map(bool, additions))))
        owner = np.repeat(np.arange(len(groups)), [len(group) for group in groups])
        adjusted: list[list[Score]] = [[] for _ in groups]
        for i, score in enumerate(scores):
            own = owner == owner[i]
            elsewhere = given[i] or habits[i] or bool(stock[i, ~own].any())
            lost = 1.0 if elsewhere else self.weights.repeat_penalty * same[i, own].sum() / max(own.sum() - 1, 1)
            value = float(score.value - lost * (score.value - self.weights.invalid))
            parts = {"diversity": float(not same[i, :i].any()), "repeat_penalty": score.value - value}
            adjusted[owner[i]].append(replace(score, value=value, parts=score.parts | parts))
        return adjusted
