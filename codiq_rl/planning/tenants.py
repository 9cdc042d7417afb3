"""What takes room on a GPU: a model that is served, or one in training. Each knows its memory and its keys."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from omegaconf import OmegaConf

from codiq_rl.config import Config
from codiq_rl.errors import CodiqError
from codiq_rl.llm import weights
from codiq_rl.llm.sizes import GB, WORKSPACE, Size, size_of
from codiq_rl.planning import workload
from codiq_rl.storage import flatten
from codiq_rl.training.sft import sft_config
from codiq_rl.training.verl_config import grpo_config

ROLLOUT_SHARE = 0.7
"""Of a GPU, at most, for training's vLLM."""
HOST_MEMORY_A_RANK = 4 * GB
_ROLLOUT = "actor_rollout_ref.rollout"


class Spot(NamedTuple):
    gpus: range | list[int]
    tensor_parallel: int


def _path(name: str) -> str:
    return "judges.value" if name == "value" else name


class Tenant:
    name: str
    model: str
    cost: float
    """Of its tokens for one candidate or sample."""
    gpus: Sequence[int] = ()
    """These three are set only where the user has chosen them."""
    tensor_parallel: int | None = None
    share: float | None = None

    @cached_property
    def size(self) -> Size:
        if not size_of(self.model):
            weights.folder(self.model, weights=False)
        if size := size_of(self.model):
            return size
        raise CodiqError(f"The memory of {self.model} can't be worked out from its config. Serve it, and give its url.")

    @property
    def work(self) -> float:
        return self.size.parameters * self.cost

    def release(self) -> None:
        """Forgets what the user has chosen."""
        self.gpus, self.tensor_parallel, self.share = (), None, None

    def spots(self, offered: range) -> Iterator[Spot]:
        gpus = self.gpus or offered
        for width in [self.tensor_parallel] if self.tensor_parallel else (1, 2, 4, 8):
            idle = len(gpus) % width
            if width <= len(gpus) and not self.size.num_attention_heads % width and not (idle and self.gpus):
                yield Spot(list(gpus[idle:]), width)

    def needs(self, spot: Spot) -> dict[str, float]:
        """The least bytes on each of its GPUs, by what they are for."""
        raise NotImplementedError

    def settings(self, spot: Spot, room: float, memory: float) -> dict[str, Any]:
        """The keys that put it there, given `room` bytes of each GPU's `memory`."""
        raise NotImplementedError


class Served(Tenant):
    """The roles that share one vLLM server."""

    def __init__(self, config: Config, names: list[str]) -> None:
        roles = [config.role(name) for name in names]
        role = next((role for role in roles if role.gpus), roles[0])
        self.names, self.name, self.model = names, ", ".join(names), role.model
        self.cost = sum(workload.candidate(config, name).cost for name in names)
        self.context = max(role.context or self.size.max_position_embeddings for role in roles)
        self.gpus = role.gpus
        self.tensor_parallel = role.tensor_parallel if "tensor_parallel" in role.model_fields_set else None
        self.share = role.gpu_memory if "gpu_memory" in role.model_fields_set else None

    def needs(self, spot: Spot) -> dict[str, float]:
        return {
            "weights": 2 * self.size.parameters / spot.tensor_parallel,
            f"a context of {self.context:,}": self.size.cache(self.context) / spot.tensor_parallel,
            "workspace": WORKSPACE,
        }

    def settings(self, spot: Spot, room: float, memory: float) -> dict[str, Any]:
        keys = {"gpus": spot.gpus, "tensor_parallel": spot.tensor_parallel, "gpu_memory": round(room / memory, 2)}
        return {f"{name}.{key}": value for name in self.names for key, value in keys.items()}


class InProcess(Served):
    """The value network's backbone, or a role whose device is a GPU."""

    def __init__(self, config: Config, names: list[str]) -> None:
        super().__init__(config, names)
        role = config.role(names[0])
        self.cache, self.share = role.cache_gb * 1e9, None
        self.gpus = [int(role.device.partition(":")[2] or 0)] if role.device.startswith("cuda") else []

    def spots(self, offered: range) -> Iterator[Spot]:
        yield Spot(list(self.gpus or offered[-1:]), 1)

    def needs(self, spot: Spot) -> dict[str, float]:
        return {"weights": 2 * self.size.parameters, "cache": self.cache, "workspace": WORKSPACE}

    def settings(self, spot: Spot, room: float, memory: float) -> dict[str, Any]:
        return {f"{_path(name)}.device": f"cuda:{spot.gpus[0]}" for name in self.names}


class Training(Tenant):
    """FSDP ranks on a node's first GPUs. In GRPO they take turns there with vLLM."""

    name = "training"

    def __init__(self, config: Config) -> None:
        role, self.sft = config.role("generator" if config.task == "generator" else "student"), config.sft
        self.model, self._given = role.model, flatten(config.verl)
        if self.sft:
            self.verl = sft_config(config, role, config.run_dir, config.run_dir)
            self.keys = {"model": "model", "engine": "engine", "tokens": "data.max_token_len_per_gpu"}
            self.longest, self.group_size, self.reference = self.verl.data.max_length, 1, False
            self.samples = self.verl.data.train_batch_size
            self.network, self.engine = self.verl.model, self.verl.engine
        else:
            self.verl = grpo_config(config, role)
            actor, rollout = self.verl.actor_rollout_ref.actor, self.verl.actor_rollout_ref.rollout
            self.keys = {
                "model": "actor_rollout_ref.model",
                "engine": "actor_rollout_ref.actor.fsdp_config",
                "tokens": "actor_rollout_ref.actor.ppo_max_token_len_per_gpu",
            }
            self.longest, self.group_size = rollout.prompt_length + rollout.response_length, rollout.n
            self.samples = actor.ppo_mini_batch_size * rollout.n
            self.network, self.engine = self.verl.actor_rollout_ref.model, actor.fsdp_config
            self.reference = actor.use_kl_loss and not self.network.lora_rank
        if config.made_for and self.longest > (context := self.size.max_position_embeddings):
            raise CodiqError(f"A sample may have {self.longest:,} tokens, and {self.model} takes {context:,}.")
        self.cost = workload.sample(config, self.group_size).cost
        self.gpus = range(self._given.get("trainer.n_gpus_per_node", 0))
        self.tensor_parallel = 1 if self.sft else self._given.get(f"{_ROLLOUT}.tensor_model_parallel_size")

    @property
    def tokens(self) -> int:
        """In a micro-batch."""
        return OmegaConf.select(self.verl, self.keys["tokens"])

    def release(self) -> None:
        super().release()
        self._given.pop(self.keys["tokens"], None)

    def spots(self, offered: range) -> Iterator[Spot]:
        gpus = self.gpus or offered
        if not self.samples % (len(gpus) * self.verl.trainer.nnodes):
            yield from (spot for spot in super().spots(offered) if len(spot.gpus) == len(gpus))

    def state(self, copies: int = 4) -> float:
        """Bytes of the float32 weights and, without LoRA, of further copies: Adam's two moments and the gradients."""
        return 4 * self.size.parameters * (1 if self.network.lora_rank else copies)

    def _on_each_gpu(self, ranks: int, copies: int = 4) -> float:
        return 0 if self.engine.offload_policy else self.state(copies) / (ranks * self.verl.trainer.nnodes)

    def update(self, ranks: int, tokens: int) -> dict[str, float]:
        size = self.size
        layer = 2 * (20 * size.hidden_size + 5 * size.intermediate_size)  # What its backward pass needs, for a token.
        kept = 2 * size.hidden_size if self.network.enable_gradient_checkpointing else layer
        logits = 0 if self.network.use_fused_kernels else 6 * size.vocab_size
        return {
            "weights, gradients and optimiser": self._on_each_gpu(ranks),
            f"activations of {tokens:,} tokens": tokens * (size.num_hidden_layers * kept + layer + logits),
            "gathered weights and workspace": 8 * size.embeddings + WORKSPACE,
        }

    def needs(self, spot: Spot) -> dict[str, float]:
        update = self.update(len(spot.gpus), self.tokens if self.keys["tokens"] in self._given else self.longest)
        rollouts = {
            "rollouts": 0 if self.sft else self.size.to_serve(self.longest, spot.tensor_parallel),
            "weights to send them": self._on_each_gpu(len(spot.gpus), copies=1) + WORKSPACE,
        }
        return max(update, rollouts, key=lambda parts: sum(parts.values()))

    def settings(self, spot: Spot, room: float, memory: float) -> dict[str, Any]:
        ranks = len(spot.gpus)
        roomy = sum(self.update(ranks, 2 * self.longest).values()) < 0.8 * room  # These are estimates.
        keys = {"trainer.n_gpus_per_node": ranks, self.keys["tokens"]: self.longest * (2 if roomy else 1)}
        if not self.sft:
            between_updates = self._on_each_gpu(ranks, copies=3)
            offload = self._given.get(f"{self.keys['engine']}.optimizer_offload", between_updates > room / 5)
            resident = self._on_each_gpu(ranks, copies=1) if offload else between_updates
            keys |= {
                f"{self.keys['engine']}.param_offload": offload,
                f"{self.keys['engine']}.optimizer_offload": offload,
                f"{_ROLLOUT}.tensor_model_parallel_size": spot.tensor_parallel,
                f"{_ROLLOUT}.gpu_memory_utilization": round(
                    min(ROLLOUT_SHARE, (room - resident - WORKSPACE) / memory), 2
                ),
            }
        return {f"verl.{key}": value for key, value in keys.items() if key not in self._given}

    def host_memory(self) -> float:
        """Bytes on the first node, once placed. It loads float32 weights, for each rank if the head is tied."""
        ranks, parameters = self.verl.trainer.n_gpus_per_node, self.size.parameters
        offloaded = self.state(4 if self.engine.offload_policy else 3 * self.engine.optimizer_offload)
        held = (offloaded + 2 * parameters * self.reference) / self.verl.trainer.nnodes
        loading = 4 * parameters * (ranks if self.size.tie_word_embeddings else 1)
        return max(held, loading) + ranks * HOST_MEMORY_A_RANK
