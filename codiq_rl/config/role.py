"""A role: which model does a job, where it runs and how it samples."""

import re
from typing import Literal, Self
from urllib.parse import urlsplit

from pydantic import Field, JsonValue, NonNegativeInt, field_validator, model_validator

from codiq_rl.config.section import OneOrMany, Section

_OPENAI = re.compile(r"https://([a-z]+\.)?api\.openai\.com(:443)?/")
_RESERVED = {"model", "messages", "max_tokens", "max_completion_tokens", "temperature", "top_p", "seed", "stream", "n"}


def addresses(urls: object) -> list[str]:
    """The distinct URLs in a text or a list of texts, each with its path."""
    texts = urls if isinstance(urls, list | tuple) else [urls] if urls else []
    split = [url.strip().rstrip("/") for text in texts for url in str(text).split(",")]
    return list(dict.fromkeys(url if urlsplit(url).path else f"{url}/v1" for url in split))


class Role(Section):
    model: str = Field(min_length=1)
    """A Hugging Face name or folder, or the name that the server knows."""
    url: OneOrMany = Field(default_factory=list)
    """OpenAI-compatible servers, such as http://localhost:8000/v1. Without one, the product runs the model."""
    tokenizer: str | None = None
    """The Hugging Face name or folder of the model's tokenizer, where `model` is only a server's alias."""

    max_tokens: int = Field(1024, ge=1)
    """The longest reply, thinking included."""
    temperature: float = Field(0.7, ge=0)
    """0 is greedy."""
    top_p: float = Field(1.0, gt=0, le=1)
    """Nucleus sampling; 1 is off."""
    thinking: bool = False
    """Let the model think first, if its chat template has that mode."""
    thinking_budget: int | None = Field(None, ge=1)
    """End the thinking after this many tokens, and have the model answer."""

    price_read: float | None = Field(None, ge=0)
    """Dollars for a million prompt tokens, for plans and summaries."""
    price_written: float | None = Field(None, ge=0)
    """Dollars for a million tokens of replies, thinking included."""

    extra_body: dict[str, JsonValue] = Field(default_factory=dict)
    """More fields for each request to a server, such as extra_body.reasoning_effort=low."""

    api_key_env: str | None = Field(None, pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")
    """The environment variable that holds the servers' key. Without it, only OpenAI gets one: OPENAI_API_KEY."""
    concurrency: int = Field(64, ge=1)
    """Requests in flight on each server, or sequences in a batch in process."""
    timeout: float = Field(1800, gt=0)
    """Seconds to wait for a server's reply."""
    retries: int = Field(8, ge=0)
    """Further attempts after a server's fault."""

    gpus: list[NonNegativeInt] = Field(default_factory=list)
    """With no url: serve the model with vLLM on these GPUs, instead of running it in process."""
    tensor_parallel: int = Field(1, ge=1)
    """GPUs for each vLLM replica."""
    gpu_memory: float = Field(0.9, gt=0, le=1)
    """The share of each GPU's memory that vLLM may take."""
    replicas: int | None = Field(None, ge=1)
    """With ray_address: copies of the model on the cluster. By default each node runs what `gpus` says, or one."""
    context: int | None = Field(None, ge=16)
    """The longest prompt plus reply; by default the model's own limit."""

    device: str = "auto"
    """In process: cpu, cuda, cuda:N, or auto."""
    dtype: Literal["auto", "float32", "bfloat16"] = "auto"
    """In process: auto takes bfloat16 where the processor has instructions for it."""
    quantize: Literal["auto", "int8", "none"] = "auto"
    """In process on a CPU with AVX2: 8-bit weights, which are quicker and smaller. auto takes them for a dense model of
    over a billion parameters, unless `dtype` is set or it is the student. Training's rollouts never use them."""
    cache_gb: float = Field(1.0, gt=0)
    """In process: memory for attention keys and values, which running requests and reusable prefixes share."""

    @property
    def place(self) -> tuple[str | int | None, ...]:
        """Roles with the same place share one copy of the model."""
        return (self.model, *self.url, self.api_key_env) if self.url else (self.model, *self.gpus)

    def cost(self, read: float, written: float) -> float | None:
        """Dollars, if the role has prices."""
        if self.price_read is None and self.price_written is None:
            return None
        return (read * (self.price_read or 0) + written * (self.price_written or 0)) / 1e6

    def key_variable(self, url: str) -> str | None:
        """The environment variable whose key this server gets."""
        return self.api_key_env or ("OPENAI_API_KEY" if _OPENAI.match(url) else None)

    def moved(self, model: str, url: list[str]) -> Self:
        """The role with another model, on other servers. A key that was named for its own servers stays behind."""
        url = addresses(url)
        keeps_key = not self.url or set(url) <= set(self.url)
        return self.model_copy(
            update={"model": model, "url": url, "api_key_env": self.api_key_env if keeps_key else None}
        )

    @field_validator("extra_body")
    @classmethod
    def _are_extra(cls, fields: dict[str, JsonValue]) -> dict[str, JsonValue]:
        if reserved := sorted(_RESERVED & fields.keys()):
            raise ValueError(f"the product sets {', '.join(reserved)} itself, from the role's own keys")
        return fields

    @field_validator("url")
    @classmethod
    def _are_addresses(cls, urls: list[str]) -> list[str]:
        urls = addresses(urls)
        for parts in map(urlsplit, urls):
            if "@" in parts.netloc or parts.query:
                raise ValueError(
                    "a URL is printed in plans and errors, so put its key in the variable api_key_env names"
                )
            if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
                raise ValueError(f"{parts.geturl()!r} is no address like http://localhost:8000/v1")
        return urls

    @model_validator(mode="after")
    def _fits_together(self) -> Self:
        if self.thinking and self.thinking_budget and self.thinking_budget >= self.max_tokens:
            raise ValueError("thinking_budget must be below max_tokens, which includes it")
        if len(set(self.gpus)) < len(self.gpus) or len(self.gpus) % self.tensor_parallel:
            raise ValueError("gpus must name different GPUs, in a multiple of tensor_parallel")
        return self
