"""A model behind OpenAI-compatible servers: your own, such as vLLM or llama.cpp, or a hosted API."""

import asyncio
import logging
import re
from collections.abc import Awaitable, Callable, Sequence
from functools import partial

from pydantic import BaseModel

from codiq_rl.config import Role
from codiq_rl.errors import CodiqError, ContextOverflow, NoVerdict
from codiq_rl.jobs import gather
from codiq_rl.llm.completion import Completion
from codiq_rl.llm.dialect import CONTINUE, Body, Dialect, Send, thinking_switch
from codiq_rl.llm.interface import (
    CLOSE_THINKING,
    OPEN_THINKING,
    Choice,
    Message,
    NoProbabilities,
    Reply,
    Request,
    current_role,
)
from codiq_rl.llm.slots import Server
from codiq_rl.llm.thinking import split_thinking
from codiq_rl.llm.transport import Fault, Refused, Transport
from codiq_rl.records import Usage

log = logging.getLogger(__name__)


TOP_LOGPROBS = 20
"""The most that vLLM and OpenAI give by default. An option outside them gets probability 0."""
BYTES_PER_TOKEN = 4
"""For a reply that comes without its token counts."""
SMALLEST_CONTEXT = 2000
"""No server shortens a prompt to fewer tokens than this."""
_OVERFLOW = re.compile(
    r"context[ _](length|size|window)|max_model_len|maximum (model|prompt) length|(prompt|input) is too long"
    r"|input token count|`inputs` (tokens|must have less)",
    re.I,
)
_SPENT_ON_THINKING = "output limit was reached"
"""OpenAI's reasoning models can answer so, with status 400, in place of a reply that is cut off."""
_SHAPES_REQUESTS = {"max_tokens", "temperature", "top_p", "thinking", "extra_body", "timeout", "retries"}
"""Roles that agree in these share a dialect."""


class _Card(BaseModel):
    id: str
    root: str | None = None
    max_model_len: int | None = None


class _Listing(BaseModel):
    data: list[_Card]


def _usage(completion: Completion, messages: list[Message]) -> Usage:
    """Also refuses a reply to part of the prompt, which Ollama gives silently. A word takes a token or more."""
    counted = completion.tokens
    if SMALLEST_CONTEXT <= counted.prompt < sum(len(message["content"].split()) for message in messages):
        raise NoVerdict(f"The server read only {counted.prompt} tokens of a longer prompt. Give it a longer context.")
    prompt = counted.prompt or sum(len(message["content"].encode()) for message in messages) // BYTES_PER_TOKEN
    written = counted.completion or len("".join(completion.texts()).encode()) // BYTES_PER_TOKEN
    return Usage(prompt=prompt, completion=written)


def read_reply(dialect: Dialect, request: Request, limit: int, completion: Completion) -> Reply:
    """Raises `ValueError` for a reply that is neither cut off nor holds an answer."""
    cut_off = completion.is_cut_off(limit)
    thinking, content = completion.texts()
    if request.thinking and cut_off and not thinking and split_thinking(content) == ("", content.strip()):
        content = OPEN_THINKING + content  # The template opened it.
    reply = Reply.parse(content, cut_off=cut_off, usage=_usage(completion, request.messages), thinking=thinking)
    if reply.text or cut_off:
        dialect.has_answered |= bool(reply.text)
        return reply
    if not thinking.strip():
        raise ValueError("no answer in the reply")
    cause = "the whole reply as reasoning, and no content"
    dialect.answerless_thoughts += 1
    if not dialect.has_answered and dialect.answerless_thoughts > min(dialect.role.retries, 2):
        remedy = "" if request.thinking else "Set the role's thinking=true. Or else: "
        raise CodiqError(
            f"The server of {dialect.role.model} sends {cause}: its reasoning parser takes the answer for thinking "
            f"and puts it in reasoning_content. {remedy}Serve the model with its own reasoning parser, or none."
        )
    raise ValueError(cause)


def read_continuation(first: Reply, begun: str, messages: list[Message], limit: int, completion: Completion) -> Reply:
    """The reply that `first` and its continuation make together. `begun` is as much of the answer as `first` had."""
    cut_off = completion.is_cut_off(limit)
    thinking, content = completion.texts()
    if not thinking:
        raw = begun + content
    elif content.strip() or cut_off:  # The model has thought again.
        raw = f"{OPEN_THINKING}{thinking}{CLOSE_THINKING}{content}"
    else:  # A reasoning parser that sees no end of the thinking, which is in the prompt, takes the answer for it.
        raw = begun + thinking
    reply = Reply.parse(raw, cut_off=cut_off, usage=first.usage + _usage(completion, messages), thinking=first.thinking)
    if not (reply.text or cut_off):
        raise ValueError("no answer in the reply")
    return reply


class ServerEngine:
    def __init__(self, role: Role, key: str | None = None) -> None:
        """`key` is for a server that the product started, which must not get the user's."""
        self.role, self.identity = role, role.model
        self.context: int | None = None
        """The shortest context among the servers that state theirs."""
        self._transport = Transport(role, key)
        self._dialects: dict[str, Dialect] = {}
        self._learning = asyncio.Lock()
        self._answering: list[Server] = []

    async def start(self) -> None:
        """Checks the key and the model on each server. Servers that are down may join later, if one is up."""
        self._transport.open()
        servers = self._transport.slots.servers
        listings = dict(zip(servers, await gather(map(self._list, servers)), strict=True))
        dialect = Dialect(self.role)
        cards, faults = [], []
        for server, listing in listings.items():
            if isinstance(listing, Fault):
                faults.append(str(listing))
                continue
            card = listing.get(self.role.model)
            hint = f"\nIt lists: {', '.join(list(listing)[:10])}." if listing and not card else ""
            try:
                await dialect.learn(self._sender(server, self.role))
            except Fault as fault:
                faults.append(f"{fault}{hint}")
            except CodiqError as error:
                raise CodiqError(f"{error}{hint}") from None
            else:
                self._answering.append(server)
                cards.append(card or _Card(id=self.role.model))
        if not cards:
            raise CodiqError("\n".join([f"No server answers for {self.role.model}:", *faults]))
        if faults:
            log.warning("Going on without these until they answer:\n%s", "\n".join(faults))
        self._dialects[self.role.model_dump_json(include=_SHAPES_REQUESTS)] = dialect
        self.context = min((card.max_model_len for card in cards if card.max_model_len), default=None)
        sources = {card.root or self.role.model for card in cards} - {self.role.model}
        self.identity = " from ".join([self.role.model, *sorted(sources)])

    async def _list(self, server: Server) -> dict[str, _Card] | Fault:
        """A server's models. Not every list can be trusted: `transformers serve` lists its downloads."""
        role = self.role.model_copy(update={"timeout": min(self.role.timeout, 30)})
        try:
            content = await self._transport.ask(server, "models", None, bytes, role)
            return {card.id: card for card in _Listing.model_validate_json(content).data}
        except Fault as fault:
            return {} if fault.status else fault
        except Refused, CodiqError, ValueError:
            return {}

    def _sender(self, server: Server, role: Role) -> Send:
        return partial(self._transport.ask, server, "chat/completions", read=Completion.parse, role=role)

    async def _probe_each[T](self, probe: Callable[[Send], Awaitable[T]], role: Role) -> list[T]:
        """What the servers that answered at the start say. One of them must still answer."""
        results, faults = [], []
        for server in self._answering:
            try:
                results.append(await probe(self._sender(server, role)))
            except Fault as fault:
                faults.append(fault)
        if not results:
            raise faults[0]
        return results

    async def dialect(self, role: Role) -> Dialect:
        """Each role has its own, since what a server accepts can depend on such fields as `reasoning_effort`."""
        key = role.model_dump_json(include=_SHAPES_REQUESTS)
        if key in self._dialects:
            return self._dialects[key]
        async with self._learning:
            if key not in self._dialects:
                dialect = Dialect(role.model_copy(update={"model": self.role.model}))
                await self._probe_each(dialect.learn, role)
                self._dialects[key] = dialect
        return self._dialects[key]

    async def prefill_fault(self, dialect: Dialect, thinking: bool) -> str | None:
        """Why a server can't continue a started reply. Only a role that needs to know pays for finding out."""
        async with self._learning:
            if thinking not in dialect.prefill_faults:
                faults = await self._probe_each(partial(dialect.learn_prefill, thinking=thinking), dialect.role)
                dialect.prefill_faults[thinking] = next(filter(None, faults), None)
        return dialect.prefill_faults[thinking]

    async def close(self) -> None:
        await self._transport.close()

    async def chat(self, request: Request) -> Reply:
        dialect = await self.dialect(current_role.get() or self.role)
        budget = request.thinking_budget if request.thinking else None
        limit = min(budget or request.max_tokens, request.max_tokens)
        body: Body = {"messages": request.messages, "max_tokens": limit, **thinking_switch(request.thinking)}
        body |= {"temperature": request.temperature, "top_p": request.top_p}
        if request.seed is not None:
            body["seed"] = request.seed
        if request.json_schema and not request.thinking:  # Without a reasoning parser, a grammar forbids thinking.
            schema = {"name": "reply", "schema": request.json_schema}
            body["response_format"] = {"type": "json_schema", "json_schema": schema}

        def read(completion: Completion) -> tuple[Reply, str]:
            return read_reply(dialect, request, limit, completion), completion.texts()[1]

        try:
            reply, content = await self._complete(dialect, body, read)
        except Refused as error:
            if _SPENT_ON_THINKING in str(error):
                return Reply(text="", cut_off=True, usage=Usage(completion=limit))
            if dialect.limit_name in str(error) and not dialect.has_answered:
                raise CodiqError(f"{error}\nChange the role's max_tokens, which is {request.max_tokens}.") from None
            raise
        if reply.cut_off and limit < request.max_tokens:
            spaces = content[len(content.rstrip()) :]
            begun = reply.text + spaces if reply.text else ""
            return await self._answer(dialect, body | {"max_tokens": request.max_tokens - limit}, reply, begun)
        return reply

    async def _answer(self, dialect: Dialect, body: Body, first: Reply, begun: str) -> Reply:
        """The budget has run out: closes the thinking, and has the model go on from there."""
        # Qwen3's template cuts a message at these tags, and could then not continue it.
        thinking = first.thinking.replace(OPEN_THINKING, "").replace(CLOSE_THINKING, "").strip()
        start = {"role": "assistant", "content": f"{OPEN_THINKING}\n{thinking}\n{CLOSE_THINKING}\n\n{begun}"}
        messages = [*body["messages"], start]
        read = partial(read_continuation, first, begun, messages, body["max_tokens"])
        try:
            return await self._complete(dialect, body | CONTINUE | {"messages": messages}, read)
        except ContextOverflow:
            return first
        except Refused as error:
            raise CodiqError(
                f"thinking_budget needs a server that can continue a reply, such as vLLM. Set it to null. {error}"
            ) from None

    async def choose(self, messages: list[Message], prefill: str, options: Sequence[str]) -> Choice:
        dialect = await self.dialect(current_role.get() or self.role)
        body: Body = {"messages": messages, "max_tokens": 1, **thinking_switch(False)}
        # Some servers report probabilities after sampling's transformations; these settings make those void.
        body |= {"temperature": 1, "top_p": 1, "logprobs": True, "top_logprobs": TOP_LOGPROBS}
        if prefill:
            if fault := await self.prefill_fault(dialect, thinking=False):
                raise NoProbabilities(f"{self.role.model} gives no probabilities for a started reply: {fault}")
            body |= CONTINUE | {"messages": [*messages, {"role": "assistant", "content": prefill}]}

        def read(completion: Completion) -> Choice:
            if (probabilities := completion.probabilities(options)) is not None:
                dialect.has_probabilities = True
                return Choice(probabilities=probabilities, usage=_usage(completion, messages))
            if dialect.has_probabilities:
                raise ValueError("a reply without its token probabilities")
            raise NoProbabilities(f"{', '.join(self.role.url)} returns no token probabilities.")

        try:
            return await self._complete(dialect, body, read)
        except Refused as error:
            if dialect.has_probabilities:
                raise
            raise NoProbabilities(f"{self.role.model} gives no probabilities for a started reply: {error}") from None

    async def _complete[T](self, dialect: Dialect, body: Body, read: Callable[[Completion], T]) -> T:
        sent = dialect.translate(body)
        try:
            return await self._transport.complete(sent, lambda content: read(Completion.parse(content)), dialect.role)
        except Refused as error:
            if _OVERFLOW.search(str(error)):
                if body.get("max_tokens", 1) == 1:
                    raise ContextOverflow(f"The prompt does not fit {self.role.model}'s context: {error}") from None
                # With no limit of ours the server uses what is left of its context, which has just proved to be less.
                return await self._complete(dialect, _without(body, "max_tokens"), read)
            if "response_format" not in body or "response_format" not in sent or _SPENT_ON_THINKING in str(error):
                raise
            # No probe can settle this, since servers take some schemas and refuse others.
            result = await self._complete(dialect, _without(body, "response_format"), read)
            if "response_format" not in dialect.refused:
                log.warning("Going on without response_format for %s, because %s", self.role.model, error)
                dialect.refused.add("response_format")
            return result


def _without(body: Body, field: str) -> Body:
    return {name: value for name, value in body.items() if name != field}
