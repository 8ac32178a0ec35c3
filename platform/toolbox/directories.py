"""Scratch directories on disk, which the workers of a host share.

Whoever holds a directory has a shared `flock` on it, and the last to let go removes it. The kernel
drops a killed worker's locks, so a directory that nobody has locked is a leftover.
"""

import fcntl
import logging
import os
import re
import secrets
import shutil
import stat
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from uuid import UUID

STAMP_FILE = ".manyroom"
"""Says whose files these are, so that no worker hands out those from before a reset."""
OPEN_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_NAME = re.compile(r"manyroom-[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}(\.[0-9a-f]{16})?")

logger = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Directory:
    path: Path
    descriptor: int

    def is_in_place(self) -> bool:
        try:
            return os.path.samestat(self.path.lstat(), os.fstat(self.descriptor))
        except OSError:
            return False

    def release(self) -> None:
        """Let go, and remove it unless another worker holds it. This never raises."""
        try:
            # Unlocking first lets one of two workers that leave together have the exclusive lock.
            fcntl.flock(self.descriptor, fcntl.LOCK_UN)
            fcntl.flock(self.descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if self.is_in_place():
                shutil.rmtree(self.path)
        except (BlockingIOError, FileNotFoundError):
            pass
        except (OSError, RecursionError) as error:
            logger.warning("Could not remove the scratch directory %s: %s", self.path, error)
        finally:
            os.close(self.descriptor)


def temporary_folder() -> Path:
    return Path(tempfile.gettempdir())


def open_private(path: Path) -> int:
    """Open a directory, unless it is a link, someone else's, or open to others."""
    descriptor = os.open(path, OPEN_FOLDER)
    info = os.fstat(descriptor)
    if info.st_uid != os.geteuid() or stat.S_IMODE(info.st_mode) & 0o077:
        os.close(descriptor)
        raise PermissionError(f"{path} is not private to this user")
    return descriptor


def acquire(base: Path, session_id: UUID, stamp: str) -> Directory:
    """Hold the session's directory with that stamp, of 16 hex digits. Make it if need be."""
    name = f"manyroom-{session_id}"
    # The second name is for when a worker still holds the first under another stamp.
    usual, second = base / name, base / f"{name}.{stamp}"
    try:
        _prepare_base(base)
        return (
            _join(second, stamp)
            or _join(usual, stamp)
            or _make(usual, stamp)
            or _make(second, stamp)
            or _make_elsewhere(name, stamp)
        )
    except OSError as error:
        logger.warning("Could not make a scratch directory in %s: %s", base, error)
        return _make_elsewhere(name, stamp)


def remove_leftovers(folder: Path) -> None:
    """Remove this user's scratch directories that no process holds."""
    with suppress(OSError):
        for path in folder.iterdir():
            if _NAME.fullmatch(path.name):
                with suppress(OSError):
                    Directory(path, open_private(path)).release()


def _prepare_base(base: Path) -> None:
    base.mkdir(0o700, parents=True, exist_ok=True)
    if not {base.lstat().st_uid, base.stat().st_uid} <= {0, os.geteuid()}:
        raise PermissionError("it belongs to another user")


def _hold(path: Path) -> Directory | None:
    """None if it is not there, or is being removed."""
    try:
        directory = Directory(path, open_private(path))
    except FileNotFoundError:
        return None
    is_held = False
    try:
        with suppress(BlockingIOError):
            fcntl.flock(directory.descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
            is_held = directory.is_in_place()
    finally:
        if not is_held:
            os.close(directory.descriptor)
    return directory if is_held else None


def _join(path: Path, stamp: str) -> Directory | None:
    if directory := _hold(path):
        with suppress(OSError):
            if _stamp_of(directory) == stamp.encode():
                return directory
        directory.release()
    return None


def _make(path: Path, stamp: str) -> Directory | None:
    try:
        path.mkdir(0o700)
    except FileExistsError:
        return None
    if directory := _hold(path):
        opener = partial(os.open, mode=0o600, dir_fd=directory.descriptor)
        try:
            with open(STAMP_FILE, "xb", opener=opener) as file:
                file.write(stamp.encode())
        except OSError:
            directory.release()
            raise
    return directory


def _make_elsewhere(name: str, stamp: str) -> Directory:
    while True:  # A janitor may take it before it is locked.
        if directory := _make(temporary_folder() / f"{name}.{secrets.token_hex(8)}", stamp):
            return directory


def _stamp_of(directory: Directory) -> bytes:
    flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
    descriptor = os.open(STAMP_FILE, flags, dir_fd=directory.descriptor)
    try:
        return os.read(descriptor, 64)
    finally:
        os.close(descriptor)
