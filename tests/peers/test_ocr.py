"""Scanned pages, read by the real RapidOCR within the subprocess's limits."""

import subprocess

import pytest

from tests.peers.install import CHECKOUT, ocr_python
from tests.support.data.pdfs import drawn_pdf, scanned_page, text_at

pytestmark = [pytest.mark.peers, pytest.mark.timeout(1800)]

READ = """
import asyncio, sys
from research.parsers.formats import read
from research.subprocesses import indexing_pool
document = asyncio.run(indexing_pool.call(read, "a.pdf", sys.stdin.buffer.read()))
print(*(section.text for section in document.sections), document.warnings, sep="\\n\\n")
"""


def test_a_scan_with_a_text_footer_is_read_after_a_text_cover():
    rows = [["Plan", "Setup", "Monthly"], ["Basic", "", "10"], ["Team", "15", "25"]]
    cells = [
        (60 + 120 * column, 200 + 22 * row, text)
        for row, texts in enumerate(rows)
        for column, text in enumerate(texts)
    ]
    scan = scanned_page((60, 100, "The deposit is 300 euros."), *cells)
    content = drawn_pdf(text_at(50, 700, "Cover"), scan + text_at(50, 30, "Scanned by the office"))
    output = subprocess.check_output([ocr_python(), "-c", READ], input=content, cwd=CHECKOUT)
    assert output.decode().strip().split("\n\n") == [
        "Cover",
        "The deposit is 300 euros.",
        "Plan: Basic\nMonthly: 10",
        "Plan: Team\nSetup: 15\nMonthly: 25",
        "Scanned by the office",
        "[]",
    ]
