import time


def eventually(look, seconds=30):
    """Poll until `look` gives something true, and return that."""
    deadline = time.monotonic() + seconds
    while not (found := look()):
        assert time.monotonic() < deadline, f"Still {found!r} after {seconds} s"
        time.sleep(0.02)
    return found
