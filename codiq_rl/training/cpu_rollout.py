"""VeRL's two ends of a rollout, for the in-process engine: one server for each training rank, on that rank's node."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import ray
import torch
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy
from verl.workers.rollout.base import BaseRollout
from verl.workers.rollout.replica import RolloutReplica

from codiq_rl.config import Role
from codiq_rl.llm.hardware import release_memory
from codiq_rl.training.rollout_server import RolloutServer

_BYTES_AT_ONCE = 64e6


class WeightSender(BaseRollout):
    """In a training worker: starts its server, and sends it the weights after each step."""

    server_class: type = RolloutServer

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        config, path = self.config, self.model_config.local_path
        role = Role(
            model=path, device="cpu", dtype=config.dtype, quantize="none", concurrency=config.max_num_seqs, cache_gb=0.8
        )
        here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
        actor = ray.remote(self.server_class).options(num_cpus=0, scheduling_strategy=here)
        self.server = actor.remote(role, f"{config.seed}/{torch.distributed.get_rank()}", config.ignore_eos)
        self.server.load.remote()

    async def update_weights(self, weights: Iterable[tuple[str, torch.Tensor]], global_steps: int, **_: Any) -> None:
        if self.model_config.enable_gradient_checkpointing:  # Memory is short, and the server is about to need it.
            release_memory()
        dtype, part = getattr(torch, self.config.dtype), dict[str, np.ndarray]()
        for name, tensor in weights:
            if sum(raw.nbytes for raw in part.values()) >= _BYTES_AT_ONCE:
                await self.server.load_weights.remote(part, global_steps, last=False)
                part = {}
            part[name] = tensor.detach().to(dtype).view(torch.uint8).numpy()
        await self.server.load_weights.remote(part, global_steps, last=True)

    async def resume(self, tags: list[str]) -> None:
        """New weights are all that the server needs to go on."""

    async def release(self) -> None:
        """The driver has it free its memory earlier, before the judges need that."""


def _server_of(worker: Any) -> ray.actor.ActorHandle:
    return next(iter(worker.worker_dict.values())).rollout.server


class Replica(RolloutReplica):
    """In the driver. `self.servers` stays empty, so that VeRL's calls to sleep and wake go nowhere."""

    async def launch_servers(self) -> None:
        self._server_address = f"in_process_{self.replica_rank}"
        self._server_handle = await self.workers[0].__ray_call__.remote(_server_of)

    async def unload_weights(self) -> None:
        await self._server_handle.unload_weights.remote()
