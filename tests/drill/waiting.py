import asyncio
import time

# Past the sweeper's longest pause, a callback's timeout and a frozen transaction's, together.
PATIENCE_SECONDS = 75


class Stalled(Exception):
    pass


async def until(look, what, every=0.05):
    """Poll until `look` gives something true, and return that."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (found := look()):
        if time.monotonic() > deadline:
            raise Stalled(f"Waited {PATIENCE_SECONDS} s in vain for {what}")
        await asyncio.sleep(every)
    return found
