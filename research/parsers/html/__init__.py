"""Parse a web page's content into sections, which are split at its headings.

Article extractors such as trafilatura drop short pages and many headings, so this walks the tree.
"""

import re

from lxml import etree
from lxml.html import HTMLParser

from research.parsers.decoding import decode
from research.parsers.html.blocks import SEPARATOR, BlockReader
from research.parsers.html.boilerplate import remove_boilerplate
from research.parsers.html.notes import NoteFinder
from research.parsers.html.visibility import mark_unseen, remove_unseen
from research.parsers.markup.inline import link_address
from research.parsers.outline import Outline
from research.parsers.protocol import FileHints, ParsedDocument, Unreadable

_TOO_DEEP = "The page's elements are nested too deeply."


def read(content: bytes, labels: FileHints) -> ParsedDocument:
    try:
        return parse(decode(content, labels), labels.url)
    except RecursionError:
        raise Unreadable(_TOO_DEEP) from None


def parse(source: str, url: str = "") -> ParsedDocument:
    parser = HTMLParser(encoding="utf-8", remove_comments=True, remove_pis=True, huge_tree=True)
    # Browsers show what follows these closing tags, but libxml2 drops it.
    source = re.sub(r"(?i)</(?:body|html)\s*>", "", source)
    page = etree.fromstring(source.encode(errors="replace"), parser)
    if page is None:
        return ParsedDocument("", [])
    if any(error.type_name == "ERR_RESOURCE_LIMIT" for error in parser.error_log):
        raise Unreadable(_TOO_DEEP)
    title = page.xpath("string(//title[not(ancestor::svg)])")
    reader = BlockReader(link_address(page.xpath("string(//base/@href)"), url) or url, url)
    mark_unseen(page)
    notes = NoteFinder(page)
    for frame in page.xpath("//iframe[not(ancestor::noscript)]"):
        frame.tag, frame.text = "embed", None  # It is counted later, unless it is in boilerplate.
    root = remove_boilerplate(page)
    reader.omissions.hidden_characters = remove_unseen(root)
    reader.move_notes(root, notes)
    outline = Outline(reader.footnotes)
    for level, text in reader.blocks(root):
        if level:
            outline.add_heading(level, text)
        else:
            outline.add_paragraph(text.replace(SEPARATOR, "\n\n"))
    sections = outline.finish()
    warnings = reader.omissions.warnings(sum(len(section.text) for section in sections))
    return ParsedDocument(outline.choose_title(title), sections, warnings)
