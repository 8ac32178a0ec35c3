"""A report as a PDF. Its text reaches Typst only as JSON, so none of it can be taken for code."""

import json
import unicodedata
from pathlib import Path
from typing import Any

from research.reports.layout import lay_out
from research.reports.report import Report
from research.reports.tree import Node

_TEMPLATE = Path(__file__).with_name("report.typ")


def render_pdf(report: Report) -> bytes:
    import typst  # Only the process that typesets pays for it.

    blocks = lay_out(report)
    data = {"title": blocks[0].words, "blocks": [_described(block) for block in blocks]}
    inputs = {"report": json.dumps(data)}
    pdf = typst.compile(_TEMPLATE, root=_TEMPLATE.parent, sys_inputs=inputs)
    assert isinstance(pdf, bytes)
    return pdf


def _described(node: Node) -> dict[str, Any]:
    return {
        **{name: getattr(node, name) for name in ("kind", "text", "url", "number", "align")},
        "children": [_described(child) for child in node.children],
        "rtl": node.kind in ("p", "h1", "h2", "h3") and _reads_leftwards(node.words),
    }


def _reads_leftwards(text: str) -> bool:
    """By the first letter, like HTML's `dir="auto"`."""
    directions = map(unicodedata.bidirectional, text)
    return next((each for each in directions if each in ("L", "R", "AL")), "L") != "L"
