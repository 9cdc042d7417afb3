"""HTTP to a role's servers, with retries and fail-over.

This is aiohttp and not the `openai` client, whose retries can't change server and whose calls cost four times the CPU.
"""

import asyncio
import email.utils
import logging
import os
import random
import time
import urllib.request
from collections.abc import Callable
from typing import Any
from urllib.parse import urlsplit

import aiohttp
from pydantic_core import to_json

from codiq_rl.config import Role
from codiq_rl.errors import CodiqError, NoVerdict, Unavailable
from codiq_rl.jobs import current_job
from codiq_rl.llm.slots import FAULTS_BEFORE_REST, Server, Slots

log = logging.getLogger(__name__)


FIRST_PAUSE, LONGEST_PAUSE, LONGEST_RETRY_AFTER = 0.5, 30.0, 600.0
CONNECT_TIMEOUT = 10.0


class Refused(NoVerdict):
    """The server will never take this request as it is."""


class Fault(Unavailable):
    """One attempt failed, and another may succeed."""

    status = 0
    """0 if the server did not answer."""
    retry_after = 0.0


def pause(attempt: int) -> float:
    """Seconds to wait after a failed attempt, spread so that a crowd does not return all at once."""
    return min(LONGEST_PAUSE, FIRST_PAUSE * 2 ** min(attempt, 10)) * random.uniform(0.75, 1.25)


def _retry_after(header: str) -> float:
    try:
        seconds = float(header)
    except ValueError:
        date = email.utils.parsedate_tz(header)
        seconds = email.utils.mktime_tz(date) - time.time() if date else 0.0
    return min(max(0.0, seconds), LONGEST_RETRY_AFTER)


def _proxy(url: str) -> str | None:
    """The environment's proxy. Clusters often set one and forget to exempt loopback."""
    parts = urlsplit(url)
    if parts.hostname in ("localhost", "127.0.0.1", "::1") or urllib.request.proxy_bypass(parts.netloc):
        return None
    return urllib.request.getproxies().get(parts.scheme)


def _key(variable: str | None) -> str:
    key = os.environ.get(variable, "").strip() if variable else ""
    if not (key.isascii() and key.isprintable()):
        raise CodiqError(f"The environment variable {variable} holds characters that no key has.")
    return key


class Transport:
    """Each call brings the role whose timeout and retries apply, and a `read` that raises `ValueError` for a fault."""

    def __init__(self, role: Role, key: str | None) -> None:
        self.slots = Slots(role.url, role.concurrency)
        self._role = role
        self._keys = {url: _key(role.key_variable(url)) if key is None else key for url in role.url}
        self._proxies = {url: _proxy(url) for url in role.url}
        self._session: aiohttp.ClientSession | None = None

    def open(self) -> None:
        # Uvicorn closes a connection after five idle seconds; letting go first avoids a race with that.
        self._session = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=4))

    async def close(self) -> None:
        if self._session:
            await self._session.close()

    async def complete[T](self, body: dict[str, Any], read: Callable[[bytes], T], role: Role) -> T:
        """A chat completion from whichever server can give one."""
        job, attempt, failed = current_job.get(), 0, None
        while True:
            async with self.slots.take(job.id if job else None, avoid=failed) as server:
                try:
                    reply = await self._send(server, "chat/completions", body, read, role.timeout)
                    server.faults = 0
                    return reply
                except Fault as fault:
                    failed, wait, before = server, max(fault.retry_after, pause(attempt)), server.faults
                    server.failed(fault.retry_after)
                    if before < FAULTS_BEFORE_REST == server.faults:
                        log.warning("Requests keep failing, and are being retried: %s", fault)
                    if attempt == role.retries:
                        raise Unavailable(str(fault)) from None
            await asyncio.sleep(wait)
            attempt += 1

    async def ask[T](self, server: Server, path: str, body: object, read: Callable[[bytes], T], role: Role) -> T:
        """For checks at start-up: this server and no other, with a few quick retries."""
        for attempt in range(min(role.retries, 3)):
            try:
                return await self._send(server, path, body, read, role.timeout)
            except Fault as fault:
                server.failed()
                await asyncio.sleep(max(fault.retry_after, pause(attempt)))
        return await self._send(server, path, body, read, role.timeout)

    async def _send[T](self, server: Server, path: str, body: object, read: Callable[[bytes], T], timeout: float) -> T:
        assert self._session, "open() comes first"
        headers = {"Content-Type": "application/json"}
        if key := self._keys[server.url]:
            headers["Authorization"] = f"Bearer {key}"
        try:
            async with self._session.request(
                "GET" if body is None else "POST",
                f"{server.url}/{path}",
                data=None if body is None else to_json(body),
                headers=headers,
                proxy=self._proxies[server.url],
                timeout=aiohttp.ClientTimeout(total=timeout, sock_connect=CONNECT_TIMEOUT),
                allow_redirects=False,
            ) as response:
                content = await response.read()
        except (aiohttp.ClientError, OSError) as error:
            raise Fault(self._say(server, f"failed: {str(error) or f'no reply within {timeout:g} s'}")) from None
        problem = str(response.status)
        if response.status == 200:
            try:
                return read(content)
            except ValueError as error:
                problem = f"200, but with {error}"
        raise self._error(server, response, f"answered {problem}: {content.decode(errors='replace')}")

    def _error(self, server: Server, response: aiohttp.ClientResponse, text: str) -> Exception:
        status, role = response.status, self._role
        if status in (401, 403):
            variable = role.key_variable(server.url)
            place = f"the environment variable {variable}" if variable else "an environment variable"
            have = "refused the key in" if self._keys[server.url] else "wants a key. Put it in"
            return CodiqError(f"{server.url} {have} {place}. The role's api_key_env names the variable.")
        message = self._say(server, text)
        if status == 402:
            return CodiqError(f"{message}\nThe account needs more credit.")
        if status in (404, 405) or 300 <= status < 400:
            return CodiqError(f"{message}\nCheck the model's name, {role.model}, and the URL, which often ends in /v1.")
        if 400 <= status < 500 and status not in (408, 409, 429):
            return Refused(message)
        fault = Fault(message)
        fault.status, fault.retry_after = status, _retry_after(response.headers.get("Retry-After", ""))
        return fault

    def _say(self, server: Server, text: str) -> str:
        """Some servers quote the key in their errors."""
        if key := self._keys[server.url]:
            text = text.replace(key, "[key]")
        return f"{server.url} {' '.join(text.split())[:500]}"
