"""Reads a server's chat completion. Whatever is not known to be whole raises `ValueError`."""

import math
from collections.abc import Sequence
from typing import Any

from pydantic import BaseModel, Field, NonNegativeInt, ValidationError

from codiq_rl.records import Usage

ENDED = {"stop", "eos", "eos_token", "end", "end_turn", "stop_sequence"}
"""What servers call a reply that the model itself ended."""
CUT_OFF = {"length", "max_tokens", "max_output_tokens", "model_length", "model_context_window_exceeded", "repetition"}
"""What they call one that ran into a limit. Any other finish, such as `abort` or none, is the server's fault."""


class _Part(BaseModel):
    type: str = "text"
    text: str | None = None
    thought: bool | None = None
    thinking: str | list[_Part] | None = None

    @property
    def is_answer(self) -> bool:
        return self.type in ("text", "output_text") and not self.thought


def _text(content: str | list[_Part] | None) -> str:
    if isinstance(content, list):
        return "".join(part.text or _text(part.thinking) for part in content)
    return content or ""


class _Message(BaseModel):
    content: str | list[_Part] | None = None
    reasoning: str | list[_Part] | None = None
    reasoning_content: str | list[_Part] | None = None


class _Token(BaseModel):
    token: str | None = None
    logprob: float | None = None
    top_logprobs: list[_Token] | None = None


class _Logprobs(BaseModel):
    content: list[_Token] | None = None


class _Choice(BaseModel):
    message: _Message
    finish_reason: str | None = None
    native_finish_reason: str | None = None
    logprobs: _Logprobs | None = None
    error: Any = None


class _Counts(BaseModel):
    prompt_tokens: NonNegativeInt | None = None
    completion_tokens: NonNegativeInt | None = None
    total_tokens: NonNegativeInt | None = None


class Completion(BaseModel):
    choices: list[_Choice] = Field(min_length=1)
    usage: _Counts | None = None
    error: Any = None

    @classmethod
    def parse(cls, content: bytes) -> Completion:
        try:
            return cls.model_validate_json(content)
        except ValidationError:
            raise ValueError("no chat completion") from None

    @property
    def tokens(self) -> Usage:
        """0 where the server does not say. Gemini counts thinking only in the total."""
        counts = self.usage or _Counts()
        prompt = counts.prompt_tokens or 0
        rest = (counts.total_tokens or 0) - prompt if prompt else 0
        return Usage(prompt=prompt, completion=max(counts.completion_tokens or 0, rest))

    def is_cut_off(self, limit: int) -> bool:
        """Whether it ran into a limit, rather than ended. Some gateways say `stop` for both."""
        choice = self.choices[0]
        if self.error or choice.error:
            raise ValueError("a reply that ends in an error")
        finish = (choice.finish_reason or "").lower()
        if finish not in ENDED | CUT_OFF:
            raise ValueError(f"a reply that may not be whole (finish_reason {choice.finish_reason})")
        native = (choice.native_finish_reason or "").lower()
        return finish in CUT_OFF or native in CUT_OFF or self.tokens.completion == limit

    def texts(self) -> tuple[str, str]:
        """The thinking that the server split off, and the rest."""
        message = self.choices[0].message
        thinking = _text(message.reasoning) or _text(message.reasoning_content)
        if not isinstance(message.content, list):
            return thinking, message.content or ""
        answer = [part for part in message.content if part.is_answer]
        others = [part for part in message.content if not part.is_answer]
        return thinking or _text(others), _text(answer)

    def probabilities(self, options: Sequence[str]) -> list[float] | None:
        """Of each option as the first token, or None if they can't be told."""
        self.is_cut_off(limit=1)  # Raises for a broken reply.
        logprobs = self.choices[0].logprobs
        if not (logprobs and logprobs.content):
            return None
        known: dict[str | None, float] = {}
        for entry in logprobs.content[0].top_logprobs or []:
            if entry.logprob is not None and entry.logprob < 1e-3:  # Rounding can leave a certainty just above 0.
                known[entry.token] = known.get(entry.token, 0.0) + math.exp(entry.logprob)
            elif entry.token in options:
                return None
        return [min(1.0, known.get(option, 0.0)) for option in options] if known else None
