"""Continuous batching: each step is one forward pass, which requests join and leave as they come and end."""

import math
import random
from collections import deque
from collections.abc import Collection
from dataclasses import dataclass, field
from itertools import accumulate, islice

import torch
from torch import Tensor

from codiq_rl.llm.local.attention import Decode, Packed, Prefill
from codiq_rl.llm.local.drafts import ORDERS, Drafter, Followers, evened
from codiq_rl.llm.local.network import Network
from codiq_rl.llm.local.prefix_cache import PrefixCache
from codiq_rl.prefixes import common_length

_READ_PER_STEP = 768
"""No more prompts join a step that has this many tokens to read."""
_WORTH_WAITING = 8
"""A prompt waits a step for another to be read, if that spares it this many tokens."""
_RUNNING_SHARE = 0.85
"""Of the memory limit, what running requests may come to need. The prefix cache has what they don't use."""


@dataclass(eq=False)
class Generation:
    prompt: list[int]
    max_tokens: int
    temperature: float = 0.0
    top_p: float = 1.0
    top_k: int = -1
    end_tokens: Collection[int] = ()
    options: list[int] | None = None
    """Tokens whose log-probabilities are wanted in place of the sampled token's."""
    rng: random.Random = field(default_factory=random.Random)
    tokens: list[int] = field(default_factory=list)
    log_probs: list[float] = field(default_factory=list)
    abandoned: bool = False
    followers: Followers = field(default_factory=Followers)

    @property
    def recent(self) -> list[int]:
        """As many of its last tokens as a guess at the next depends on."""
        return (self.prompt[-ORDERS[0] :] + self.tokens[-ORDERS[0] :])[-ORDERS[0] :]

    @property
    def finished(self) -> bool:
        return self.abandoned or len(self.tokens) >= self.max_tokens or self.tokens[-1] in self.end_tokens


@dataclass(eq=False)
class States:
    tokens: list[int]
    layers: list[int]
    found: dict[int, Tensor] = field(default_factory=dict)


def _truncate(logits: Tensor, top_p: float, top_k: int) -> None:
    if top_k > 0:
        logits[logits < logits.topk(min(top_k, len(logits))).values[-1]] = -torch.inf
    if top_p < 1:
        probabilities = logits.softmax(-1)
        # Tokens below this hold less than 1 - top_p between them, so only the few above it need sorting.
        likely = probabilities[probabilities >= (1 - top_p) / len(logits)].sort(descending=True).values
        nucleus = likely[likely.cumsum(-1) - likely < top_p]
        if len(nucleus):  # Otherwise the logits are not finite, which the caller reports.
            logits.masked_fill_(probabilities < nucleus[-1], -torch.inf)


def _sample(logits: Tensor, generations: list[Generation]) -> None:
    """Draws each row's token with that request's own random numbers, so that its neighbours don't change it."""
    logits /= logits.new_tensor([[g.temperature or 1.0] for g in generations])
    for row, g in zip(logits, generations, strict=True):
        _truncate(row, g.top_p, g.top_k)
    probabilities = logits.softmax(-1)
    cumulative = probabilities.cumsum(-1)
    if cumulative[:, -1].isnan().any():
        raise FloatingPointError("The model's logits are not finite.")
    draws = logits.new_tensor([[1 - g.rng.random()] for g in generations]) * cumulative[:, -1:]
    drawn = torch.searchsorted(cumulative, draws)[:, 0].tolist()
    for row, g in enumerate(generations):
        g.tokens.append(drawn[row] if g.temperature else int(logits[row].argmax()))
        if g.options:
            g.log_probs += logits[row].log_softmax(-1)[g.options].tolist()
        else:
            g.log_probs.append(math.log(probabilities[row, g.tokens[-1]]))


class Batcher:
    def __init__(self, network: Network, max_rows: int, cache_bytes: float) -> None:
        self.network, self.max_rows = network, max_rows
        self.capacity = int(cache_bytes / network.bytes_per_token)
        """In tokens, for running requests and the prefix cache together."""
        self.tokens_read = 0
        self.drafter = Drafter()
        self.unread: deque[States] = deque()
        self.reset()

    def reset(self) -> None:
        self.waiting: deque[Generation] = deque()
        self.running: list[Generation] = []
        self.prefixes = PrefixCache(self.capacity)
        self._writing = Decode(self.network.empty_cache(0))

    def _fits(self, generations: list[Generation]) -> bool:
        """Whether these can all run to their ends within the memory limit. One alone is always let through."""
        if len(generations) == 1:
            return True
        shared = common_length(min(g.prompt for g in generations), max(g.prompt for g in generations))
        shared = min(shared, len(self._writing.prefix)) if self.running else shared
        longest = max(len(g.prompt) + g.max_tokens for g in generations) - shared
        needed = shared + len(generations) * longest
        return len(generations) <= self.max_rows and needed <= _RUNNING_SHARE * self.capacity

    def _admit(self) -> dict[Generation, Prefill]:
        admitted: dict[Generation, Prefill] = {}
        openings, postponed, to_read, held = set(), [], 0, 0
        while self.waiting and to_read < _READ_PER_STEP and held <= self.capacity // 4:
            g = self.waiting[0]
            if g.max_tokens > 1 and not self._fits([*self.running, *admitted, g]):
                break
            self.waiting.popleft()
            if g.abandoned:
                continue
            pieces = self.prefixes.find(g.prompt[:-1])  # The last token is always computed, for its logits.
            known = sum(piece.shape[-2] for piece in pieces)
            opening = tuple(g.prompt[: known + _WORTH_WAITING])
            if opening in openings and known + _WORTH_WAITING < min(len(g.prompt), self.prefixes.capacity):
                postponed.append(g)
                continue
            openings.add(opening)
            fresh = self.network.empty_cache(len(g.prompt) - known)
            admitted[g] = Prefill(torch.cat([*pieces, fresh], dim=-2), known)
            to_read, held = to_read + len(admitted[g]), held + len(g.prompt)
        self.waiting.extendleft(reversed(postponed))
        self.tokens_read += to_read
        return admitted

    @torch.inference_mode()
    def step(self) -> list[Generation]:
        """Gives each running and each newly admitted request a token or more, and returns those that ended."""
        admitted = self._admit()
        active = [*self.running, *admitted]
        if not active:
            return []
        drafts = evened([self._draft(g) for g in self.running])
        tokens: list[int] = []
        positions: list[int] = []
        for g, draft in zip(self.running, drafts, strict=True):
            last = len(g.prompt) + len(g.tokens) - 1
            tokens += [g.tokens[-1], *draft]
            positions += range(last, last + len(draft) + 1)
        predictors = list(range(len(tokens)))
        for g, reading in admitted.items():
            tokens += g.prompt[reading.known :]
            positions += range(reading.known, len(g.prompt))
            predictors.append(len(tokens) - 1)
            if g.max_tokens > 1:
                g.followers = self.drafter.followers(g.prompt)
        parts: list[Prefill | Decode] = [*admitted.values()]
        if self.running:
            self._writing.advance([len(draft) + 1 for draft in drafts])
            parts.insert(0, self._writing)
        states = deque(self.network.states(tokens, positions, Packed(parts)), maxlen=1).pop()
        self._write(self.network.logits(states[predictors]), active, drafts + [[] for _ in admitted])

        self.prefixes.limit(max(self.capacity - self._writing.size, int((1 - _RUNNING_SHARE) * self.capacity)))
        for row, g in reversed(list(enumerate(self.running))):
            if g.finished:
                self.prefixes.add(g.prompt + g.tokens[:-1], self._writing.remove(row))
                self.running[row] = self.running[-1]
                self.running.pop()
        for g, reading in admitted.items():
            self.prefixes.add(g.prompt, reading.cache)
        if joining := [g for g in admitted if not g.finished]:
            self._writing.add([(g.prompt, admitted[g].cache) for g in joining])
            self.running += joining
        return [g for g in active if g not in self.running]

    def _draft(self, g: Generation) -> list[int]:
        draft = self.drafter.draft(g.followers, g.recent, len(self.running))
        return draft[: g.max_tokens - len(g.tokens) - 1]

    def _write(self, logits: Tensor, active: list[Generation], drafts: list[list[int]]) -> None:
        """Samples each request's tokens up to the first that its draft did not foresee, and takes back the rest."""
        starts = list(accumulate((len(draft) + 1 for draft in drafts), initial=0))
        rows, offset = list(range(len(active))), 0
        while rows:
            before = [active[row].recent for row in rows]
            _sample(logits[[starts[row] + offset for row in rows]], [active[row] for row in rows])
            going_on = []
            for row, recent in zip(rows, before, strict=True):
                g, unchecked = active[row], drafts[row][offset:]
                self.drafter.learn(g.followers, recent, g.tokens[-1])
                if unchecked and unchecked[0] == g.tokens[-1] and not g.finished:
                    going_on.append(row)
                elif unchecked:
                    self._writing.retract(row, len(unchecked))
            rows, offset = going_on, offset + 1

    def states(self, wanted: States) -> list[Tensor]:
        """Reads `wanted`, which is or was `unread`, along with as many other texts as fit the same forward pass."""
        while wanted in self.unread:
            self._read_states()
        return [wanted.found[layer] for layer in wanted.layers]

    @torch.inference_mode()
    def _read_states(self) -> None:
        texts: list[States] = []
        while self.unread and sum(len(text.tokens) for text in texts) < _READ_PER_STEP:
            texts.append(self.unread.popleft())
        sizes = [len(text.tokens) for text in texts]
        computed = self.network.states(
            [token for text in texts for token in text.tokens],
            [position for size in sizes for position in range(size)],
            Packed([Prefill(self.network.empty_cache(size), known=0) for size in sizes]),
        )
        for layer, x in enumerate(islice(computed, max(max(text.layers) for text in texts)), 1):
            for text, part in zip(texts, x.split(sizes), strict=True):
                if layer in text.layers:
                    text.found[layer] = part.float().cpu()
