"""Record every model call where it is made, so that none is missed, however it ends.

A call belongs to the ledger that its task, or a parent task, opened with `charging_to()`. Without
one, it is saved at once as the workspace's own usage.
"""

import asyncio
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator
from contextlib import asynccontextmanager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from decimal import Decimal
from math import ceil
from typing import Any, Self
from uuid import UUID

from providers.costs.calculation import load_prices, price_call
from providers.models import Provider
from providers.protocol import Receipt
from tenants.lib.money import dollars_to_json

CHAT, EMBEDDING, TRANSCRIPTION = "chat", "embedding", "transcription"
BYTES_PER_TOKEN = 4
"""This gives the counts of a server that reports none."""
MAX_NAME_LENGTH = 200
_COUNTS = ("calls", "input_tokens", "output_tokens", "cached_tokens")
_AMOUNT = re.compile(r"[0-9]{1,15}(\.[0-9]{1,12})?")


@dataclass(frozen=True, slots=True)
class Charge:
    """One or more calls to one model, and what they cost."""

    kind: str
    model: str
    provider: str = ""
    is_shared: bool = False
    """Whether the operator's key paid for it."""
    cost: Decimal | None = None
    """None means that the price is unknown."""
    calls: int = 1
    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0
    """The part of `input_tokens` that was read from the server's cache."""
    estimated: bool = False

    def to_json(self) -> dict[str, Any]:
        names = ("kind", "model", "provider", "is_shared", *_COUNTS, "estimated")
        return {name: getattr(self, name) for name in names} | {"cost": dollars_to_json(self.cost)}

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Self:
        cost: Any = None if data["cost"] is None else Decimal(data["cost"])
        return cls(**data | {"cost": cost})


def is_charge(data: Any) -> bool:
    """Return whether untrusted JSON is what `Charge.to_json()` gives."""
    model = Charge(CHAT, "").to_json()
    if not (isinstance(data, dict) and data.keys() == model.keys()):
        return False
    cost = data["cost"]
    return (
        all(type(data[name]) is type(model[name]) for name in model if name != "cost")
        and data["kind"] in (CHAT, EMBEDDING, TRANSCRIPTION)
        and max(len(data["model"]), len(data["provider"])) <= MAX_NAME_LENGTH
        and all(0 <= data[name] < 2**50 for name in _COUNTS)
        and (cost is None or (isinstance(cost, str) and bool(_AMOUNT.fullmatch(cost))))
    )


def merge_charges(charges: Iterable[Charge]) -> list[Charge]:
    """Add up the charges for each model. Those with an unknown price stay apart."""
    merged: dict[object, Charge] = {}
    for new in charges:
        key = new.kind, new.model, new.provider, new.is_shared, new.cost is None
        if old := merged.get(key):
            sums: dict[str, Any] = {n: getattr(old, n) + getattr(new, n) for n in _COUNTS}
            cost = None if old.cost is None or new.cost is None else old.cost + new.cost
            new = replace(old, cost=cost, estimated=old.estimated or new.estimated, **sums)
        merged[key] = new
    return list(merged.values())


def known_cost(charges: Iterable[Charge]) -> Decimal:
    return sum((each.cost for each in charges if each.cost), Decimal(0))


def total_cost(charges: list[Charge]) -> Decimal | None:
    """Return the dollars for all the charges, or None if any price is unknown."""
    return None if any(each.cost is None for each in charges) else known_cost(charges)


@dataclass(slots=True)
class Call:
    """A model call. It can be priced at any moment, even while it streams."""

    provider: Provider
    model: str
    kind: str
    estimate_input: Callable[[], int] | None = None
    receipt: Receipt = field(default_factory=Receipt)
    written_bytes: int = 0
    is_complete: bool = False
    started_at: datetime = field(default_factory=lambda: datetime.now(UTC))
    _final_receipt: tuple[Receipt, bool] | None = None
    _final_charge: Charge | None = None

    def end(self) -> None:
        """Fix the counts, and let go of the prompt that `estimate_input` holds."""
        self._final_receipt, self.estimate_input = self._with_estimates(), None

    def charge(self) -> Charge:
        if self._final_charge:
            return self._final_charge
        final = self._final_receipt
        receipt, estimated = final or self._with_estimates()
        charge = Charge(
            self.kind,
            self.model[:MAX_NAME_LENGTH],
            self.provider.name,
            self.provider.is_shared,
            price_call(self.provider, self.model, receipt, self.started_at),
            input_tokens=receipt.input_tokens,
            output_tokens=receipt.output_tokens,
            cached_tokens=receipt.cached_parts[0],
            estimated=estimated,
        )
        self._final_charge = charge if final else None
        return charge

    def _with_estimates(self) -> tuple[Receipt, bool]:
        estimate_input, reported = self.estimate_input, replace(self.receipt)
        read, written = reported.input_tokens, reported.output_tokens
        if estimate_input and not read:
            read = estimate_input()
        if not (self.is_complete and written):  # An early count covers only the first tokens.
            written = max(written, ceil(self.written_bytes / BYTES_PER_TOKEN))
        receipt = replace(reported, input_tokens=read, output_tokens=written)
        return receipt, receipt != reported


class Ledger:
    """The model calls of one piece of work. Its owner must save them."""

    def __init__(self, earlier: Iterable[dict[str, Any]] = ()) -> None:
        self._earlier = [Charge.from_json(each) for each in earlier]
        self.calls: list[Call] = []

    def charges(self) -> list[Charge]:
        """Return the charges so far. Any thread may call this."""
        accepted = [call.charge() for call in self.calls[:] if call.receipt.is_accepted]
        return merge_charges([*self._earlier, *accepted])

    def to_json(self) -> list[dict[str, Any]]:
        return [charge.to_json() for charge in self.charges()]


CALL_RECORDERS: list[Callable[[UUID, Call], Awaitable[None]]] = []
"""Functions by which a higher app saves a workspace's call that belongs to no ledger."""

_ledger: ContextVar[Ledger | None] = ContextVar("ledger", default=None)
_saving: set[asyncio.Future[None]] = set()


@contextmanager
def charging_to(ledger: Ledger) -> Iterator[Ledger]:
    """Add the model calls of this block, and of the tasks that it starts, to the ledger."""
    token = _ledger.set(ledger)
    try:
        yield ledger
    finally:
        _ledger.reset(token)


@asynccontextmanager
async def recording(call: Call) -> AsyncIterator[Call]:
    """Record the call that this block makes. It costs nothing unless its receipt is accepted."""
    await load_prices(call.provider, call.model)
    if ledger := _ledger.get():
        ledger.calls.append(call)
    try:
        yield call
    finally:
        call.end()
        workspace_id = None if call.provider._state.adding else call.provider.workspace_id
        if not ledger and call.receipt.is_accepted and workspace_id:
            for record in CALL_RECORDERS:
                _saving.add(task := asyncio.ensure_future(record(workspace_id, call)))
                task.add_done_callback(_saving.discard)
                await asyncio.shield(task)
