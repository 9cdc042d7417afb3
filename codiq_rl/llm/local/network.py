"""A transformers model, prepared for inference on packed tokens whose attention the caller supplies."""

import json
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from torch import Tensor, nn
from transformers import AttentionInterface, AutoConfig, AutoModelForCausalLM
from transformers.utils import logging

from codiq_rl.errors import CodiqError
from codiq_rl.llm import weights
from codiq_rl.llm.hardware import fast_dtype, pick_device, release_memory
from codiq_rl.llm.local.attention import Attention
from codiq_rl.llm.local.int8 import Int8Layer, Int8Linear

ARCHITECTURES = ("llama", "mistral", "qwen2", "qwen3", "qwen3_moe", "smollm3")
"""Those whose attention is plain causal attention, which is all that this engine computes."""
_LARGE = 1e9


def _attend(module: Any, query: Tensor, key: Tensor, value: Tensor, *_: Any, **given: Any) -> tuple[Tensor, None]:
    return given["attention"].attend(module.layer_idx, query[0] * given["scaling"], key[0], value[0])[None], None


AttentionInterface.register("codiq_engine", _attend)


class PackedLinear(nn.Module):
    """Keeps its weight in oneDNN's own layout, which `nn.Linear` would convert it to on every call."""

    def __init__(self, weight: Tensor, bias: Tensor | None, dtype: torch.dtype) -> None:
        super().__init__()
        self.dtype = dtype
        self.bias = None if bias is None else nn.Parameter(bias.to(dtype))
        self.load(weight)

    def load(self, weight: Tensor) -> None:
        self.packed = torch.ops.mkldnn._reorder_linear_weight(weight.detach().to(self.dtype), 16)

    def forward(self, x: Tensor) -> Tensor:
        return torch.ops.mkldnn._linear_pointwise(x, self.packed, self.bias, "none", [], "")


class NarrowLinear(PackedLinear):
    """Computes in float32 from bfloat16 weights, so that a large model fits a laptop without bfloat16 instructions."""

    def load(self, weight: Tensor) -> None:
        self.packed = weight.detach().to(torch.bfloat16, copy=True)

    def forward(self, x: Tensor) -> Tensor:
        return nn.functional.linear(x, self.packed.to(self.dtype), self.bias)


def _weight_reader(model: nn.Module, path: Path) -> Callable[[nn.Linear], Tensor]:
    """Maps each weight anew. Read through the model's own mapping, the whole file would stay resident until the end."""
    files = {key: file for file in _weight_files(path) for key in safe_open(file, "pt").offset_keys()}
    keys = {id(parameter): name for name, parameter in model.named_parameters()}

    def read(linear: nn.Linear) -> Tensor:
        key = keys[id(linear.weight)]
        return safe_open(files[key], "pt").get_tensor(key) if key in files else linear.weight

    return read


def _weight_files(path: Path) -> set[Path]:
    whole, index = path / "model.safetensors", path / "model.safetensors.index.json"
    if whole.exists():
        return {whole}
    return {path / name for name in json.loads(index.read_bytes())["weight_map"].values()} if index.exists() else set()


class Network:
    def __init__(self, model: str, device: str, dtype: str, int8: bool = False) -> None:
        path = weights.folder(model)
        config = AutoConfig.from_pretrained(path)
        if config.model_type not in ARCHITECTURES or hasattr(config, "quantization_config"):
            raise CodiqError(
                f"{model} ({config.model_type}) can't run in process, which takes unquantised "
                f"{', '.join(ARCHITECTURES)} models. Serve it, and give its address as the role's url."
            )
        self.device = torch.device(pick_device(device))
        self.dtype: torch.dtype = getattr(torch, fast_dtype(self.device.type) if dtype == "auto" else dtype)
        """Of the attention keys and values and, without `int8`, of everything else."""
        self._state_dtype = torch.float32 if int8 else self.dtype
        # Within its window, sliding attention is plain attention.
        self.context: int = min(config.max_position_embeddings, getattr(config, "sliding_window", None) or 2**31)
        logging.disable_progress_bar()
        self.model = AutoModelForCausalLM.from_pretrained(path, dtype="auto", attn_implementation="codiq_engine")
        width = self.model.model.layers[0].self_attn.head_dim
        self.layers, self.heads, self.width = config.num_hidden_layers, config.num_key_value_heads, width
        if int8:
            self._quantize(_weight_reader(self.model, path))
        elif self.device.type == "cpu":
            self._replace_linears(_weight_reader(self.model, path), may_narrow=dtype == "auto")
        for parameter in self.model.parameters():  # Copied, so that the rest of the file need not stay resident.
            if int8 and parameter is self.model.model.embed_tokens.weight:
                continue  # Left in the file, only the rows of tokens that occur take memory.
            parameter.data = parameter.data.to(self.device, self._state_dtype, copy=True)
        self.model.to(self.device).eval().requires_grad_(False)
        self._stale: set[str] = set()
        self.bytes_per_token: int = self.layers * 2 * self.heads * width * self.dtype.itemsize
        release_memory()

    def _quantize(self, read: Callable[[nn.Linear], Tensor]) -> None:
        self.model.lm_head = Int8Linear([read(self.model.lm_head)], [self.model.lm_head.bias])
        body = self.model.model
        body.layers = nn.ModuleList(Int8Layer(layer, read, self.dtype) for layer in body.layers)

    def _replace_linears(self, read: Callable[[nn.Linear], Tensor], may_narrow: bool) -> None:
        kind: type[PackedLinear]
        if may_narrow and self.model.dtype == torch.bfloat16 != self.dtype and self.model.num_parameters() > _LARGE:
            kind = NarrowLinear
        elif torch.backends.mkldnn.is_available() and (self.dtype == torch.float32 or fast_dtype("cpu") == "bfloat16"):
            kind = PackedLinear
        else:
            return
        for name in [name for name, module in self.model.named_modules() if type(module) is nn.Linear]:
            linear = self.model.get_submodule(name)
            self.model.set_submodule(name, kind(read(linear), linear.bias, self.dtype))

    def load(self, named: Iterable[tuple[str, Tensor]], last: bool) -> None:
        """Replaces weights. By the `last` call all must be new, since a stale one would go unseen."""
        packed = {f"{n}.weight": m for n, m in self.model.named_modules() if isinstance(m, PackedLinear)}
        plain = dict(self.model.named_parameters(remove_duplicate=False))
        self._stale = self._stale or packed.keys() | plain.keys()
        for name, tensor in named:
            self._stale.remove(name)
            if name in packed:
                packed[name].load(tensor)
            else:
                plain[name].copy_(tensor)
        if last and self._stale:
            raise KeyError(f"The new weights lack {sorted(self._stale)[:3]}")

    def unload(self) -> None:
        """Frees most of the weights, until `load` brings new ones."""
        for module in self.model.modules():
            if isinstance(module, PackedLinear):
                del module.packed

    def empty_cache(self, tokens: int) -> Tensor:
        """Room for keys and values: [layers, 2, heads, tokens, width]."""
        return torch.empty(self.layers, 2, self.heads, tokens, self.width, dtype=self.dtype, device=self.device)

    def states(self, tokens: list[int], positions: list[int], attention: Attention) -> Iterator[Tensor]:
        """The [tokens, hidden] states after each layer, computed as they are asked for."""
        body = self.model.model
        x = body.embed_tokens(torch.tensor([tokens], device=self.device)).to(self._state_dtype)
        rotation = body.rotary_emb(x, torch.tensor([positions], device=self.device))
        for layer in body.layers:
            x = layer.forward(x, position_embeddings=rotation, attention=attention)
            yield x[0]

    def logits(self, states: Tensor) -> Tensor:
        return self.model.lm_head(self.model.model.norm(states)).float()
