"""Runs many jobs that call models, such as one chain per seed, so that an interruption costs only the calls in flight.

A finished job is a line in the stage's journal. An unfinished one keeps its models' replies in `pending/`, and gets
them back when it runs again and makes the same calls.
"""

import asyncio
import logging
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Hashable, Iterable, Mapping
from contextlib import suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any, Protocol
from weakref import WeakValueDictionary

from cachetools import LRUCache
from pydantic import BaseModel
from tqdm import tqdm

from codiq_rl import storage
from codiq_rl.errors import CodiqError, NoVerdict, Unavailable
from codiq_rl.records import Usage

log = logging.getLogger(__name__)

OUTAGE = 16
"""This many jobs in a row without a verdict stop the stage."""
UNFINISHED_SHARE = 0.05
"""A stage that leaves more than this share of its jobs unfinished has failed."""


class Identified(Protocol):
    @property
    def id(self) -> str: ...


class _Call(BaseModel):
    key: str
    reply: Any


class _Enough(Exception):
    pass


class Job:
    """What model calls need to know of the work that they are part of."""

    def __init__(self, id: str, calls: Path | None = None) -> None:
        self.id = id
        self.usage: dict[str, Usage] = defaultdict(Usage)
        self._calls = calls
        self._replies: dict[str, Any] = {}
        if calls and calls.exists():
            storage.repair_journal(calls)
            self._replies = {call.key: call.reply for call in storage.read_records(calls, _Call)}

    async def call[R: BaseModel](self, key: str, kind: type[R], ask: Callable[[], Awaitable[R]]) -> R:
        """The reply that an earlier attempt got to this call, or else a new one."""
        if key in self._replies:
            return kind.model_validate(self._replies.pop(key))
        reply = await ask()
        if self._calls:
            storage.append(self._calls, _Call(key=key, reply=reply).model_dump_json())
        return reply


current_job: ContextVar[Job | None] = ContextVar("current_job", default=None)


def settings_file(journal: Path) -> Path:
    return journal.with_suffix(".settings.json")


def is_closed(journal: Path) -> bool:
    """Whether an earlier version of codiq-rl wrote its records. They can be read, but today's would not match them."""
    return journal.exists() and journal.stat().st_size > 0 and storage.is_from_earlier_version(settings_file(journal))


def is_unfinished(journal: Path) -> bool:
    """Whether the last command to write it is still running, was interrupted or failed."""
    return _unfinished_mark(journal).exists()


def _unfinished_mark(journal: Path) -> Path:
    return journal.with_suffix(".unfinished")


async def run_jobs[T: Identified, R: BaseModel](
    items: Iterable[T],
    work: Callable[[T], Awaitable[R]],
    *,
    journal: Path,
    kind: type[R],
    settings: Mapping[str, Any],
    concurrency: int,
    total: int | None,
    unit: str,
    observe: Callable[[R], None] = lambda record: None,
    is_current: Callable[[R], bool] = lambda record: True,
    is_enough: Callable[[], bool] = lambda: False,
    progress: Callable[[], str] = lambda: "",
) -> int:
    """Appends `work(item)` to `journal` for each item whose id is not there yet; returns how many got no verdict.

    A record of `kind` has its item's `id`. `settings` is all that the records depend on, and is pinned beside them.
    A record that fails `is_current` was made from another input: it stays in the journal, and counts for nothing.
    `observe` sees each of the others once, old and new. When `is_enough`, the jobs under way stay pending.
    """
    pending = journal.parent / "pending" / journal.stem
    failures: Counter[str] = Counter()
    in_a_row = 0
    done: set[str] = set()

    async def run(item: T) -> None:
        nonlocal in_a_row
        calls = pending / f"{storage.digest(item.id)}.jsonl"
        current_job.set(Job(item.id, calls))
        try:
            record = await work(item)
        except NoVerdict as error:
            if not isinstance(error, Unavailable):  # Replaying an unusable reply would only fail again.
                calls.unlink(missing_ok=True)
            failures[str(error)] += 1
            in_a_row += 1
            if in_a_row >= OUTAGE:
                raise CodiqError(f"{OUTAGE} {unit}s in a row got no verdict: {error}\n{_RETRY}") from None
            return
        in_a_row = 0
        storage.append(journal, record.model_dump_json())
        calls.unlink(missing_ok=True)
        observe(record)
        bar.set_postfix_str(progress(), refresh=False)
        bar.update()
        done.add(item.id)
        if is_enough():
            raise _Enough

    async def worker() -> None:
        for item in todo:
            await run(item)

    with storage.locked(journal.parent):
        storage.repair_journal(journal)
        if is_closed(journal):
            raise CodiqError(
                f"{journal} is from an earlier version of codiq-rl, whose verdicts can't be mixed with today's. "
                f"Choose another run_dir=, or move {journal.parent} away."
            )
        pending.mkdir(parents=True, exist_ok=True)
        storage.pin_settings(settings_file(journal), settings, started=journal.stat().st_size > 0)
        _unfinished_mark(journal).touch()
        for record in filter(is_current, storage.read_records(journal, kind)):
            done.add(record.id)  # type: ignore[attr-defined]
            observe(record)
        todo = (item for item in items if item.id not in done)
        initial = min(len(done), total or len(done))
        with (
            tqdm(total=total, initial=initial, unit=unit, smoothing=0.05, postfix=progress()) as bar,
            suppress(_Enough),
        ):
            await gather(worker() for _ in range(0 if is_enough() else concurrency))
        if unfinished := failures.total():
            total = total or len(done) + unfinished
            cause = failures.most_common(1)[0][0]
            message = f"{unfinished} of {total} {unit}s got no verdict, mostly: {cause}\n{_RETRY}"
            if unfinished > UNFINISHED_SHARE * total:
                raise CodiqError(message)
            log.warning(message)
        _unfinished_mark(journal).unlink()
    return unfinished


_RETRY = "Finished work is saved. Run the same command again to do the rest."


async def gather[V](calls: Iterable[Awaitable[V]]) -> list[V]:
    """Like `asyncio.gather`, but the first error ends the other calls before it is raised."""
    tasks = [asyncio.ensure_future(call) for call in calls]
    try:
        return await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


class Shared[V]:
    """The latest results of some work. Of many jobs that want the same result at once, one does the work."""

    def __init__(self, size: int) -> None:
        self._results: LRUCache[Hashable, V] = LRUCache(size)
        self._locks: WeakValueDictionary[Hashable, asyncio.Lock] = WeakValueDictionary()

    async def get(self, key: Hashable, work: Callable[[], Awaitable[V]]) -> V:
        async with self._locks.setdefault(key, asyncio.Lock()):
            if key not in self._results:
                self._results[key] = await work()
            return self._results[key]
