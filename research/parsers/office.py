"""What the parsers of spreadsheets and presentations share: their containers, and styled text."""

import io
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import groupby
from typing import NamedTuple
from zipfile import ZipFile

from research.parsers.protocol import ParseWarning, Unreadable

MAX_UNPACKED_BYTES = 200 * 1024 * 1024

_LISTED = 10
_LINK_SCHEMES = ("http://", "https://", "mailto:", "tel:")


class Run(NamedTuple):
    """A piece of text in one style."""

    text: str
    is_struck: bool = False
    is_superscript: bool = False
    address: str = ""


def open_archive(content: bytes) -> ZipFile:
    archive = ZipFile(io.BytesIO(content))
    if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED_BYTES:
        raise Unreadable(f"The file unpacks to over {MAX_UNPACKED_BYTES >> 20} MiB.")
    return archive


@contextmanager
def reporting_damage(kind: str) -> Iterator[None]:
    try:
        yield
    except (Unreadable, MemoryError):
        raise
    except Exception as error:  # The libraries raise errors of every type for a damaged file.
        raise Unreadable(f"The file is damaged, truncated or not {kind}.") from error


def join_runs(runs: Iterable[Run]) -> str:
    """Return the text without what is struck out, with `^` for superscripts, and with links."""
    text = ""
    kept = (run for run in runs if run.text and not run.is_struck)
    for address, linked in groupby(kept, lambda run: run.address):
        label = ""
        for is_superscript, same in groupby(linked, lambda run: run.is_superscript):
            words = "".join(run.text for run in same)
            is_ordinal = words.strip() in ("", "st", "nd", "rd", "th", "®", "™")
            label += f"^{words}" if is_superscript and not is_ordinal else words
        text += with_link(label, address)
    return text


def with_link(label: str, address: str) -> str:
    shown = label.strip()
    if not shown or not address.lower().startswith(_LINK_SCHEMES):
        return label
    if shown.rstrip("/") in (address.rstrip("/"), address.partition(":")[2]):
        return label
    return f"{label.rstrip()} ({address}){label[len(label.rstrip()) :]}"


def list_warning(code: str, message: str, places: Iterable[str]) -> list[ParseWarning]:
    """Return a warning that names the first few places, or none if there are no places."""
    names = [" ".join(place.split())[:200] for place in dict.fromkeys(places)]
    more = f" and {len(names) - _LISTED:,} more" if len(names) > _LISTED else ""
    return [ParseWarning(code, f"{message}: {', '.join(names[:_LISTED])}{more}.")] if names else []
