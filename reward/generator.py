"""The generator's reward: judge the round as mining does, apply the formula, and penalise repeats."""

import asyncio
from array import array
from collections import deque
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any, Literal

from cachetools import LRUCache

from codiq_rl import storage
from codiq_rl.config import Reward
from codiq_rl.evolution.round import judge_round
from codiq_rl.judges import Judges
from codiq_rl.judges.custom import UserFile
from codiq_rl.llm import Reply
from codiq_rl.records import Record, Round, StopReason
from reward import repeats
from reward.formula import difficulty_reward
from reward.scoring import Score, Scorer

_ONLY_CHAINS = (StopReason.MAX_ROUNDS, StopReason.IN_BAND, StopReason.BUDGET)
REJECTIONS = [reason for reason in StopReason if reason not in _ONLY_CHAINS]
REPEAT = 0.7
"""A sample repeats another that has this share of what it adds."""
REMEMBERED = 1024
"""Samples kept from earlier steps. In a step of a few prompts, a memorised question seldom meets itself."""
MEMORY_FILE = "repeats.jsonl"


class Remembered(Record):
    format: Literal[1] = 1
    prompt: str
    phrases: list[int]


class GeneratorScorer(Scorer):
    def __init__(self, judges: Judges, weights: Reward) -> None:
        self.judges, self.weights = judges, weights
        self.runs_a_model = any(not (model.role.url or model.role.gpus) for model in judges.models.values())
        self._term = UserFile(weights.custom, "reward.custom", ["term"]) if weights.custom else None
        self._scores: LRUCache[str, asyncio.Task[Score]] = LRUCache(4096)
        self._recent: deque[tuple[str, repeats.Phrases]] = deque(maxlen=REMEMBERED)

    @property
    def settings(self) -> dict[str, Any]:
        weights = self.weights.model_dump() | {"custom": self._term and self._term.digest}
        return {"judges": self.judges.settings, "reward": weights}

    async def score(self, row: dict[str, Any], reply: Reply) -> Score:
        earlier, domain = list(row["extra_info"]["questions"]), row["extra_info"]["domain"]
        key = storage.digest(earlier, domain, reply.text, reply.cut_off)

        async def scored() -> Score:
            judged = await judge_round(reply, earlier, domain, self.judges, row["prompt"])
            return await self._with_term(self._score(judged), judged, earlier)

        if key not in self._scores:  # Identical candidates are judged once, and so can't score differently.
            self._scores[key] = asyncio.create_task(scored())
        try:
            score = await self._scores[key]
        except BaseException:
            self._scores.pop(key, None)
            raise
        return replace(score, follows="\n".join(earlier), shown="\n".join(turn["content"] for turn in row["prompt"]))

    def _score(self, judged: Round) -> Score:
        """With a band, a question that is still too easy for the student earns what a tie does."""
        student = self.judges.student
        too_easy = bool(student and judged.student and judged.student.value > student.band[1])
        gained = 0.0 if too_easy else judged.delta or 0.0
        verdict = judged.rejection or ("harder" if gained else "tie")
        parts = {str(outcome): float(verdict == outcome) for outcome in ("harder", "tie", *REJECTIONS)}
        parts["valid"] = float(verdict in ("harder", "tie", StopReason.EASIER, StopReason.TOO_HARD))
        if judged.delta is not None and judged.confidence is not None:
            parts |= {"confidence": judged.confidence, "delta": judged.delta}
        if judged.student:
            parts["pass_rate"] = judged.student.value
        value = difficulty_reward(
            valid=not judged.rejection, delta=gained, confidence=judged.confidence or 0.0, weights=self.weights
        )
        last_judge = judged.student if student else judged.votes if self.judges.solving else judged.delta
        return Score(value, parts, judged.question, str(verdict), judged=last_judge is not None)

    async def _with_term(self, score: Score, judged: Round, earlier: list[str]) -> Score:
        if self._term is None:
            return score
        if judged.rejection:
            return replace(score, judged=False)
        term = await self._term.number("term", list(earlier), judged.question)
        return replace(score, value=score.value + term, parts=score.parts | {"term": term}, judged=True)

    def compare(self, groups: list[list[Score]], remember: bool = True) -> list[list[Score]]:
        """Penalises each sample by how much of what it adds is found in one other answer, or in its prompt."""
        added = [[repeats.added_phrases(score.text, score.follows) for score in group] for group in groups]
        flat = [score for group in groups for score in group]
        prompts = [storage.digest(score.follows) for score in flat]
        answers = list(zip(prompts, (repeats.added_phrases(score.text, "") for score in flat), strict=True))
        additions = list(zip(prompts, chain.from_iterable(added), strict=True))
        elsewhere = iter(repeats.shares_elsewhere(additions, [*answers, *self._recent]))
        if remember:
            self._recent.extend(answers)

        adjusted = []
        for group, own in zip(groups, added, strict=True):
            prompt = set(repeats.added_phrases(group[0].shown, group[0].follows))
            siblings, scores = list(map(set, own)), []
            for i, (score, phrases) in enumerate(zip(group, own, strict=True)):
                alike = [j for j, other in enumerate(siblings) if j != i and repeats.share(phrases, other) >= REPEAT]
                borrowed = max(next(elsewhere), repeats.share(phrases, prompt))
                value = self._penalised(score, borrowed, in_group=len(alike) / max(len(group) - 1, 1))
                fresh = borrowed < REPEAT and all(j > i for j in alike)
                parts = {"diversity": float(fresh), "repeat_penalty": score.value - value}
                scores.append(replace(score, value=value, parts=score.parts | parts))
            adjusted.append(scores)
        return adjusted

    def _penalised(self, score: Score, borrowed: float, in_group: float) -> float:
        """Short of repeating another prompt's answer, harder stays above a tie, and a tie above a rejection."""
        if borrowed >= REPEAT:
            return min(score.value, self.weights.invalid)
        floor = min(score.value, self.weights.tie if score.verdict == "harder" else self.weights.invalid)
        lost = self.weights.repeat_penalty * max(borrowed, in_group)
        return max(floor, score.value - lost * (score.value - floor))

    async def release_memory(self) -> None:
        for engine in {model.engine for model in self.judges.models.values()}:
            if release := getattr(engine, "release_memory", None):  # Only an engine in this process has any.
                await release()

    def save(self, checkpoint: Path) -> None:
        samples = (Remembered(prompt=prompt, phrases=list(phrases)) for prompt, phrases in self._recent)
        storage.write_records(checkpoint / MEMORY_FILE, samples)

    def load(self, checkpoint: Path) -> None:
        self._recent.clear()
        if (path := checkpoint / MEMORY_FILE).exists():  # The first release's checkpoints have none.
            samples = storage.read_records(path, Remembered)
            self._recent.extend((sample.prompt, array("I", sample.phrases)) for sample in samples)
