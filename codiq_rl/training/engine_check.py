"""Before a run shares prefixes, every rank compares that with VeRL's stock engine, on the run's own model."""

import random
import re
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from tensordict import TensorDict
from torch import Tensor
from verl.utils import tensordict_utils as tu
from verl.utils.device import get_device_id
from verl.workers.utils.padding import response_from_nested

from codiq_rl.training.engine import SharedPrefixEngine
from codiq_rl.training.shared_prefix import Tree
from codiq_rl.training.shared_prefix.attention import attend

TOLERANCES = {torch.float32: (1e-3, 1e-2), torch.bfloat16: (0.1, 0.2)}
"""For the mean difference of log-probabilities, and for the relative difference of each kind of weight's gradient."""
GRADIENT_SAMPLE = 4096
"""Entries compared for each weight. A second copy of all gradients might not fit."""

Pairs = list[tuple[list[int], list[int]]]


def mismatch(engine: SharedPrefixEngine) -> str | None:
    """Why prefixes can't be shared here, or None. All ranks must call it, and all get the same answer."""
    pairs = _examples(engine.model_config.tokenizer)
    # The kernel goes first and alone: a rank that fails in the middle of the model would leave the others waiting.
    return _on_any_rank(lambda: _kernel(engine, pairs)) or _on_any_rank(lambda: _model(engine, pairs))


def _on_any_rank(check: Callable[[], str | None]) -> str | None:
    try:
        found = check()
    except Exception as error:  # Whatever it is, the stock engine may still work.
        found = f"it failed with {error!r:.300}"
    everywhere: list[str | None] = [None] * dist.get_world_size()
    dist.all_gather_object(everywhere, found)
    return next((f"on rank {rank}, {reason}" for rank, reason in enumerate(everywhere) if reason), None)


def _examples(tokenizer: Any) -> Pairs:
    """Two groups of two. Replies repeat their prompt and each other, so seeing too little or too much would show."""
    rng = random.Random(0)
    facts = [f" Box {name} holds {rng.randrange(100, 1000)} marbles." for name in "ABCDEFGHI"]

    def encode(*numbers: int) -> list[int]:
        return tokenizer.encode("".join(facts[number] for number in numbers), add_special_tokens=False)

    library = encode(0, 1, 2)
    first, second = library + encode(3, 4), library + encode(5, 6)
    pairs = [(first, encode(7, 0)), (first, encode(3, 7)), (second, encode(8, 1)), (second, encode(4, 8))]
    return sorted(pairs)  # As a shared micro-batch has them.


def _relative_difference(actual: Tensor, expected: Tensor) -> Tensor:
    return (actual.float() - expected.float()).norm() / expected.float().norm().clamp(min=1e-12)


def _kernel(engine: SharedPrefixEngine, pairs: Pairs) -> str | None:
    config, dtype, device = engine.module.config, engine._autocast_dtype, get_device_id()
    tree = Tree([prompt + response for prompt, response in pairs])
    length, generator = len(tree.tokens), torch.Generator().manual_seed(0)
    visible = torch.zeros(length, length, dtype=torch.bool, device=device)
    for start, end, subtree_end in tree.nodes:
        visible[start:subtree_end, start:end] = True

    def noise(heads: int) -> Tensor:
        values = torch.randn(1, length, heads, config.head_dim, generator=generator)
        return values.to(device, dtype).transpose(1, 2).requires_grad_()

    query, upstream = noise(config.num_attention_heads), noise(config.num_attention_heads)
    inputs = (query, noise(config.num_key_value_heads), noise(config.num_key_value_heads))
    actual = attend(tree.nodes, *inputs, config.head_dim**-0.5)
    expected = torch.nn.functional.scaled_dot_product_attention(*inputs, visible.tril(), enable_gqa=True)
    ours, theirs = ([result, *torch.autograd.grad(result, inputs, upstream)] for result in (actual, expected))
    error = torch.stack(list(map(_relative_difference, ours, theirs, strict=True))).max()
    return None if error <= 4 * torch.finfo(dtype).eps + 1e-4 else f"the attention kernel is off by {error:.1%}"


def _model(engine: SharedPrefixEngine, pairs: Pairs) -> str | None:
    expected, expected_gradients = _pass(engine, pairs, shared_prefix=False)
    try:
        actual, gradients = _pass(engine, pairs, shared_prefix=True)
    except Exception:
        engine.module.reset_iter_state()  # Ends the pass that FSDP has begun.
        engine.optimizer_zero_grad()
        raise
    log_prob_tolerance, gradient_tolerance = TOLERANCES[engine._autocast_dtype]
    if not (error := (actual - expected).abs().mean()) <= log_prob_tolerance:  # NaN fails too.
        return f"log-probabilities differ from the stock engine's by {error:.2g}"
    for kind, wanted in expected_gradients.items():
        if not (error := _relative_difference(gradients[kind], wanted)) <= gradient_tolerance:
            return f"the gradients of {kind} differ from the stock engine's by {error:.0%}"
    return None


def _pass(engine: SharedPrefixEngine, pairs: Pairs, shared_prefix: bool) -> tuple[Tensor, dict[str, Tensor]]:
    """The responses' log-probabilities, and a sample of this rank's gradients for each kind of weight."""
    log_probs = []

    def loss(model_output: dict[str, Tensor], data: TensorDict, dp_group: Any) -> tuple[Tensor, dict[str, Any]]:
        values = response_from_nested(model_output["log_probs"], data["loss_mask"]).values()
        log_probs.append(values.detach().float())
        return -values.mean(), {}

    samples = defaultdict(list)
    with engine.train_mode():  # It clears the gradients as it ends.
        engine.forward_backward_batch(_batch(engine, pairs, shared_prefix), loss)
        for name, parameter in engine.module.named_parameters():
            if parameter.requires_grad:
                entries = parameter.grad.to_local().flatten()
                stride = len(entries) // GRADIENT_SAMPLE | 1
                samples[re.sub(r"^.*layers\.\d+\.", "", name)].append(entries[::stride].clone())
    return torch.cat(log_probs), {kind: torch.cat(parts) for kind, parts in samples.items()}


def _batch(engine: SharedPrefixEngine, pairs: Pairs, shared_prefix: bool) -> TensorDict:
    columns: dict[str, list[Any]] = {
        "responses": [response for _, response in pairs],
        "loss_mask": [[1] * len(response) for _, response in pairs],
        "input_ids": [prompt + response for prompt, response in pairs],
        "position_ids": [range(len(prompt + response)) for prompt, response in pairs],
    }
    batch = TensorDict(batch_size=len(pairs))
    for name, rows in columns.items():
        batch[name] = torch.nested.as_nested_tensor(list(map(torch.tensor, rows)), layout=torch.jagged)
    tu.assign_non_tensor(
        batch,
        shared_prefix=shared_prefix,
        temperature=1.0,
        use_remove_padding=engine.model_config.use_remove_padding,
        use_fused_kernels=engine.model_config.use_fused_kernels,
        use_dynamic_bsz=False,
        micro_batch_size_per_gpu=len(pairs),
        max_token_len_per_gpu=sum(map(len, columns["input_ids"])),
    )
    return batch
