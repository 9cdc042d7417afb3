"""Decides which of a role's servers takes each request."""

import asyncio
import time
from collections import OrderedDict, deque
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

REMEMBERED_JOBS = 16384
LONGEST_REST = 30.0
FAULTS_BEFORE_REST = 3


@dataclass(eq=False)
class Server:
    url: str
    busy: int = 0
    queue: deque[asyncio.Future[Server]] = field(default_factory=deque)
    faults: int = 0
    rests_until: float = 0.0

    @property
    def load(self) -> int:
        return self.busy + len(self.queue)

    def failed(self, retry_after: float = 0.0) -> None:
        """Several faults in a row send it to rest, for twice as long each time. One burst counts once."""
        now = time.monotonic()
        self.faults += now >= self.rests_until
        excess = self.faults - FAULTS_BEFORE_REST
        rest = min(LONGEST_REST, 0.5 * 2 ** min(excess, 10)) if excess >= 0 else 0.0
        self.rests_until = max(self.rests_until, now + max(rest, retry_after))


class Slots:
    """A job returns to the server that holds its prefixes, unless it would wait there while another has room."""

    def __init__(self, urls: Sequence[str], each: int) -> None:
        self.servers = [Server(url) for url in urls]
        self._each = each
        self._homes: OrderedDict[str, Server] = OrderedDict()

    @asynccontextmanager
    async def take(self, job: str | None, avoid: Server | None = None) -> AsyncIterator[Server]:
        awake = self._awake()
        usable = [server for server in awake if server is not avoid] or awake
        usable = [server for server in usable if server.busy < self._each] or usable
        server = self._homes.get(job or "")
        if server is None or server not in usable:
            server = min(usable, key=lambda other: other.load)
        if server.busy < self._each:
            server.busy += 1
        else:
            server = await self._wait(server)
        if job:
            self._homes[job] = server
            self._homes.move_to_end(job)
            if len(self._homes) > REMEMBERED_JOBS:
                self._homes.popitem(last=False)
        try:
            yield server
        finally:
            self._release(server)

    def _awake(self) -> list[Server]:
        """With every server at rest there is nothing to gain by avoiding any."""
        now = time.monotonic()
        return [server for server in self.servers if server.rests_until <= now] or self.servers

    async def _wait(self, server: Server) -> Server:
        turn: asyncio.Future[Server] = asyncio.get_running_loop().create_future()
        server.queue.append(turn)
        try:
            return await turn
        except asyncio.CancelledError:
            if turn.done() and not turn.cancelled():
                self._release(turn.result())
            raise

    def _release(self, freed: Server) -> None:
        """Fills every free slot: from a resting server's queue, else the server's own, else the longest."""
        freed.busy -= 1
        awake = self._awake()
        for server in awake:
            while server.busy < self._each and (waiting := [other for other in self.servers if other.queue]):
                source = max(waiting, key=lambda other: (other not in awake, other is server, len(other.queue)))
                turn = source.queue.popleft()
                if not turn.cancelled():
                    server.busy += 1
                    turn.set_result(server)
