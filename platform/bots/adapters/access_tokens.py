"""Short-lived access tokens, which all processes share and refresh early.

A token is kept encrypted, in Valkey and in each process that has used it. While Valkey is down,
each process fetches its own token.
"""

import asyncio
import json
import logging
import math
import secrets
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from django.core.exceptions import ImproperlyConfigured
from django.utils.crypto import salted_hmac

from bots.adapters.protocol import SendFailed
from tenants.encryption import decrypt, encrypt
from tenants.lib.valkey import BROKER_ERRORS, valkey_client

T = TypeVar("T")

EARLY_SECONDS = 300
"""A token is refreshed this long before it expires, or after half of its life if that is later."""
MAX_LIFE_SECONDS = 24 * 3600
RETRY_SECONDS = 10
"""The wait after a failed early refresh, and after a failure of Valkey."""
LOCK_SECONDS = 20
"""A lock outlasts a request's timeout. If its process dies, the others wait this long."""
POLL_SECONDS = 0.05
VALKEY_SECONDS = 1

# KEYS holds the token and its lock. A script returns a list, so that None means a failure.
_READ_SCRIPT = "return {redis.call('GET', KEYS[1]) or '', redis.call('PTTL', KEYS[1])}"
_WRITE_SCRIPT = "redis.call('SET', KEYS[1], ARGV[1], 'PX', ARGV[2]) return {}"
_LOCK_SCRIPT = "return {redis.call('SET', KEYS[2], ARGV[1], 'NX', 'PX', ARGV[2]) and 1 or 0}"
_UNLOCK_SCRIPT = """
if redis.call('GET', KEYS[2]) == ARGV[1] then redis.call('DEL', KEYS[2]) end
return {}
"""

logger = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class AccessToken:
    """A token as the network issues it."""

    value: str = field(repr=False)
    expires_in: float
    """The seconds for which it is valid."""


Fetch = Callable[[], Awaitable[AccessToken]]


class SharedToken:
    """The current access token for some credentials. Use it only on the process's event loop.

    `credentials` lists all that `fetch` sends, and the address to which it sends them. `fetch`
    raises `SendFailed` if it gets no token.
    """

    def __init__(self, credentials: Sequence[str], fetch: Fetch) -> None:
        digest = salted_hmac(__name__, json.dumps(list(credentials)), algorithm="sha256")
        self._key, self._fetch = f"manyroom:access-token:{digest.hexdigest()}", fetch

    async def get(self, refused: str = "") -> str:
        """Return a valid token. Give a token that the network has `refused` to replace it."""
        return await _cache.get(self._key, self._fetch, refused)

    async def call(
        self, request: Callable[[str], Awaitable[T]], is_refused: Callable[[T], bool]
    ) -> T:
        """Run `request` with the token. If that is refused, run it once more with a new one."""
        token = await self.get()
        response = await request(token)
        return await request(await self.get(token)) if is_refused(response) else response


@dataclass(frozen=True, slots=True)
class _Entry:
    """A cached token. Its times are on this process's monotonic clock."""

    encrypted: str = field(repr=False)
    refresh_at: float
    expires_at: float

    @classmethod
    def of(cls, encrypted: str, seconds_left: float) -> "_Entry":
        expires_at = time.monotonic() + seconds_left
        return cls(encrypted, expires_at - json.loads(decrypt(encrypted))["early"], expires_at)

    @property
    def token(self) -> str:
        return str(json.loads(decrypt(self.encrypted))["token"])

    def is_usable(self, refused: str) -> bool:
        try:
            return time.monotonic() < self.expires_at and self.token != refused
        except ImproperlyConfigured:  # The key that encrypted it has been retired.
            return False

    def is_fresh(self, refused: str) -> bool:
        return time.monotonic() < self.refresh_at and self.is_usable(refused)


class TokenCache:
    """One process's access to the tokens."""

    def __init__(self) -> None:
        self._entries: dict[str, _Entry] = {}
        self._refreshes: dict[str, asyncio.Task[_Entry]] = {}
        self._valkey_retry_at = 0.0

    async def get(self, key: str, fetch: Fetch, refused: str) -> str:
        while True:
            entry, running = self._entries.get(key), self._refreshes.get(key)
            if entry and (entry.is_usable(refused) if running else entry.is_fresh(refused)):
                return entry.token
            if running is None:
                break
            # That refresh may have begun before the refusal, and so may end with the same token.
            if (token := (await asyncio.shield(running)).token) != refused:
                return token
        # Other callers wait for this refresh too, so it goes on if this caller is cancelled.
        running = self._refreshes[key] = asyncio.create_task(self._refresh(key, fetch, refused))
        running.add_done_callback(lambda task: task.cancelled() or task.exception())
        return (await asyncio.shield(running)).token

    async def _refresh(self, key: str, fetch: Fetch, refused: str) -> _Entry:
        try:
            entry = await self._read_or_fetch(key, fetch, refused)
        finally:
            del self._refreshes[key]
        now = time.monotonic()
        self._entries = {k: v for k, v in self._entries.items() if v.expires_at > now}
        self._entries[key] = entry
        return entry

    async def _read_or_fetch(self, key: str, fetch: Fetch, refused: str) -> _Entry:
        owner = secrets.token_hex(16)
        while True:
            is_locked_out = await self._run(_LOCK_SCRIPT, key, owner, LOCK_SECONDS * 1000) == [0]
            try:
                known = [await self._read(key), self._entries.get(key)]
                old = next((each for each in known if each and each.is_usable(refused)), None)
                if old and (is_locked_out or old.is_fresh(refused)):
                    return old
                if not is_locked_out:
                    return await self._fetch(key, fetch, old)
            finally:
                if not is_locked_out:
                    await self._run(_UNLOCK_SCRIPT, key, owner)
            await asyncio.sleep(POLL_SECONDS)

    async def _fetch(self, key: str, fetch: Fetch, old: _Entry | None) -> _Entry:
        """Fetch and share a new token. If that fails for now, keep the old one while it lasts."""
        try:
            issued = await fetch()
        except SendFailed as failure:
            if not (failure.retryable and old and old.is_usable("")):
                raise
            logger.warning("An access token could not be refreshed early: %s", failure)
            return replace(old, refresh_at=time.monotonic() + RETRY_SECONDS)
        if not (issued.value and issued.expires_in > 0):
            raise SendFailed("The network issued an access token that is empty or has expired.")
        life = min(issued.expires_in, MAX_LIFE_SECONDS)
        stored = {"token": issued.value, "early": min(EARLY_SECONDS, life / 2)}
        entry = _Entry.of(encrypt(json.dumps(stored)), life)
        await self._run(_WRITE_SCRIPT, key, entry.encrypted, math.ceil(life * 1000))
        return entry

    async def _read(self, key: str) -> _Entry | None:
        encrypted, milliseconds = await self._run(_READ_SCRIPT, key) or (b"", 0)
        try:
            return _Entry.of(encrypted.decode(), milliseconds / 1000) if encrypted else None
        except ImproperlyConfigured:  # The key that encrypted it has been retired.
            return None

    async def _run(self, script: str, key: str, *arguments: str | int) -> Any:
        """Return the script's result, or None if Valkey is down or has failed recently."""
        if time.monotonic() < self._valkey_retry_at:
            return None
        try:
            async with asyncio.timeout(VALKEY_SECONDS):
                return await valkey_client().eval(script, 2, key, f"{key}:lock", *arguments)
        except BROKER_ERRORS as error:
            logger.warning("Valkey failed, so this process keeps its own access tokens: %r", error)
            self._valkey_retry_at = time.monotonic() + RETRY_SECONDS
            return None


_cache = TokenCache()
