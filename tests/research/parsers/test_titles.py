"""Tests of placeholder titles."""

from research.parsers.formats import read
from research.parsers.titles import real_title
from tests.support.data.documents import pdf


def test_placeholders_are_no_titles():
    for title in (
        *("untitled", "Untitled-1", "(Untitled)", "Untitled Document", "Document1", "Slide 1"),
        *("Microsoft Word - price list.doc", "PowerPoint Presentation", "final_v2.indd", "-"),
    ):
        assert real_title(title) == ""
    for title in ("Untitled Goose Game", "Document retention", "Word Documents", "Node.js", "1984"):
        assert real_title(title) == title
    assert read("a.pdf", pdf("Text", title="untitled")).title == ""
