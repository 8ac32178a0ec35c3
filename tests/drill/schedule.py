"""Which faults strike, in which order and together with which others. The seed decides."""

import random
from dataclasses import dataclass

from tests.drill.cluster import LEASE_SECONDS

# They close every drill, each alone, since a move could hide what a fence or the sweeper does.
CLOSING = ("worker paused", "worker killed")
KINDS = (
    *("web killed", "web paused", "scheduler killed", "scheduler paused", *CLOSING),
    *("PostgreSQL restarted", "PostgreSQL halted", "PostgreSQL killed"),
    *("Valkey emptied", "Valkey killed", "workspace moved"),
    *(f"{who} {how}" for who in ("model", "callback") for how in ("error", "cut", "hang")),
)
AT_ONCE = 4
# The longer one outlasts what PostgreSQL allows a frozen transaction, and a role's heartbeat.
PAUSES = (LEASE_SECONDS + 1, 12)
OUTAGES = (0, LEASE_SECONDS + 1)


@dataclass(frozen=True)
class Fault:
    kind: str
    which: int = 0
    """Of a role's two processes."""
    pause_seconds: float = PAUSES[0]
    down_seconds: float = OUTAGES[0]


def volleys(seed, wants_more):
    """Lists of faults that strike together. A round has each kind once, and the first is mild."""
    dice = random.Random(seed)
    faults = [Fault(kind, dice.randrange(2)) for kind in KINDS if kind not in CLOSING]
    while faults:
        dice.shuffle(faults)
        yield from (faults[first : first + AT_ONCE] for first in range(0, len(faults), AT_ONCE))
        faults = [
            Fault(kind, dice.randrange(2), dice.choice(PAUSES), dice.choice(OUTAGES))
            for kind in (KINDS if wants_more() else ())
        ]
    yield from ([Fault(kind)] for kind in CLOSING)
