"""The in-process engine's async face."""

import asyncio
import math
import random
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor

import torch
from torch import Tensor

from codiq_rl.config import Role
from codiq_rl.errors import CodiqError, ContextOverflow
from codiq_rl.llm import hardware, weights
from codiq_rl.llm.interface import Choice, Message, Reply, Request
from codiq_rl.llm.local.batcher import Batcher, Generation, States
from codiq_rl.llm.local.int8 import uses_int8
from codiq_rl.llm.local.network import Network
from codiq_rl.llm.tokens import ChatFormat
from codiq_rl.prefixes import common_length
from codiq_rl.records import Usage

# All engines of a process take turns on one thread: each step uses every core already.
_COMPUTE = ThreadPoolExecutor(1, thread_name_prefix="codiq-engine")


async def _compute[T](work: Callable[[], T]) -> T:
    return await asyncio.get_running_loop().run_in_executor(_COMPUTE, work)


class LocalEngine:
    """Loads its weights at the first call, so a stage with nothing left to do never does."""

    def __init__(self, role: Role) -> None:
        self.role = role
        self.identity = ""
        self._batcher: Batcher | None = None
        self._results: dict[Generation, asyncio.Future[None]] = {}
        self._driver: asyncio.Task[None] | None = None

    @property
    def idle(self) -> bool:
        return not self._results

    async def start(self) -> None:
        self.identity = weights.identity(self.role.model) + ("+int8" if uses_int8(self.role) else "")
        self.format = ChatFormat(self.role.model)

    async def close(self) -> None:
        if self._driver:
            self._driver.cancel()
        self._batcher = None

    async def batcher(self) -> Batcher:
        def load() -> Batcher:
            if not self._batcher:
                network = Network(self.role.model, self.role.device, self.role.dtype, uses_int8(self.role))
                self._batcher = Batcher(network, self.role.concurrency, self.role.cache_gb * 1e9)
            return self._batcher

        return self._batcher or await _compute(load)

    async def chat(self, request: Request) -> Reply:
        prompt = self.format.prompt(request.messages, thinking=request.thinking)
        rng = random.Random(request.seed)

        async def generate(tokens: list[int], limit: int) -> tuple[list[int], list[float]]:
            ends = self.format.end_tokens
            done = await self.run(
                Generation(tokens, limit, request.temperature, request.top_p, end_tokens=ends, rng=rng)
            )
            return done.tokens, done.log_probs

        max_tokens = min(request.max_tokens, await self._room(prompt))
        budget = request.thinking_budget if request.thinking else None
        sample = await self.format.sample(generate, prompt, max_tokens, budget)
        return self.format.reply(prompt, sample.tokens)

    async def choose(self, messages: list[Message], prefill: str, options: Sequence[str]) -> Choice:
        prompt = self.format.prompt(messages, thinking=False, prefill=prefill)
        lead, continued = self.format.encode(prefill), [self.format.encode(prefill + option) for option in options]
        firsts = [tokens[len(lead)] for tokens in continued if common_length(lead, tokens[:-1]) == len(lead)]
        if len(set(firsts)) < len(options):
            raise CodiqError(f"{self.role.model} has no token of its own for each of {options} after {prefill!r}.")
        done = await self.run(Generation(prompt, max_tokens=1, options=firsts))
        return Choice(probabilities=list(map(math.exp, done.log_probs)), usage=Usage(prompt=len(prompt), completion=1))

    async def states(self, tokens: list[int], layers: Sequence[int]) -> list[Tensor]:
        """The [tokens, hidden] states after each of these layers, counted from 1."""
        batcher = await self.batcher()
        await self._room(tokens)
        if not all(1 <= layer <= batcher.network.layers for layer in layers):
            raise CodiqError(f"{self.role.model} has layers 1 to {batcher.network.layers}, not {list(layers)}.")
        batcher.unread.append(wanted := States(tokens, list(layers)))
        return await _compute(lambda: batcher.states(wanted))

    async def load_weights(self, named: Iterable[tuple[str, Tensor]], last: bool = True) -> None:
        """Replaces weights once running requests have ended, and forgets every prefix of the old ones."""
        batcher = await self.batcher()
        if self._driver:
            await self._driver
        batcher.reset()
        await _compute(torch.inference_mode()(lambda: batcher.network.load(named, last)))

    async def unload_weights(self) -> None:
        """No request may run from here to the next `load_weights`."""
        await _compute((await self.batcher()).network.unload)
        await self.release_memory()

    async def release_memory(self) -> None:
        """Forgets every prefix, and hands the memory back to the system."""
        if self._batcher:
            await _compute(self._batcher.prefixes.clear)
        hardware.release_memory()

    async def run(self, generation: Generation) -> Generation:
        """Runs one request to its end, batched with whatever else is under way."""
        await self._room(generation.prompt)
        batcher = await self.batcher()
        result = self._results[generation] = asyncio.get_running_loop().create_future()
        batcher.waiting.append(generation)
        if not self._driver or self._driver.done():
            self._driver = asyncio.create_task(self._drive(batcher))
        try:
            await result
        finally:
            generation.abandoned = True
            del self._results[generation]
        return generation

    async def _room(self, prompt: list[int]) -> int:
        context = min((await self.batcher()).network.context, self.role.context or 2**31)
        if len(prompt) >= context:
            raise ContextOverflow(f"a prompt is longer than the {context}-token context of {self.role.model}")
        return context - len(prompt)

    async def _drive(self, batcher: Batcher) -> None:
        try:
            while batcher.waiting or batcher.running:
                for generation in await _compute(batcher.step):
                    if (result := self._results.get(generation)) and not result.done():
                        result.set_result(None)
        except Exception as error:
            batcher.reset()
            for result in self._results.values():
                if not result.done():
                    result.set_exception(error)
