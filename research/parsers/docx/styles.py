"""Resolve the formatting that paragraphs and runs inherit from Word's styles."""

import re
from typing import Any

from research.parsers.docx.package import Part, W, find, is_on, value
from research.parsers.markup.inline import integer

_HEADING_STYLE = re.compile(r"heading ([1-9])", re.IGNORECASE)
_MAX_INHERITANCE = 20  # Styles can be based on each other in a circle.
_BODY_TEXT_LEVEL = 9


class Styles:
    def __init__(self, document: Part) -> None:
        styles = document.children("styles", f"{W}style")
        self._styles = {style.get(f"{W}styleId"): style for style in styles}
        self._inherited: dict[tuple[str | None, str], str | None] = {}

    def inherited(self, style_id: str | None, path: str) -> str | None:
        """Return a property of a style, or of the nearest style that it is based on."""
        key = style_id, path
        if key not in self._inherited:
            values = (value(style, path) for style in self._chain(style_id))
            self._inherited[key] = next((each for each in values if each is not None), None)
        return self._inherited[key]

    def of_paragraph(self, paragraph: Any, path: str) -> str | None:
        return value(paragraph, path) or self.inherited(value(paragraph, "pPr/pStyle"), path)

    def run_settings(self, run: Any, paragraph_style: str | None, *names: str) -> list[str | None]:
        """Return properties of a run, such as `strike`, wherever they are set."""
        properties = find(run, "rPr")
        own = {} if properties is None else {e.tag: e.get(f"{W}val", "true") for e in properties}
        character_style = own.get(f"{W}rStyle")
        return [
            own.get(W + name)
            or self.inherited(character_style, f"rPr/{name}")
            or self.inherited(paragraph_style, f"rPr/{name}")
            for name in names
        ]

    def is_bold(self, cell: Any) -> bool:
        """Return whether a cell has text, and all of it is bold."""
        settings = [
            self.run_settings(run, value(paragraph, "pPr/pStyle"), "b")[0]
            for paragraph in cell.iter(f"{W}p")
            for run in paragraph.iter(f"{W}r")
            if run.findtext(f"{W}t", "").strip()
        ]
        return bool(settings) and all(map(is_on, settings))

    def highlights_first_row(self, table: Any) -> bool:
        look = find(table, "tblPr/tblLook")
        if look is None or not is_on(look.get(f"{W}firstRow")):
            return False
        return any(
            is_on(value(style.find(f"{W}tblStylePr[@{W}type='firstRow']"), "rPr/b"))
            for style in self._chain(value(table, "tblPr/tblStyle"))
        )

    def heading_level(self, paragraph: Any) -> int | None:
        """Word translates the ids of built-in styles, but not their names."""
        name = self.inherited(value(paragraph, "pPr/pStyle"), "name") or ""
        if name.lower() == "title":
            return 0
        if heading := _HEADING_STYLE.fullmatch(name):
            return int(heading[1])
        level = integer(self.of_paragraph(paragraph, "pPr/outlineLvl"), _BODY_TEXT_LEVEL)
        return level + 1 if 0 <= level < _BODY_TEXT_LEVEL else None

    def _chain(self, style_id: str | None) -> list[Any]:
        chain: list[Any] = []
        while style_id in self._styles and len(chain) < _MAX_INHERITANCE:
            chain.append(self._styles[style_id])
            style_id = value(chain[-1], "basedOn")
        return chain
