"""What the parsers of office files share: their containers, and styled text."""

import io
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import groupby, pairwise
from typing import NamedTuple
from zipfile import ZipFile

from research.parsers.markup.inline import address_after, link_address, subscript, superscript
from research.parsers.protocol import ParseWarning, Unreadable

MAX_UNPACKED_BYTES = 200 * 1024 * 1024

_LISTED = 10
_STRICT_NAMESPACE = re.compile(rb"http://purl\.oclc\.org/ooxml/(\w+)/")


class Run(NamedTuple):
    """A piece of text in one style."""

    text: str
    is_struck: bool = False
    offset: int = 0
    """This is 1 for a superscript, and -1 for a subscript."""
    address: str = ""


def open_archive(content: bytes) -> ZipFile:
    archive = ZipFile(io.BytesIO(content))
    if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED_BYTES:
        raise Unreadable(f"The file unpacks to over {MAX_UNPACKED_BYTES >> 20} MiB.")
    return archive


def as_transitional(content: bytes) -> bytes:
    """Give a Strict Open XML file the usual namespaces, which are all that the libraries know."""
    with open_archive(content) as archive:
        names = archive.namelist()
        if "_rels/.rels" not in names or not _STRICT_NAMESPACE.search(archive.read("_rels/.rels")):
            return content
        with ZipFile(converted := io.BytesIO(), "w") as copy:
            for name in dict.fromkeys(names):
                usual = rb"http://schemas.openxmlformats.org/\1/2006/"
                copy.writestr(name, _STRICT_NAMESPACE.sub(usual, archive.read(name)))
    return converted.getvalue()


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
        styles = groupby(linked, lambda run: run.offset)
        parts = [(offset, "".join(run.text for run in same)) for offset, same in styles]
        for (offset, words), (_, after) in pairwise([*parts, (0, "")]):
            if offset > 0:
                words = superscript(words, label or text, after)
            label += subscript(words, label or text) if offset < 0 else words
        text += with_link(label, address)
    return text


def with_link(label: str, address: str) -> str:
    shown = label.rstrip()
    return shown + address_after(shown, link_address(address)) + label[len(shown) :]


def list_warning(code: str, message: str, places: Iterable[str]) -> list[ParseWarning]:
    """Return a warning that names the first few places, or none if there are no places."""
    names = [" ".join(place.split())[:200] for place in dict.fromkeys(places)]
    more = f" and {len(names) - _LISTED:,} more" if len(names) > _LISTED else ""
    return [ParseWarning(code, f"{message}: {', '.join(names[:_LISTED])}{more}.")] if names else []
