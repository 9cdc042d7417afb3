"""Decoder layers that multiply 8-bit weights by 8-bit activations, with torch's kernels for x86 processors.

Each token and each row of weights has a scale of its own. A few large activations would use up a token's range, so
both sides are first turned by the same Hadamard matrix, as in QuaRot (arXiv 2404.00456). That spreads a large value
over its neighbours, leaves the product as it is, and needs no calibration data.
"""

import json
import math
import warnings
from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn

from codiq_rl.config import Role
from codiq_rl.errors import CodiqError
from codiq_rl.llm import weights
from codiq_rl.llm.hardware import has_int8_kernels, pick_device
from codiq_rl.llm.local.attention import Attention
from codiq_rl.llm.sizes import size_of

LARGE = 1e9
"""Models with fewer parameters gain less from 8 bits, and lose more."""
_BLOCK = 32
"""Channels that are turned together."""
_ROWS_AT_ONCE = 256
"""Weights are converted, and tokens pass the MLP, in pieces that stay in the processor's cache."""
_ZERO = 128
"""The kernels take unsigned activations, in which this stands for zero."""


def uses_int8(role: Role) -> bool:
    """What `role.quantize` comes to for this model on this machine. The weights are not needed."""
    if role.quantize == "none":
        return False
    config = json.loads((weights.folder(role.model, weights=False) / "config.json").read_bytes())
    possible = pick_device(role.device) == "cpu" and has_int8_kernels() and config.get("model_type") != "qwen3_moe"
    if role.quantize == "auto":
        size = size_of(role.model)
        return possible and role.dtype == "auto" and size is not None and size.parameters > LARGE
    if not possible:
        raise CodiqError(f"{role.model} can't run with quantize=int8, which takes a dense model on a CPU with AVX2.")
    return True


def _multiply(x: Tensor, packed: Tensor, scales: Tensor, zeros: Tensor, offsets: Tensor | None) -> Tensor:
    kernel = torch.ops.onednn.qlinear_pointwise.default
    return kernel(x, 1.0, 0, packed, scales, zeros, offsets, 1.0, 0, torch.float32, "none", [], "")


@cache
def _has_vnni() -> bool:
    """Without these instructions, pairs of products are added in 16 bits, which only 7-bit weights can't overflow."""
    x, weight = torch.full((16, 64), 255, dtype=torch.uint8), torch.full((64, 64), 127, dtype=torch.int8)
    packed = torch.ops.onednn.qlinear_prepack(weight, x.shape)
    product = _multiply(x, packed, torch.ones(64), torch.zeros(64, dtype=torch.long), None)
    return bool(product.min() == 64 * 255 * 127)


@cache
def _hadamard(size: int) -> Tensor:
    matrix = torch.ones(1, 1)
    while len(matrix) < size:
        matrix = torch.kron(matrix, torch.tensor([[1.0, 1.0], [1.0, -1.0]]))
    return torch.ops.mkldnn._reorder_linear_weight(matrix / math.sqrt(size), 1024)


def _quantize(x: Tensor, largest: int) -> tuple[Tensor, Tensor]:
    """Each row, turned block by block, as whole numbers up to `largest`, and their scale."""
    size = math.gcd(x.shape[-1], _BLOCK)
    blocks = x.float().reshape(-1, size)
    turned = torch.ops.mkldnn._linear_pointwise.default(blocks, _hadamard(size), None, "none", [], "").view(x.shape)
    scale = turned.abs().amax(-1, keepdim=True).div_(largest).clamp_(min=1e-30)
    return turned.div_(scale).round_(), scale


class _OneDnnProduct:
    def __init__(self, weight: Tensor, scales: Tensor) -> None:
        self.packed = torch.ops.onednn.qlinear_prepack(weight, [16, weight.shape[1]])
        self.scales, self.zeros = scales, torch.zeros(len(weight), dtype=torch.long)
        sums = torch.cat([rows.float().sum(-1) for rows in weight.split(_ROWS_AT_ONCE)])
        self.offsets = -_ZERO * sums * scales  # Given a zero point, oneDNN would sum these on every call.

    def __call__(self, levels: Tensor) -> Tensor:
        unsigned = levels.to(torch.int8).view(torch.uint8).add_(_ZERO)
        return _multiply(unsigned, self.packed, self.scales, self.zeros, self.offsets)


class _FbgemmProduct:
    """Without VNNI, oneDNN packs the weights anew for every product, which takes longer than a few rows do."""

    def __init__(self, weight: Tensor, scales: Tensor) -> None:
        zeros = torch.zeros(len(weight), dtype=torch.long)
        with warnings.catch_warnings(action="ignore"):  # Quantized tensors are deprecated, and torch is pinned.
            quantized = torch._make_per_channel_quantized_tensor(weight, scales.double(), zeros, 0)
        self.packed = torch.ops.quantized.linear_prepack(quantized, None)

    def __call__(self, levels: Tensor) -> Tensor:
        return torch.ops.quantized.linear_with_input_q_dq_qweight_dq_output_fp32(levels, 1.0, _ZERO, self.packed)


class Int8Linear(nn.Module):
    """One or more linear layers that read the same input, as one product. The result is in float32."""

    def __init__(self, matrices: list[Tensor], biases: list[Tensor | None]) -> None:
        super().__init__()
        kind, largest = (_OneDnnProduct, 127) if _has_vnni() else (_FbgemmProduct, 63)
        pieces, scales = [], []
        for rows in (rows for matrix in matrices for rows in matrix.detach().split(_ROWS_AT_ONCE)):
            levels, scale = _quantize(rows, largest)
            pieces.append(levels.to(torch.int8))
            scales.append(scale[:, 0])
        self.product = kind(torch.cat(pieces), torch.cat(scales))
        given = [bias.detach().float() for bias in biases if bias is not None]
        self.bias = torch.cat(given) if given else None

    def forward(self, x: Tensor) -> Tensor:
        levels, scale = _quantize(x, 127)
        product = self.product(levels).mul_(scale)
        return product if self.bias is None else product.add_(self.bias)


class Int8Layer(nn.Module):
    """Stands in for one of transformers' dense decoder layers, with four products where that has seven."""

    def __init__(self, layer: Any, read: Callable[[nn.Linear], Tensor], cache_dtype: torch.dtype) -> None:
        super().__init__()

        def fused(*linears: nn.Linear) -> Int8Linear:
            return Int8Linear([read(linear) for linear in linears], [linear.bias for linear in linears])

        attention, mlp = layer.self_attn, layer.mlp
        self.qkv, self.out = fused(attention.q_proj, attention.k_proj, attention.v_proj), fused(attention.o_proj)
        self.gate_up, self.down = fused(mlp.gate_proj, mlp.up_proj), fused(mlp.down_proj)
        self.attention_norm, self.mlp_norm = layer.input_layernorm, layer.post_attention_layernorm
        self.q_norm, self.k_norm = getattr(attention, "q_norm", None), getattr(attention, "k_norm", None)
        self.activation, self.cache_dtype = mlp.act_fn, cache_dtype
        self.index, self.width, self.scaling = attention.layer_idx, attention.head_dim, attention.scaling
        self.rotary = getattr(attention, "use_rope", True)
        self.heads = [linear.out_features // self.width for linear in (attention.q_proj, attention.k_proj)]

    def forward(self, x: Tensor, position_embeddings: tuple[Tensor, Tensor], attention: Attention) -> Tensor:
        heads = self.qkv(self.attention_norm(x)).view(x.shape[1], -1, self.width).transpose(0, 1)
        query, key, _ = heads.split([*self.heads, self.heads[1]])
        if self.q_norm and self.k_norm:
            query.copy_(self.q_norm(query))
            key.copy_(self.k_norm(key))
        if self.rotary:
            cos, sin = position_embeddings
            both = heads[: sum(self.heads)]
            first, second = both.chunk(2, dim=-1)
            swapped = torch.cat([-second, first], dim=-1)
            both.mul_(cos).addcmul_(swapped, sin)
        query.mul_(self.scaling)
        attended = attention.attend(self.index, *heads.to(self.cache_dtype).split([*self.heads, self.heads[1]]))
        x = self.out(attended.reshape(1, x.shape[1], -1)).add_(x)
        for rows in x.split(_ROWS_AT_ONCE, dim=1):
            gate, up = self.gate_up(self.mlp_norm(rows)).chunk(2, dim=-1)
            rows.add_(self.down(self.activation(gate).mul_(up)))
        return x
