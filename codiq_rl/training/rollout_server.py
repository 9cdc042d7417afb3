"""The in-process engine as a rollout server. It runs in a Ray actor of its own, and starts faster without VeRL."""

import random
import warnings
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch

from codiq_rl.config import Role
from codiq_rl.llm.local import LocalEngine
from codiq_rl.llm.local.batcher import Generation
from codiq_rl.llm.tokens import ChatFormat


class RolloutServer:
    def __init__(self, role: Role, seed: str, ignore_eos: bool) -> None:
        self.engine = LocalEngine(role)
        self.end_tokens = set() if ignore_eos else ChatFormat(role.model).end_tokens
        self.seed, self.version = seed, 0
        self.rng = random.Random(seed)

    async def load(self) -> None:
        await self.engine.batcher()

    async def load_weights(self, weights: dict[str, np.ndarray], version: int, last: bool) -> None:
        """Takes a part of the weights, each tensor as bytes, which Ray passes through shared memory."""
        dtype = getattr(torch, self.engine.role.dtype)
        with warnings.catch_warnings(action="ignore"):  # That memory is read-only, and is only read.
            tensors = [(name, torch.from_numpy(raw).view(dtype)) for name, raw in weights.items()]
        await self.engine.load_weights(tensors, last)
        self.version, self.rng = version, random.Random(f"{self.seed}/{version}")

    async def unload_weights(self) -> None:
        await self.engine.unload_weights()

    async def generate(self, prompt_ids: list[int], sampling_params: dict[str, Any], **_: Any) -> SimpleNamespace:
        """Returns the fields of VeRL's `TokenOutput` that are read."""
        sampling = {name: sampling_params[name] for name in ("max_tokens", "temperature", "top_p", "top_k")}
        rng = random.Random(self.rng.random())
        done = await self.engine.run(Generation(prompt_ids, **sampling, end_tokens=self.end_tokens, rng=rng))
        if self.engine.idle:  # The judges come next.
            await self.engine.release_memory()
        fields = {"global_steps": self.version}
        return SimpleNamespace(token_ids=done.tokens, log_probs=done.log_probs, extra_fields=fields)
