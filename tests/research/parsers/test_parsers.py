"""Tests of the file parsers."""

import io
import subprocess
import sys
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile

import pytest

from research.parsers.extensions import EXTENSIONS
from research.parsers.formats import read
from research.parsers.protocol import MAX_CHARACTERS, ParsedDocument, Section, Unreadable
from tests.support.data.documents import docx, pdf

OLE = bytes.fromhex("d0cf11e0a1b11ae1") + bytes(504)


def text_of(name, content, content_type=""):
    content = content.encode() if isinstance(content, str) else content
    return "\n\n".join(section.text for section in read(name, content, content_type).sections)


def docx_with_body(xml):
    saved = io.BytesIO()
    with ZipFile(io.BytesIO(docx())) as empty, ZipFile(saved, "w") as archive:
        for name in empty.namelist():
            archive.writestr(name, empty.read(name).replace(b"<w:body>", f"<w:body>{xml}".encode()))
    return saved.getvalue()


@pytest.mark.parametrize(
    ("name", "content_type", "content", "expected"),
    [
        ("reports/PRICES.CSV", "", "a,b\n1,2", "a: 1\nb: 2"),
        ("prices.csv", "text/plain; charset=utf-8", "a,b\n1,2", "a: 1\nb: 2"),
        ("prices.csv", "application/octet-stream", "a,b\n1,2", "a: 1\nb: 2"),
        ("export.php", "Text/CSV", "a,b\n1,2", "a: 1\nb: 2"),
        ("paper.pdf", "text/html", "<p>Sign in</p>", "Sign in"),
        ("page.html", "text/plain", "<p>Source</p>", "<p>Source</p>"),
        ("v1.x/README", "", "# Plain", "# Plain"),
        ("", "", "<!DOCTYPE html><p>Page</p>", "Page"),
        ("2401.00001", "application/octet-stream", pdf("Paper"), "Paper"),
    ],
    ids=range(9),
)
def test_the_format_is_detected_by_content_type_then_by_name(name, content_type, content, expected):
    assert text_of(name, content, content_type) == expected


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_windows_encodings_and_newlines_give_the_same_text(encoding, newline):
    def saved(text):
        return text.replace("\n", newline).encode(encoding)

    assert text_of("A.TXT", saved("Café\n\nopens\n")) == "Café\n\nopens"
    assert text_of("A.CSV", saved('item,note\nTea,"£2\nhot"\n')) == "item: Tea\nnote: £2\nhot"
    assert read("A.MD", saved("# Café\n“Open”\n")) == ParsedDocument(
        "Café", [Section("“Open”", "Café")]
    )


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("naïve", "cp1252"),
        ("It costs €20 or £5 for 5 µm.", "cp1252"),
        ("Библиотека открыта по будням до восьми часов вечера.", "cp1251"),
        ("図書館は平日の午後八時まで開いています。①", "cp932"),
        ("图书馆在工作日开放到晚上八点。", "gbk"),
    ],
)
def test_legacy_code_pages_are_detected(text, encoding):
    assert text_of("a.txt", text.encode(encoding)) == text


def test_a_declared_charset_is_honoured():
    assert text_of("", "Łódź".encode("cp1250"), "text/plain; charset=windows-1250") == "Łódź"
    page = '<meta charset="windows-1250"><p>Łódź</p>'
    assert text_of("a.html", page.encode("cp1250")) == "Łódź"
    assert text_of("", page.encode(), "text/html; charset=UTF-8") == "Łódź"


def test_control_characters_and_trailing_spaces_are_cleaned():
    assert text_of("a.txt", "\x1b[32mall\xa0well\x1b[0m \n \nend") == "all well\n\nend"
    assert text_of("a.txt", b"one\x00two") == "one\ufffdtwo"


def test_markdown_is_split_at_its_headings():
    source = (
        '---\ntitle: "Rooms: a guide"\ndraft: true\n---\nIntro.\n\n# Set *up*\n\n## `pip`\n\n'
        "```sh\n# no heading\n```\n\nUse\n---\n\n- **Go**\n\n# To do\n"
    )
    assert read("a.md", source.encode()) == ParsedDocument(
        "Rooms: a guide",
        [
            Section("Intro."),
            Section("```sh\n# no heading\n```", "Set up > pip"),
            Section("- **Go**", "Set up > Use"),
            Section("To do", "To do"),
        ],
    )


def test_a_leading_horizontal_rule_is_not_front_matter():
    assert text_of("a.md", "---\n\nKept.\n\n---\n\nToo.") == "---\n\nKept.\n\n---\n\nToo."


def test_a_page_keeps_its_content_and_loses_its_navigation():
    page = """<title>The  café</title><style>p {}</style><script>track()</script>
        <nav><a href="/">Home</a></nav><div class="navheader">Prev</div>
        <ul class="site-menu"><li><a href="/a">About</a><li><a href="/b">Blog</a></ul>
        <h1>Café</h1><p>Open <b>dai</b>ly,<br>all
        year.<!-- draft --></p>
        <div class="note"><h3>Note</h3><p>Cash only.</p></div>
        <h2>Food</h2><ul class="menu"><li><p>Soup</p><li>Bread</ul>
        <dl><dt>Tea<dd>Green</dl><pre>if hot:\n    wait()</pre>
        <footer><a href="/terms">Terms</a></footer>"""
    assert read("a.html", page.encode()) == ParsedDocument(
        "The café",
        [
            Section("Open daily,\nall year.\n\nNote\n\nCash only.", "Café"),
            Section("- Soup\n\n- Bread\n\nTea\n\nGreen\n\nif hot:\n    wait()", "Café > Food"),
        ],
    )


@pytest.mark.parametrize(
    ("page", "expected"),
    [
        ("Bare words", "Bare words"),
        ("<p>10<sup>3</sup> &amp; more", "10^3 & more"),
        ("<div>Advert</div><main>Story</main>Advert", "Story"),
        ("<html><body>One</body></html><p>Two", "One\n\nTwo"),
        ("<p>One<script>go()</script>\x0ctwo\x1b", "One two\x1b"),
        ("<font>" * 400 + "Deep", "Deep"),
        ("<table><tr><th>Rooms<td>4<tr><th>Beds<td>6</table>", "Rooms | 4\n\nBeds | 6"),
        ("<table>Stray<tr><td>Cell</table>", "Stray\n\nCell"),
        (
            "<table><caption>Hours</caption><tr><th>Day<th>From<th>To"
            "<tr><td rowspan=2>Mon<td>9<td>12<tr><td>14<td>17<tr><td colspan=2>Sun<td>0</table>",
            "Day: Mon\nFrom: 9\nTo: 12\n\nDay: Mon\nFrom: 14\nTo: 17\n\nDay: Sun\nFrom: Sun\nTo: 0",
        ),
        ("<p> One <br> two<br><br>three<br></p>", "One\ntwo\n\nthree"),
        ("<ul><li><div class=icon></div>One<li></ul>After", "- One\n\nAfter"),
        ("<svg><main>Unclosed</main>", "Unclosed"),
    ],
    ids=range(12),
)
def test_fragments_and_tables_in_html(page, expected):
    assert text_of("a.html", page) == expected


def test_a_pdf_has_a_section_for_each_page_with_text():
    first = (
        "A well-known rule says that each of the docu-\n"
        "ments in the archive is kept in the same well-\n"
        "known place for as long as the law requires it\n"
        "to be kept.\n"
        "Then it is destroyed."
    )
    joined = (
        "A well-known rule says that each of the documents in the archive is kept in the same "
        "well-known place for as long as the law requires it to be kept.\n\nThen it is destroyed."
    )
    assert read("a.pdf", pdf(first, "", "Café\nTea", title="Règles")) == ParsedDocument(
        "Règles", [Section(joined, page=1), Section("Café\nTea", page=3)]
    )


def test_a_docx_is_read_in_order():
    table = [["Room", "Beds", "Floor"], ["Blue", "2", ""]]
    content = docx("# Rooms", "Before.", table, "After.", "## Keys", [["Desk", "Left"], ["A", "B"]])
    assert read("", content) == ParsedDocument(
        "Rooms",
        [
            Section("Before.\n\nRoom: Blue\nBeds: 2\n\nAfter.", "Rooms"),
            Section("Desk | Left\n\nA | B", "Rooms > Keys"),
        ],
    )


def test_a_docx_is_read_with_links_controls_and_changes_accepted():
    content = docx_with_body(
        "<w:sdt><w:sdtContent><w:p><w:hyperlink><w:r><w:t>Link:</w:t></w:r></w:hyperlink>"
        "<w:moveFrom><w:r><w:t>old</w:t></w:r></w:moveFrom>"
        "<w:ins><w:r><w:t>new</w:t></w:r></w:ins></w:p></w:sdtContent></w:sdt>"
    )
    assert text_of("a.docx", content) == "Link:new"


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("a;b\n1,5;2,5\n3,5;4", "a: 1,5\nb: 2,5\n\na: 3,5\nb: 4"),
        ("a\tb\nx, y\tz", "a: x, y\nb: z"),
        ("sep=;\na,x;b\n1,1;2", "a,x: 1,1\nb: 2"),
        ('a,b\n"x\n\ny","say ""hi"""', 'a: x\ny\nb: say "hi"'),
        ("\n,\na,b\n\n,\n1,2\n", "a: 1\nb: 2"),
        ("Stock,,\nAs of,May,\n,,\na,b,c\n1,2,3", "Stock\n\nAs of | May\n\na: 1\nb: 2\nc: 3"),
        ("a,b\n1\n2,3\n4,5,6", "a: 1\n\na: 2\nb: 3\n\na: 4\nb: 5\n6"),
        ("a,b\n1,2,3,4\n5,6,7,8", "a | b\n\n1 | 2 | 3 | 4\n\n5 | 6 | 7 | 8"),
        ("a\nx\ny", "a\n\nx\n\ny"),
        ("a,b", "a | b"),
        ("1,2\n3,4", "1 | 2\n\n3 | 4"),
    ],
)
def test_each_csv_row_becomes_a_self_contained_record(source, expected):
    assert text_of("a.csv", source) == expected


UNREADABLE_FILES = [
    ("scan.pdf", pdf("", ""), "no text layer"),
    ("locked.pdf", pdf("Secret", encrypted=True), "encrypted"),
    ("cut.pdf", pdf("Text")[:200], "truncated"),
    ("locked.docx", OLE, "encrypted"),
    ("old.doc", OLE, "Save the file as .docx"),
    ("cut.docx", b"PK\x03\x04" + bytes(50), "truncated"),
    ("binary.txt", bytes(range(256)), "binary"),
    ("unmarked-utf-16.txt", "Some words".encode("utf-16-le"), "save it as UTF-8"),
    ("slides.odp", b"PK\x03\x04", r"\.odp is not supported.*Markdown, HTML, PDF, DOCX, CSV"),
    ("empty.md", b"", "empty"),
    ("blank.txt", b" \r\n", "no text"),
    ("blank.csv", b",,\n", "no text"),
    ("comment.html", b"<!-- -->", "no text"),
    ("app.html", b"<noscript>Enable scripts</noscript><script>go()</script>", "no text"),
    ("deep.html", b"<div>" * 3000 + b"Lost", "nested too deeply"),
    ("long.txt", b"a" * (MAX_CHARACTERS + 1), "more than 5,000,000 characters"),
    ("unfolding.csv", b"h" * 140 + b",b" + b"\n1,2" * 40_000, "more than 5,000,000 characters"),
]


@pytest.mark.parametrize(
    ("name", "content", "cause"), UNREADABLE_FILES, ids=[r[0] for r in UNREADABLE_FILES]
)
def test_the_error_for_an_unreadable_file_names_the_cause(name, content, cause):
    with pytest.raises(Unreadable, match=cause):
        read(name, content)


def test_an_unsupported_media_type_wins_over_the_name():
    with pytest.raises(Unreadable, match="image/png is not supported"):
        read("a.txt", b"text", "image/png")


def test_pages_and_unpacked_size_are_limited(monkeypatch):
    monkeypatch.setattr("research.parsers.pdf.MAX_PAGES", 2)
    with pytest.raises(Unreadable, match="more than 2 pages"):
        read("a.pdf", pdf("a", "b", "c"))
    monkeypatch.setattr("research.parsers.office.MAX_UNPACKED_BYTES", 1 << 20)
    bomb = io.BytesIO()
    with ZipFile(bomb, "w", ZIP_DEFLATED) as archive:
        archive.writestr("word/document.xml", bytes(2 << 20))
    with pytest.raises(Unreadable, match="unpacks to over 1 MiB"):
        read("a.docx", bomb.getvalue())


def test_a_folder_import_picks_up_every_format():
    assert {".txt", ".md", ".html", ".pdf", ".docx", ".csv", ".tsv"} <= EXTENSIONS


def test_parsers_import_their_libraries_lazily_and_never_import_django():
    script = """
import sys
from research.parsers.formats import read
read("a.txt", b"text")
assert not {"lxml", "docx", "pypdfium2", "markdown_it"} & set(sys.modules)
from research.parsers import csv, docx, html, markdown, pdf
assert "django" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True, cwd=Path(__file__).parents[3])
