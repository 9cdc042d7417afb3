"""How large a model is, found without its weights."""

from dataclasses import dataclass
from pathlib import Path

from pydantic import TypeAdapter

GB = 2**30
WORKSPACE = 3 * GB
"""What a server takes on each GPU besides weights and cache."""


@dataclass(frozen=True)
class Size:
    """The fields of a Llama-like model's config.json that decide its memory."""

    hidden_size: int
    intermediate_size: int
    num_hidden_layers: int
    num_attention_heads: int
    tie_word_embeddings: bool = False
    num_key_value_heads: int | None = None
    head_dim: int | None = None
    vocab_size: int = 151936
    max_position_embeddings: int = 40960
    num_experts: int = 0
    moe_intermediate_size: int = 0

    @property
    def _head_width(self) -> int:
        return self.head_dim or self.hidden_size // self.num_attention_heads

    @property
    def _key_width(self) -> int:
        return self._head_width * (self.num_key_value_heads or self.num_attention_heads)

    @property
    def embeddings(self) -> int:
        return self.hidden_size * self.vocab_size * (1 if self.tie_word_embeddings else 2)

    @property
    def parameters(self) -> int:
        attention = 2 * self._head_width * self.num_attention_heads + 2 * self._key_width
        mlp = 3 * (self.num_experts * self.moe_intermediate_size or self.intermediate_size)
        return self.num_hidden_layers * self.hidden_size * (attention + mlp) + self.embeddings

    def cache(self, tokens: int) -> int:
        """Bytes of attention keys and values, in bfloat16."""
        return 4 * self.num_hidden_layers * self._key_width * tokens

    def to_serve(self, context: int | None, tensor_parallel: int) -> float:
        """The least memory on each GPU for vLLM: the weights, one full context, and room to work in."""
        cache = self.cache(context or self.max_position_embeddings)
        return (2 * self.parameters + cache) / tensor_parallel + WORKSPACE


_QWEN3 = {
    "0.6B": (1024, 3072, 28, 16, True),
    "1.7B": (2048, 6144, 28, 16, True),
    "4B": (2560, 9728, 36, 32, True),
    "8B": (4096, 12288, 36, 32, False),
    "14B": (5120, 17408, 40, 40, False),
    "32B": (5120, 25600, 64, 64, False),
}


def on_disk(model: str) -> Path | None:
    """The model's own folder, or the one in the hub's cache, which may not hold the weights yet."""
    from huggingface_hub import try_to_load_from_cache

    if (folder := Path(model).expanduser()).is_dir():
        return folder
    try:
        cached = try_to_load_from_cache(model, "config.json")
    except ValueError:  # No hub name at all; loading the model says so.
        return None
    return Path(cached).parent if isinstance(cached, str) else None


def size_of(model: str) -> Size | None:
    """Known for dense Qwen3 models by name, and for Llama-like models whose config is on disk."""
    if known := _QWEN3.get(model.removeprefix("Qwen/Qwen3-")):
        return Size(*known, num_key_value_heads=8, head_dim=128)
    if not (folder := on_disk(model)):
        return None
    try:
        return TypeAdapter(Size).validate_json((folder / "config.json").read_bytes())
    except OSError, ValueError:
        return None
