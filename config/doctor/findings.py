"""Running one check, and printing its line."""

import threading
from collections.abc import Callable
from concurrent.futures import Future

from django.core.exceptions import ImproperlyConfigured

from config.runtime.errors import SetupError

PATIENCE_SECONDS = 10

Check = Callable[[], str]
"""Returns what it found. If that is wrong, it raises `SetupError` with the cause and the remedy."""


class Note(str):
    """A finding that is worth knowing, but no fault."""


class Findings:
    def __init__(self) -> None:
        self.faults = 0

    def check(self, name: str, check: Check) -> bool:
        """Whether it passed. It runs in a thread that can be left behind, whatever it waits for."""
        outcome: Future[str] = Future()
        thread = threading.Thread(target=_settle, args=(outcome, check), daemon=True)
        thread.start()
        thread.join(PATIENCE_SECONDS)
        if not outcome.done():
            self.fault(
                name, f"No answer in {PATIENCE_SECONDS} s. Look for a stalled server or disk."
            )
        elif error := outcome.exception():
            self.fault(name, _wording(error))
        else:
            _print("note" if isinstance(outcome.result(), Note) else "ok", name, outcome.result())
            return True
        return False

    def fault(self, name: str, text: str) -> None:
        self.faults += 1
        _print("WRONG", name, text)

    def skip(self, name: str, why: str) -> None:
        _print("skip", name, why)


def _settle(outcome: Future[str], check: Check) -> None:
    try:
        outcome.set_result(check())
    except Exception as error:  # noqa: BLE001 - whatever goes wrong is a finding
        outcome.set_exception(error)


def _wording(error: BaseException) -> str:
    if isinstance(error, SetupError | ImproperlyConfigured):
        return str(error)
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}. Run this as the user that runs Manyroom."
    # Another library's message may quote a secret, but the database's main one quotes none here.
    from_database = getattr(
        getattr(error.__cause__ or error, "diag", None), "message_primary", None
    )
    cause = from_database or type(error).__name__
    return f"The check failed: {cause}. See the log of the server that it asks."


def _print(verdict: str, name: str, text: str) -> None:
    print(f"{verdict:<6}{name:<16}{' '.join(text.split())}", flush=True)
