"""Run work on untrusted files in subprocesses, to contain crashes, hangs and high memory use.

A subprocess exits when its standard input is closed, so it does not outlive its parent.
"""

import asyncio
import faulthandler
import io
import logging
import os
import pickle
import re
import resource
import signal
import sys
import traceback
import warnings
from collections.abc import Callable
from contextlib import redirect_stdout, suppress
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

T = TypeVar("T")

MEMORY_BYTES = 2 * 2**30
IDLE_SECONDS = 30
WALL_TIME_FACTOR = 15
"""A call's wall-clock timeout, as a multiple of its CPU time limit."""
_SECRET_PREFIXES = ("MANYROOM_", "AWS_", "DATABASE_URL", "REDIS_URL", "OPENAI_API_KEY")
MAX_ERROR_BYTES = 4000
_SECRET_NAME = re.compile("KEY|TOKEN|SECRET|PASSWORD|PROXY", re.IGNORECASE)

logger = logging.getLogger(__name__)


class SubprocessFailed(Exception):
    """The work exceeded a limit or crashed. The message is safe to show to the workspace."""


class _ErrorOutput:
    """A pipe for a subprocess's standard error, of which only the end is kept."""

    def __init__(self) -> None:
        self._reader, self.writer = os.pipe()
        self._tail, self._is_open = b"", True
        os.set_blocking(self._reader, False)
        asyncio.get_running_loop().add_reader(self._reader, self._read)

    def _read(self) -> None:
        if not self._is_open:
            return
        with suppress(BlockingIOError):
            if data := os.read(self._reader, 2**20):
                # Twice the limit is kept, so that a secret at the cut is still recognised.
                self._tail = (self._tail + data)[-2 * MAX_ERROR_BYTES :]
            else:
                self._is_open = False
                asyncio.get_running_loop().remove_reader(self._reader)
                os.close(self._reader)

    def take(self) -> str:
        """Return the output since the last call, without the environment's secrets."""
        self._read()
        tail, self._tail = self._tail, b""
        for name, value in os.environ.items() if tail else ():
            if len(value) >= 8 and (_SECRET_NAME.search(name) or name.startswith(_SECRET_PREFIXES)):
                tail = tail.replace(os.fsencode(value), b"*" * len(value))
        return tail[-MAX_ERROR_BYTES:].decode(errors="replace").strip()


class SubprocessPool:
    """A pool of subprocesses.

    `seconds` limits CPU time, because on a busy machine a subprocess may wait much longer.
    """

    def __init__(self, most: int, seconds: float, niceness: int) -> None:
        self.seconds, self._niceness = seconds, niceness
        self._semaphore = asyncio.Semaphore(most)
        self._idle: dict[asyncio.subprocess.Process, asyncio.TimerHandle] = {}
        self._errors = WeakKeyDictionary[asyncio.subprocess.Process, _ErrorOutput]()

    async def call(self, work: Callable[..., T], *arguments: Any) -> T:
        """Run `work(*arguments)` in a subprocess. The module of `work` must not need Django."""
        async with self._semaphore:
            child = await self._acquire_process()
            try:
                async with asyncio.timeout(WALL_TIME_FACTOR * self.seconds):
                    has_raised, outcome, notes = await _send_and_receive(
                        child, (work, arguments, self.seconds)
                    )
            except (EOFError, ConnectionError):
                if (status := await child.wait()) == -signal.SIGPROF:
                    raise SubprocessFailed(
                        f"Processing took longer than {self.seconds} s."
                    ) from None
                output = self._errors[child].take()
                logger.error("A subprocess ended with status %d. Its output: %r", status, output)
                raise SubprocessFailed(
                    f"The subprocess crashed ({_describe_status(status)}). "
                    "The server's log has its error output."
                ) from None
            except BaseException as error:
                with suppress(ProcessLookupError):
                    child.kill()
                if isinstance(error, TimeoutError):
                    raise SubprocessFailed(
                        "The server was too busy to finish processing."
                    ) from None
                raise
            self._errors[child].take()  # A later crash must not be logged with this file's output.
            for note in notes:
                logger.warning("A subprocess reported: %s", note)
            timer = asyncio.get_running_loop().call_later(IDLE_SECONDS, self._stop_idle, child)
            self._idle[child] = timer
        if has_raised:
            raise outcome
        return outcome  # type: ignore[no-any-return]

    async def _acquire_process(self) -> asyncio.subprocess.Process:
        while self._idle:
            child, timer = self._idle.popitem()
            timer.cancel()
            if child.returncode is None:
                return child
        environment = {k: v for k, v in os.environ.items() if not k.startswith(_SECRET_PREFIXES)}
        errors = _ErrorOutput()
        try:
            child = await asyncio.create_subprocess_exec(
                *(sys.executable, "-P", "-m", __name__, str(self._niceness)),
                stdin=asyncio.subprocess.PIPE,
                stdout=asyncio.subprocess.PIPE,
                stderr=errors.writer,
                env={**environment, "OPENBLAS_NUM_THREADS": "1"},
            )
        finally:
            os.close(errors.writer)
        self._errors[child] = errors
        return child

    def _stop_idle(self, child: asyncio.subprocess.Process) -> None:
        del self._idle[child]
        with suppress(ProcessLookupError):
            child.kill()


indexing_pool = SubprocessPool(most=2, seconds=120, niceness=19)
answering_pool = SubprocessPool(most=max(2, (os.cpu_count() or 0) // 2), seconds=20, niceness=5)


def _describe_status(status: int) -> str:
    return f"exit status {status}" if status >= 0 else f"signal {-status}"


async def _send_and_receive(child: asyncio.subprocess.Process, request: Any) -> Any:
    assert child.stdin is not None and child.stdout is not None
    child.stdin.write(pickle.dumps(request))
    await child.stdin.drain()
    size = int.from_bytes(await child.stdout.readexactly(8))
    return pickle.loads(await child.stdout.readexactly(size))


def _limit_process(niceness: int) -> list[str]:
    """Lower this process's priority and memory limit. Return a note for each that was refused."""
    notes = []
    try:
        os.nice(niceness)
    except OSError as error:
        notes.append(f"The priority could not be lowered ({error}).")
    try:
        resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_BYTES, MEMORY_BYTES))
    except (ValueError, OSError) as error:  # macOS refuses a limit below what is mapped already.
        notes.append(f"The memory limit could not be set ({error}).")
    return notes


def _describe_error(error: BaseException) -> str:
    """Name an error and where it was raised, but not its message, which can quote the file."""
    frames = traceback.extract_tb(error.__traceback__)[-10:]
    places = ", ".join(f"{each.filename}:{each.lineno}" for each in frames)
    return f"{type(error).__name__} was raised at {places}."


def _serve(niceness: int) -> None:
    # Pickle must not name this class `__main__.SubprocessFailed`.
    from research.subprocesses import SubprocessFailed

    notes = _limit_process(niceness)
    faulthandler.enable(all_threads=False)
    # The error output may be logged, and parsers' warnings can quote the file.
    logging.disable()
    warnings.simplefilter("ignore")
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C must not mark the file as failed.
    requests, replies = os.fdopen(0, "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # A library that prints must not corrupt the replies.
    while requests.peek(1):
        work, arguments, seconds = pickle.load(requests)
        signal.setitimer(signal.ITIMER_PROF, seconds)  # SIGPROF terminates the process.
        outcome: tuple[bool, Any]
        try:
            with redirect_stdout(io.StringIO()):
                outcome = False, work(*arguments)
        except MemoryError:
            outcome = (
                True,
                SubprocessFailed(f"Processing needs over {MEMORY_BYTES >> 30} GiB of memory."),
            )
        except Exception as error:  # noqa: BLE001 - a parser's error fails only this file
            is_ours = type(error).__module__.startswith("research.")
            message = f"Processing raised {type(error).__name__}."
            outcome = True, error if is_ours else SubprocessFailed(message)
            if cause := error.__cause__ if is_ours else error:
                notes.append(_describe_error(cause))
        signal.setitimer(signal.ITIMER_PROF, 0)
        reply, notes = pickle.dumps((*outcome, notes)), []
        replies.write(len(reply).to_bytes(8) + reply)
        replies.flush()


if __name__ == "__main__":
    _serve(int(sys.argv[1]))
