"""Files inside one directory, and never outside it. All of this blocks.

A path is opened one name at a time, each relative to the open folder before it and never through
a link. So there is no moment between a check and a use in which a link could be swapped in.
"""

import errno
import os
import secrets
import stat
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path, PurePosixPath

from django.conf import settings

from toolbox.directories import OPEN_FOLDER, STAMP_FILE, open_private
from toolbox.protocol import ToolError

MAX_DEPTH = 8
MAX_ENTRIES = 1000
MAX_NAME_BYTES = 255

_A_LINK = "it is a link, or lies behind one"
_REASONS = {
    errno.ENOENT: "there is no such file or folder",
    errno.ELOOP: _A_LINK,
    errno.ENOTDIR: "a file or a link is where a folder should be",
}
_writing = threading.Lock()  # Or two writes could each fit the cap, and together not.


def read(directory: Path, path: str, max_bytes: int) -> bytes:
    *folders, name = _names_of_file(path)
    with _explained(path), _folder(directory, folders) as folder:
        # Without O_NONBLOCK, opening a pipe would wait for ever.
        descriptor = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
        try:
            _require_plain_file(os.fstat(descriptor), path)
            with open(descriptor, "rb", closefd=False) as file:
                content = file.read(max_bytes + 1)
        finally:
            os.close(descriptor)
    if len(content) > max_bytes:
        raise _unusable(path, f"it is larger than {max_bytes:,} bytes")
    return content


def write(directory: Path, path: str, content: bytes) -> None:
    """Make or replace a file, whole or not at all."""
    *folders, name = names = _names_of_file(path)
    with _writing, _explained(path):
        _require_room(directory, names, len(content))
        with _folder(directory, folders, make=True) as folder:
            with suppress(FileNotFoundError):
                _require_plain_file(os.lstat(name, dir_fd=folder), path)
            # A rename replaces a link, where opening the name would write through it.
            draft = f"{STAMP_FILE}-{secrets.token_hex(8)}"
            try:
                with open(draft, "xb", opener=partial(os.open, mode=0o600, dir_fd=folder)) as file:
                    file.write(content)
                os.rename(draft, name, src_dir_fd=folder, dst_dir_fd=folder)
            finally:
                with suppress(FileNotFoundError):
                    os.unlink(draft, dir_fd=folder)


def sizes(directory: Path, path: str) -> dict[str, int]:
    """The size of each plain file under a folder, by its path in the directory."""
    names = _names_in(path)
    with _explained(path), _folder(directory, names) as folder:
        return {
            "/".join(found): info.st_size
            for found, info in _walk(folder, names)
            if stat.S_ISREG(info.st_mode) and info.st_nlink == 1
        }


def _names_in(path: str) -> tuple[str, ...]:
    names = PurePosixPath(path).parts
    if path.startswith("/") or ".." in names:
        raise _unusable(path, "a path must be relative, and hold no “..”")
    if not path.isprintable():
        raise _unusable(path, "it holds a character that cannot be printed")
    if len(names) > MAX_DEPTH:
        raise _unusable(path, f"it is more than {MAX_DEPTH} names deep")
    for name in names:
        if len(name.encode()) > MAX_NAME_BYTES:
            raise _unusable(path, f"a name is longer than {MAX_NAME_BYTES} bytes")
        if name.casefold().startswith(STAMP_FILE):
            raise _unusable(path, f"names that begin with {STAMP_FILE} are reserved")
    return names


def _names_of_file(path: str) -> tuple[str, ...]:
    if not (names := _names_in(path)) or path.endswith("/"):
        raise _unusable(path, "it names no file")
    return names


@contextmanager
def _folder(directory: Path, names: Sequence[str], make: bool = False) -> Iterator[int]:
    with ExitStack() as opened:
        folder = open_private(directory)
        opened.callback(os.close, folder)
        for name in names:
            if make:
                with suppress(FileExistsError):
                    os.mkdir(name, 0o700, dir_fd=folder)
            folder = os.open(name, OPEN_FOLDER, dir_fd=folder)
            opened.callback(os.close, folder)
        yield folder


def _walk(folder: int, names: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], os.stat_result]]:
    for inner, folders, files, descriptor in os.fwalk(dir_fd=folder):
        for name in folders + files:
            if not name.startswith(STAMP_FILE):
                with suppress(FileNotFoundError):
                    info = os.lstat(name, dir_fd=descriptor)
                    yield (*names, *PurePosixPath(inner).parts, name), info


def _require_plain_file(info: os.stat_result, path: str) -> None:
    if stat.S_ISDIR(info.st_mode):
        raise _unusable(path, "it is a folder")
    if stat.S_ISLNK(info.st_mode) or info.st_nlink > 1:
        raise _unusable(path, _A_LINK)
    if not stat.S_ISREG(info.st_mode):
        raise _unusable(path, "it is not a plain file")


def _require_room(directory: Path, names: tuple[str, ...], size: int) -> None:
    with _folder(directory, ()) as root:
        after = {
            found: 0 if stat.S_ISDIR(info.st_mode) else info.st_size
            for found, info in _walk(root, ())
        }
    after = {names[:depth]: 0 for depth in range(1, len(names))} | after | {names: size}
    if len(after) > MAX_ENTRIES:
        raise ToolError(f"The directory may hold {MAX_ENTRIES:,} files and folders at most.")
    if sum(after.values()) > settings.SCRATCH_BYTES:
        raise ToolError(
            f"The directory may hold {settings.SCRATCH_BYTES:,} bytes at most. "
            "Replace a file with a shorter one to make room."
        )


@contextmanager
def _explained(path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:  # Its own message would name paths of the host.
        code = error.errno or errno.EACCES
        raise _unusable(path, _REASONS.get(code) or os.strerror(code).lower()) from None


def _unusable(path: str, reason: str) -> ToolError:
    return ToolError(f"Cannot use {path[:200]!r}: {reason}.")
