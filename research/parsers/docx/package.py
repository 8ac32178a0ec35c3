"""Open the XML parts of a Word document, in either the Transitional or the Strict dialect."""

import posixpath
import re
from typing import Any
from urllib.parse import unquote
from zipfile import ZipFile

from lxml import etree

W = "{http://schemas.openxmlformats.org/wordprocessingml/2006/main}"
M = "{http://schemas.openxmlformats.org/officeDocument/2006/math}"
R = "{http://schemas.openxmlformats.org/officeDocument/2006/relationships}"

_STRICT_NAMESPACES = {
    b"http://purl.oclc.org/ooxml/wordprocessingml/main": W,
    b"http://purl.oclc.org/ooxml/officeDocument/math": M,
    b"http://purl.oclc.org/ooxml/officeDocument/relationships": R,
}


class Part:
    """One XML file of the document, and its relationships. The empty name is the whole archive."""

    def __init__(self, archive: ZipFile, name: str = "") -> None:
        self._archive = archive
        self._folder, file_name = posixpath.split(name)
        self.root: Any = self._parse(name) if name else None
        listing = posixpath.join(self._folder, "_rels", f"{file_name}.rels")
        entries = self._parse(listing) if listing in archive.NameToInfo else []
        self._relationships = {entry.get("Id"): entry for entry in entries}

    def related(self, kind: str) -> list["Part"]:
        """Return the parts of one kind, such as `styles`, that this part refers to."""
        names = dict.fromkeys(
            posixpath.normpath(posixpath.join("/", self._folder, unquote(self.target(key))))[1:]
            for key, entry in self._relationships.items()
            if entry.get("Type", "").endswith(f"/{kind}")
        )
        return [Part(self._archive, name) for name in names if name in self._archive.NameToInfo]

    def children(self, kind: str, tag: str) -> list[Any]:
        return [each for part in self.related(kind) for each in part.root.iterfind(tag)]

    def target(self, relationship_id: str | None) -> str:
        entry = self._relationships.get(relationship_id)
        return "" if entry is None else str(entry.get("Target", ""))

    def _parse(self, name: str) -> Any:
        content = self._archive.read(name)
        for strict, transitional in _STRICT_NAMESPACES.items():
            content = content.replace(strict, transitional[1:-1].encode())
        parser = etree.XMLParser(resolve_entities=False, remove_comments=True, remove_pis=True)
        return etree.fromstring(content, parser)


def find(element: Any, path: str) -> Any:
    """Find a descendant by a path without prefixes, such as `pPr/numPr`."""
    for name in path.split("/"):
        if element is None:
            break
        element = next(element.iterchildren(W + name), None)
    return element


def value(element: Any, path: str) -> str | None:
    """Return a property's value. A switch that has no value is on."""
    found = find(element, path)
    return None if found is None else str(found.get(f"{W}val", "true"))


def is_on(setting: str | None) -> bool:
    return setting is not None and not re.fullmatch("0|false|off", setting)
