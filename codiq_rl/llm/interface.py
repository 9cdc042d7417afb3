"""What the rest of the product asks of a model, and what an engine must do to answer."""

import re
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from contextvars import ContextVar
from functools import partial
from typing import Any, Protocol

from codiq_rl.config import Role
from codiq_rl.errors import CodiqError, NoVerdict
from codiq_rl.jobs import Job, current_job
from codiq_rl.llm.thinking import split_thinking
from codiq_rl.records import Record, Usage
from codiq_rl.spending import current_ledger
from codiq_rl.storage import digest

Message = dict[str, str]
OPEN_THINKING, CLOSE_THINKING = "<think>", "</think>"

current_role: ContextVar[Role | None] = ContextVar("current_role", default=None)
"""The role that is calling. An engine that several share applies its timeout, retries and extra_body."""

_CONTROL_TOKEN = re.compile(r"<(?=[|｜][^<>\s]{1,40}[|｜]>|/?(?:think|tool_call|tool_response|s)>)")


class NoProbabilities(CodiqError, NoVerdict):
    """The server gives no token probabilities for a started reply, so only written verdicts can be had from it."""


class Request(Record):
    messages: list[Message]
    max_tokens: int
    temperature: float
    top_p: float = 1.0
    thinking: bool = False
    thinking_budget: int | None = None
    seed: int | None = None
    json_schema: dict[str, Any] | None = None
    """A hint: engines that can constrain their output do."""


class Reply(Record):
    text: str
    thinking: str = ""
    cut_off: bool = False
    usage: Usage = Usage()

    @classmethod
    def parse(cls, raw: str, *, cut_off: bool, usage: Usage, thinking: str = "") -> Reply:
        """Splits the thinking off `raw`. `thinking` is what a server has split off already."""
        more, text = split_thinking(raw)
        return cls(text=text, thinking=f"{thinking.strip()}\n\n{more}".strip(), cut_off=cut_off, usage=usage)


class Choice(Record):
    probabilities: list[float]
    """Of each option as the next token. They sum to less than 1 if the model would rather say something else."""
    usage: Usage = Usage()


class Engine(Protocol):
    """Raises `Unavailable` or `ContextOverflow` for a call that failed, and `CodiqError` if none can succeed."""

    identity: str
    """Changes when the weights do, as far as the engine can tell. Set by `start`."""

    async def start(self) -> None: ...

    async def chat(self, request: Request) -> Reply: ...

    async def choose(self, messages: list[Message], prefill: str, options: Sequence[str]) -> Choice: ...

    async def close(self) -> None: ...


def as_text(messages: Sequence[Message]) -> list[Message]:
    """Puts a zero-width space into anything that a tokenizer would read as a chat control token."""
    return [{**message, "content": _CONTROL_TOKEN.sub("<\u200b", message["content"])} for message in messages]


_SAMPLING = {"max_tokens", "temperature", "top_p", "thinking", "thinking_budget"}


class Model:
    """An engine in a role: it applies the role's sampling settings, counts tokens and remembers a job's replies."""

    def __init__(self, name: str, role: Role, engine: Engine) -> None:
        self.name, self.role, self.engine = name, role, engine
        self.ledger = current_ledger.get()

    @property
    def settings(self) -> dict[str, Any]:
        """All that the replies depend on."""
        keys = _SAMPLING | {"extra_body"} if self.role.extra_body else _SAMPLING
        return {"weights": self.engine.identity, **self.role.model_dump(include=keys)}

    async def chat(self, messages: Sequence[Message], **changes: Any) -> Reply:
        """A written reply. `changes` are fields of `Request` that differ from the role's."""
        sampling = self.role.model_dump(include=_SAMPLING)
        request = Request(messages=as_text(messages), **(sampling | changes))
        most = _length(messages) + request.max_tokens
        return await self._call(request.model_dump_json(), Reply, lambda: self.engine.chat(request), most)

    async def choose(self, messages: Sequence[Message], prefill: str, options: Sequence[str]) -> list[float]:
        """The probability of each option as the token after `prefill`, with which the reply is made to start.

        An option is one token, spelled as it follows the prefill: " Yes" after "Answer:". There is no thinking.
        """
        safe = as_text(messages)
        ask = partial(self.engine.choose, safe, prefill, options)
        choice = await self._call([safe, prefill, options], Choice, ask, _length(messages) + 1)
        return choice.probabilities

    async def _call[A: (Reply, Choice)](
        self, request: object, kind: type[A], ask: Callable[[], Awaitable[A]], most_tokens: int
    ) -> A:
        async def paid() -> A:
            async with self.reserving(most_tokens):
                reply = await ask()
                self.spend(reply.usage)
            return reply

        job = current_job.get() or Job("")
        if self.role.extra_body:
            request = [request, self.role.extra_body]
        before = current_role.set(self.role)
        try:
            reply = await job.call(digest(self.name, self.engine.identity, request), kind, paid)
        finally:
            current_role.reset(before)
        self.count(reply.usage)
        return reply

    def reserving(self, tokens: int) -> AbstractAsyncContextManager[None]:
        """Raises `CapReached` if the run may spend no more."""
        return self.ledger.reserving(tokens) if self.ledger else nullcontext()

    def spend(self, usage: Usage) -> None:
        """For what the model did just now."""
        if self.ledger:
            self.ledger.add(self.name, usage, self.role)

    def count(self, usage: Usage) -> None:
        """For what a job took, in this attempt or an earlier one."""
        if job := current_job.get():
            job.usage[self.name] += usage


def _length(messages: Sequence[Message]) -> int:
    """In tokens, guessed on the high side."""
    return sum(len(message["content"].encode()) for message in messages) // 2
