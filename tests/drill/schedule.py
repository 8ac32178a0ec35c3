"""Choose the order of the faults, and which happen together, from the seed."""

import random
from dataclasses import dataclass
from itertools import takewhile

from tests.drill.cluster import LEASE_SECONDS

# These faults end every drill, one at a time, because a concurrent move could hide a broken fence
# or sweeper.
FINAL_FAULTS = ("worker paused", "worker killed")
KINDS = (
    *("web killed", "web paused", "scheduler killed", "scheduler paused", *FINAL_FAULTS),
    *("PostgreSQL restarted", "PostgreSQL halted", "PostgreSQL killed"),
    *("Valkey emptied", "Valkey killed", "workspace moved"),
    *("plugin runner raises", "plugin stage raises", "model floods"),
    *("worker killed in a handoff", "workspace moved in a handoff", "subscriber dead"),
    *(
        f"{who} {how}"
        for who in ("model", "callback", "subscriber")
        for how in ("error", "cut", "hang")
    ),
)
AT_ONCE = 4
# The longer pause exceeds PostgreSQL's idle transaction timeout and a heartbeat's lifetime.
PAUSES = (LEASE_SECONDS + 1, 12)
OUTAGES = (0, LEASE_SECONDS + 1)


@dataclass(frozen=True)
class Fault:
    kind: str
    which: int = 0
    """The index of the target among the role's two processes, or of its workspace."""
    pause_seconds: float = PAUSES[0]
    down_seconds: float = OUTAGES[0]


def fault_batches(seed, wants_more):
    """Yield lists of faults to inject together.

    Each round has every kind once. The first round uses the shortest pauses and outages, and
    the last one ends as soon as `wants_more()` is false.
    """
    rng = random.Random(seed)
    faults = [Fault(kind, rng.randrange(2)) for kind in KINDS if kind not in FINAL_FAULTS]
    yield from _in_batches(faults, rng)
    while wants_more():
        faults = [
            Fault(kind, rng.randrange(2), rng.choice(PAUSES), rng.choice(OUTAGES)) for kind in KINDS
        ]
        yield from takewhile(lambda _: wants_more(), _in_batches(faults, rng))
    yield from ([Fault(kind)] for kind in FINAL_FAULTS)


def _in_batches(faults, rng):
    rng.shuffle(faults)
    return [faults[first : first + AT_ONCE] for first in range(0, len(faults), AT_ONCE)]
