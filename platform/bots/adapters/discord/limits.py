"""What this process knows of Discord's HTTP limits.

10,000 answers of 401, 403 or 429 in ten minutes block our address, and so every workspace.
"""

import time
from collections import Counter, deque
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, Generic, TypeVar

from bots.adapters.calls import Answer
from bots.adapters.protocol import SendFailed

T = TypeVar("T")

WINDOW_SECONDS = 600
INVALID_PER_PROCESS = 500
INVALID_PER_BOT = 50
BUDGET_RETRY_SECONDS = 15

BAD_TOKEN_SECONDS = 24 * 3600
FORBIDDEN_SECONDS = 60
BUCKET_NAME_SECONDS = 3600
LONGEST_HOLD_SECONDS = 24 * 3600
MAX_REMEMBERED = 10_000

_PROCESS = object()


@dataclass(frozen=True, slots=True)
class Request:
    account: str
    route: str
    channel: tuple[str, ...]
    fields: frozenset[str]
    """Those of its body. A file or a quote needs a permission of its own."""


class Budget:
    """Of invalid requests. A workspace may use no more than stays free, and a bot its share."""

    def __init__(self) -> None:
        self._used: Counter[Hashable] = Counter()
        self._spent: deque[tuple[float, Hashable, Hashable]] = deque()

    @contextmanager
    def risking(self, workspace: Hashable, bot: Hashable) -> Iterator[Callable[[], None]]:
        """A request counts while it is under way, so that no burst overshoots.

        It goes on counting if the function that this yields is called.
        """
        while self._spent and self._spent[0][0] <= time.monotonic() - WINDOW_SECONDS:
            self._count(-1, *self._spent.popleft()[1:])
        free = INVALID_PER_PROCESS - self._used[_PROCESS]
        if self._used[workspace] >= free or self._used[bot] >= INVALID_PER_BOT:
            raise SendFailed(
                "Discord has refused too many requests of late, so this one waits.",
                retry_after=BUDGET_RETRY_SECONDS,
            )

        def spend() -> None:
            self._count(1, workspace, bot)
            self._spent.append((time.monotonic(), workspace, bot))

        self._count(1, workspace, bot)
        try:
            yield spend
        finally:
            self._count(-1, workspace, bot)

    def _count(self, change: int, workspace: Hashable, bot: Hashable) -> None:
        for key in (_PROCESS, workspace, bot):
            self._used[key] += change
            if not self._used[key]:
                del self._used[key]


class _Memory(Generic[T]):
    """Each value is forgotten after its time, or once it is the oldest of too many."""

    def __init__(self) -> None:
        self._entries: dict[Hashable, tuple[float, T]] = {}

    def keep(self, key: Hashable, value: T, seconds: float) -> None:
        self._entries.pop(key, None)
        self._entries[key] = time.monotonic() + seconds, value
        if len(self._entries) > MAX_REMEMBERED:
            del self._entries[next(iter(self._entries))]

    def seconds_left(self, key: Hashable) -> float:
        return max(0, self._entries[key][0] - time.monotonic()) if key in self._entries else 0

    def get(self, key: Hashable) -> T | None:
        return self._entries[key][1] if self.seconds_left(key) else None


budget = Budget()
_refusals = _Memory[Answer]()
_bucket_names = _Memory[str]()
_holds = _Memory[None]()


def is_invalid(answer: Answer) -> bool:
    return answer.status in (401, 403, 429) and answer.headers.get("X-RateLimit-Scope") != "shared"


def is_global(answer: Answer) -> bool:
    """A 429 that does not say comes from the proxy in front of Discord, and is for all routes."""
    return answer.status == 429 and answer.body.get("global") is not False


def standing_refusal(request: Request) -> Answer | None:
    return _refusals.get(request.account) or _refusals.get(request)


def require_free(request: Request) -> None:
    for key in (request.account, _bucket(request)):
        if wait := _holds.seconds_left(key):
            failure = SendFailed("Discord has asked this bot to wait.", retry_after=wait)
            failure.holds_all_chats = key == request.account
            raise failure


def learn(request: Request, answer: Answer) -> None:
    if name := answer.headers.get("X-RateLimit-Bucket"):
        _bucket_names.keep((request.account, request.route), name[:100], BUCKET_NAME_SECONDS)
    if answer.headers.get("X-RateLimit-Remaining") == "0":
        _hold(_bucket(request), _seconds(answer.headers.get("X-RateLimit-Reset-After")))
    if answer.status == 429:
        wait = _seconds(answer.body.get("retry_after")) or _seconds(answer.retry_after) or 1
        _hold(request.account if is_global(answer) else _bucket(request), wait)
    elif answer.status == 401:
        _refusals.keep(request.account, _abridged(answer), BAD_TOKEN_SECONDS)
    elif answer.status == 403:
        # Or anyone could spend the bot's share, by mentioning it where it may not write.
        _refusals.keep(request, _abridged(answer), FORBIDDEN_SECONDS)


def _bucket(request: Request) -> Hashable:
    """Routes share a limit if Discord gives them the same name."""
    name = _bucket_names.get((request.account, request.route)) or request.route
    return request.account, name, request.channel


def _hold(key: Hashable, seconds: float) -> None:
    _holds.keep(key, None, max(seconds, _holds.seconds_left(key)))


def _seconds(value: Any) -> float:
    try:
        return min(float(value), LONGEST_HOLD_SECONDS) if float(value) > 0 else 0
    except (TypeError, ValueError, OverflowError):
        return 0


def _abridged(answer: Answer) -> Answer:
    """What is kept must be small, whatever the server sent."""
    code, message = answer.body.get("code"), answer.body.get("message")
    body = {
        "code": code if isinstance(code, int) else 0,
        "message": message if isinstance(message, str) and len(message) <= 300 else "",
    }
    return replace(answer, body=body, headers={})
