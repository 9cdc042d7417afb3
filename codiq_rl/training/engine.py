"""VeRL's FSDP engine, with two repairs, and with shared prefixes on batches that the trainer marks `shared_prefix`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any
from unittest.mock import patch

import torch
import torch.distributed as dist
from tensordict import TensorDict
from torch import Tensor, nn
from torch.distributed.fsdp import CPUOffloadPolicy
from torch.distributed.tensor import DTensor
from verl.utils import tensordict_utils as tu
from verl.utils.device import get_device_id
from verl.workers.engine import FSDPEngineWithLMHead
from verl.workers.engine.fsdp import transformer_impl
from verl.workers.engine.utils import detach_tree, postprocess_batch_func

from codiq_rl.training.checkpoints import merge_lora
from codiq_rl.training.shared_prefix import plan_micro_batches, response_log_probs, tree_attention


class SharedPrefixEngine(FSDPEngineWithLMHead):
    def _build_fsdp_module(self, module: Any) -> nn.Module:
        """Keeps an untied head in FSDP's root. The fused head runs in pieces, and ranks differ in how many."""
        tied = module.config.tie_word_embeddings
        with patch.object(module.config, "tie_word_embeddings", tied or self.model_config.use_fused_kernels):
            return super()._build_fsdp_module(module)

    @contextmanager
    def disable_adapter(self) -> Iterator[None]:
        """Keeps the adapters trainable. FSDP notes at its first pass which weights are, and that may be this one."""
        adapters = [parameter for parameter in self.module.parameters() if parameter.requires_grad]
        with super().disable_adapter():
            for parameter in adapters:
                parameter.requires_grad_(True)
            yield

    def forward_backward_batch(
        self, data: TensorDict, loss_function: Callable | None, forward_only: bool = False
    ) -> Any:
        if not tu.get(data, "shared_prefix", False):
            return super().forward_backward_batch(data, loss_function, forward_only)
        # The loss is normalised by the whole batch's tokens, before any row is left out.
        tokens = data["loss_mask"].sum().to(get_device_id())
        dist.all_reduce(tokens, group=self.get_data_parallel_group())
        tu.assign_non_tensor(data, batch_num_tokens=tokens.item(), dp_size=self.get_data_parallel_size())

        sequences = [row.tolist() for row in data["input_ids"].unbind()]
        plan, outputs = self._plan(data, sequences, forward_only), []
        with tree_attention(self.module), torch.set_grad_enabled(not forward_only):
            for rows in plan:
                last = forward_only or rows is plan[-1]
                with self._gradient_sync_context(is_last_micro_batch=last):
                    micro_batch = tu.index_select_tensor_dict(data, rows).to(get_device_id())
                    loss, output = self._forward(micro_batch, [sequences[row] for row in rows], loss_function)
                    if not forward_only:
                        loss.backward()
                        del output["model_output"]
                outputs.append(output)
        tu.assign_non_tensor(data, use_dynamic_bsz=True)  # Has VeRL put the rows back in order.
        return postprocess_batch_func(outputs, plan, data)

    def _plan(self, data: TensorDict, sequences: list[list[int]], forward_only: bool) -> list[list[int]]:
        """Micro-batches of the rows that matter. Ranks step together, so each must have the same number."""
        rows = list(range(len(data)))
        if not forward_only:
            weights = data["advantages" if tu.get(data, "skip_zero_advantage", False) else "loss_mask"]
            rows = [row for row, weight in enumerate(weights.unbind()) if weight.any()] or [0]
        batches = plan_micro_batches([sequences[row] for row in rows], data["max_token_len_per_gpu"])
        plan = [[rows[index] for index in batch] for batch in batches]
        count = torch.tensor(len(plan), device=get_device_id())
        dist.all_reduce(count, dist.ReduceOp.MAX, group=self.get_data_parallel_group())
        idle = sorted(set(range(len(data))) - set(rows))
        while len(plan) < count:
            plan.sort(key=len)
            largest = plan.pop()
            half = len(largest) // 2
            plan += [largest[:half], largest[half:]] if half else [largest, [idle.pop()]]
        return plan

    def _forward(
        self, batch: TensorDict, sequences: list[list[int]], loss_function: Callable | None
    ) -> tuple[Tensor, dict[str, Any]]:
        offsets = batch["input_ids"].offsets()
        lengths, with_entropy = batch["responses"].offsets().diff().tolist(), tu.get(batch, "calculate_entropy", False)
        fused = self.model_config.use_fused_kernels
        mixed = self._autocast_dtype != torch.float32
        with torch.autocast(offsets.device.type, self._autocast_dtype) if mixed else nullcontext():
            log_probs, entropy = response_log_probs(
                self.module, sequences, lengths, offsets.device, batch["temperature"], with_entropy, fused
            )

        # VeRL's losses expect a value at every position of every sequence, and read those of the responses.
        places = torch.cat(
            [torch.arange(end - n - 1, end - 1) for end, n in zip(offsets[1:].tolist(), lengths, strict=True)]
        )
        results = {"log_probs": log_probs} | ({"entropy": entropy} if with_entropy else {})
        for name, values in results.items():
            spread = values.new_zeros(int(offsets[-1])).index_copy(0, places.to(values.device), values)
            results[name] = torch.nested.nested_tensor_from_jagged(spread, offsets)
        loss, metrics = log_probs.new_ones(()), {}
        if loss_function:
            loss, metrics = loss_function(model_output=results, data=batch, dp_group=self.get_data_parallel_group())
        return loss, {"model_output": detach_tree(results), "loss": loss.item(), "metrics": metrics}


class CpuEngine(SharedPrefixEngine):
    def get_per_tensor_param(self, **options: Any) -> tuple[Iterator[tuple[str, Tensor]], None]:
        """The weights for rollouts. VeRL's own merging of LoRA, which vLLM gets, first copies the whole model."""
        if self.model_config.lora.get("merge"):
            return super().get_per_tensor_param(**options)
        return merge_lora(self.module.state_dict(), self.model_config.lora_alpha, DTensor.full_tensor), None

    def _build_fsdp_module(self, module: Any) -> nn.Module:
        """VeRL offloads the reference model to pinned memory, which takes an accelerator."""
        with patch.object(transformer_impl, "CPUOffloadPolicy", lambda **_: CPUOffloadPolicy(pin_memory=False)):
            return super()._build_fsdp_module(module)
