"""Tests of the Word parser."""

import io
from zipfile import ZipFile

import pytest

from research.knowledge.chunking import chunk_document
from research.parsers.formats import read
from research.parsers.protocol import Section, Unreadable

TRANSITIONAL = {
    "w": "http://schemas.openxmlformats.org/wordprocessingml/2006/main",
    "m": "http://schemas.openxmlformats.org/officeDocument/2006/math",
    "r": "http://schemas.openxmlformats.org/officeDocument/2006/relationships",
}
STRICT = {
    "w": "http://purl.oclc.org/ooxml/wordprocessingml/main",
    "m": "http://purl.oclc.org/ooxml/officeDocument/math",
    "r": "http://purl.oclc.org/ooxml/officeDocument/relationships",
}
FORM = "https://example.org/form"
STYLES = """
    <w:style w:styleId="Old"><w:rPr><w:strike/></w:rPr></w:style>
    <w:style w:styleId="Older"><w:basedOn w:val="Old"/></w:style>
    <w:style w:styleId="Secret"><w:rPr><w:vanish/></w:rPr></w:style>
    <w:style w:styleId="H"><w:name w:val="heading 1"/></w:style>
    <w:style w:styleId="Step"><w:pPr><w:numPr><w:numId w:val="1"/></w:numPr></w:pPr></w:style>"""
UP, DOWN = '<w:vertAlign w:val="superscript"/>', '<w:vertAlign w:val="subscript"/>'
NOTE = '<w:r><w:footnoteReference w:id="7"/></w:r>'


def word(body, namespaces=TRANSITIONAL, **parts):
    declared = " ".join(f'xmlns:{prefix}="{uri}"' for prefix, uri in namespaces.items())
    parts = {"styles": STYLES, **parts}

    def relationships(targets):
        entries = "".join(
            f'<Relationship Id="{kind}" Type="{namespaces["r"]}/{kind}" Target="{target}"/>'
            for kind, target in targets.items()
        )
        return f"<Relationships>{entries}</Relationships>"

    saved = io.BytesIO()
    with ZipFile(saved, "w") as archive:
        archive.writestr("_rels/.rels", relationships({"officeDocument": "word/document.xml"}))
        targets = {name: f"{name}.xml" for name in parts} | {"hyperlink": FORM}
        archive.writestr("word/_rels/document.xml.rels", relationships(targets))
        for name, xml in {**parts, "document": f"<w:body>{body}</w:body>"}.items():
            archive.writestr(f"word/{name}.xml", f"<w:{name} {declared}>{xml}</w:{name}>")
    return saved.getvalue()


def text_of(body, **parts):
    return "\n\n".join(section.text for section in read("a.docx", word(body, **parts)).sections)


def r(text, properties=""):
    return f"<w:r><w:rPr>{properties}</w:rPr><w:t>{text}</w:t></w:r>"


def p(*runs, style="", properties=""):
    properties += f'<w:pStyle w:val="{style}"/>' if style else ""
    content = "".join(run if run.startswith("<") else r(run) for run in runs)
    return f"<w:p><w:pPr>{properties}</w:pPr>{content}</w:p>"


def field(instruction, result="", data=""):
    mark = '<w:r><w:fldChar w:fldCharType="{}">{}</w:fldChar></w:r>'.format
    code = f"<w:r><w:instrText>{instruction}</w:instrText></w:r>"
    return mark("begin", data) + code + mark("separate", "") + r(result) + mark("end", "")


def table(*rows, headers=0):
    def cell(content):
        return f"<w:tc>{content if content.startswith('<') else p(content)}</w:tc>"

    marked = "<w:trPr><w:tblHeader/></w:trPr>"
    xml = (
        f"<w:tr>{marked * (n < headers)}{''.join(map(cell, row))}</w:tr>"
        for n, row in enumerate(rows)
    )
    return f"<w:tbl>{''.join(xml)}</w:tbl>"


def test_struck_hidden_and_deleted_text_is_left_out():
    for old in (
        *(r("50", each) for each in ("<w:strike/>", "<w:dstrike/>", "<w:vanish/>")),
        *(r("50", f'<w:rStyle w:val="{style}"/>') for style in ("Older", "Secret")),
        f"<w:del>{r('50')}</w:del>",
        f"<w:sdt><w:sdtPr><w:showingPlcHdr/></w:sdtPr><w:sdtContent>{r('50')}</w:sdtContent></w:sdt>",
    ):
        assert text_of(p("The fee is ", old, "40 euros")) == "The fee is 40 euros"
    assert text_of(p("50", r("40", '<w:strike w:val="0"/>'), style="Old")) == "40"
    with pytest.raises(Unreadable, match="hidden or struck out"):
        text_of(p("Internal", style="Secret"))


@pytest.mark.parametrize(
    ("runs", "expected"),
    [
        (["10", r("1", UP), r("2", UP), " H", r("2", DOWN), "O 1", r("st", UP)], "10^12 H2O 1st"),
        ([f'<w:hyperlink r:id="hyperlink">{r("Form")}</w:hyperlink>'], f"Form ({FORM})"),
        ([f'<w:hyperlink r:id="hyperlink">{r(FORM)}</w:hyperlink>'], FORM),
        ([f'<w:hyperlink w:anchor="top">{r("Top")}</w:hyperlink>'], "Top"),
        ([field(' HYPERLINK "tel:+4412" ', "Call")], "Call (tel:+4412)"),
        ([field(rf'HYPERLINK "{FORM}" \l "b"', "Form")], f"Form ({FORM}#b)"),
        ([field(r'HYPERLINK \l "top"', "Top")], "Top"),
        (
            [
                field(
                    "FORMCHECKBOX",
                    data="<w:ffData><w:checkBox><w:checked/></w:checkBox></w:ffData>",
                )
            ],
            "☒",
        ),
        (
            [
                '<w:r><w:sym w:font="Wingdings" w:char="F0A8"/></w:r>',
                " 5 ",
                r("m", '<w:rFonts w:ascii="Symbol"/>'),
                "g",
            ],
            "☐ 5 μg",
        ),
        (
            ["Text", f"<w:r><w:pict><w:txbxContent>{p('Box')}</w:txbxContent></w:pict></w:r>"],
            "Text\n\nBox",
        ),
    ],
    ids=range(10),
)
def test_runs_are_read_as_they_are_shown(runs, expected):
    assert text_of(p(*runs)) == expected


def test_a_footnote_stays_in_the_passage_that_refers_to_it():
    notes = f'<w:footnote w:id="7">{p("Without VAT.")}</w:footnote>'
    assert text_of(p("It is 25", NOTE, "."), footnotes=notes) == "It is 25 [1].\n[1] Without VAT."
    long = word(p("It is 25", NOTE, ". " + "More words follow. " * 200), footnotes=notes)
    first = chunk_document("a.docx", long, "", "en", "", "a").passages[0].text
    assert first.startswith("It is 25 [1].") and first.endswith("[1] Without VAT.")
    heading = word(p("Fees", NOTE, style="H") + p("Text"), footnotes=notes)
    assert read("a.docx", heading).sections == [Section("[1] Without VAT.\n\nText", "Fees")]
    ending = p("25", NOTE.replace("foot", "end"))
    assert text_of(ending, endnotes=notes.replace("foot", "end")) == "25 [i]\n[i] Without VAT."


def test_lists_have_the_numbers_that_word_shows():
    levels = "".join(
        f'<w:lvl w:ilvl="{depth}"><w:start w:val="1"/><w:numFmt w:val="{style}"/>'
        f'<w:lvlText w:val="{label}"/></w:lvl>'
        for depth, (style, label) in enumerate(
            [("decimal", "%1."), ("lowerLetter", "%1.%2)"), ("bullet", "o")]
        )
    )
    numbering = f"""<w:abstractNum w:abstractNumId="0">{levels}</w:abstractNum>
        <w:num w:numId="1"><w:abstractNumId w:val="0"/></w:num>
        <w:num w:numId="2"><w:abstractNumId w:val="0"/>
        <w:lvlOverride w:ilvl="0"><w:startOverride w:val="7"/></w:lvlOverride></w:num>"""
    items = [(1, 1), (1, 1), (1, 2), (1, 0), (1, 1), (0, 0), (2, 0), (2, 0)]
    body = p("x", style="Step") + "".join(
        p(
            "x",
            properties=f'<w:numPr><w:ilvl w:val="{depth}"/><w:numId w:val="{number}"/></w:numPr>',
        )
        for number, depth in items
    )
    assert text_of(body, numbering=numbering).split("\n\n") == [
        *("1. x", "1.a) x", "1.b) x", "- x", "2. x", "2.a) x", "x", "7. x", "8. x")
    ]


def test_formulas_are_read_in_both_dialects():
    def m(text):
        return f"<m:r><m:t>{text}</m:t></m:r>"

    square = f"<m:sSup><m:e>{m('b')}</m:e><m:sup>{m('2')}</m:sup></m:sSup>"
    top = f"{m('1+')}<m:rad><m:deg/><m:e>{square}</m:e></m:rad>"
    formula = f"<m:oMath>{m('x=')}<m:f><m:num>{top}</m:num><m:den>{m('2a')}</m:den></m:f></m:oMath>"
    for namespaces in (TRANSITIONAL, STRICT):
        assert text_of(p("So ", formula), namespaces=namespaces) == "So x= (1+√(b^2))/(2a)"


def test_a_tables_values_keep_their_labels():
    pairs = table(["Name", "Ada", "Team", "Sales"], ["Role", "Lead", "Site", "Leeds"])
    assert text_of(pairs) == "Name | Ada | Team | Sales\n\nRole | Lead | Site | Leeds"
    wide = '<w:tcPr><w:gridSpan w:val="2"/></w:tcPr>'
    down = "<w:tcPr><w:vMerge/></w:tcPr>"
    rows = ["Plan", wide + p("Fee")], [down, "Day", "Week"], ["Basic", "1", table(["A", "5"])]
    plan, day, week = text_of(table(*rows, headers=2)).split("\n")
    assert plan == "Plan: Basic"
    assert day.startswith("Fee") and day.endswith("Day: 1")
    assert week.startswith("Fee") and week.endswith("Week: A | 5")


def test_footers_are_read_and_unread_parts_are_reported():
    drawing = "<w:r><w:drawing><w:{}/></w:drawing></w:r>".format
    body = p("Text", drawing("blip"), drawing("chart"), r("x" * 300, "<w:vanish/>"))
    document = read("a.docx", word(body, footer=p("Call 555 0100") + p("Page 1 of 2")))
    assert document.sections == [Section("Text"), Section("Call 555 0100", "Header and footer")]
    assert [each.code for each in document.warnings] == [
        "hidden_text",
        "pictures",
        "embedded_objects",
    ]


def test_a_caption_above_a_table_is_its_heading():
    styles = '<w:style w:styleId="C"><w:name w:val="caption"/></w:style>'
    caption = f'<w:p><w:pPr><w:pStyle w:val="C"/></w:pPr>{r("Winter")}</w:p>'
    cells = f"<w:tc><w:p>{r('Room')}</w:p></w:tc><w:tc><w:p>{r('40')}</w:p></w:tc>"
    body = f"{caption}<w:tbl><w:tr>{cells}</w:tr></w:tbl><w:p>{r('Book early.')}</w:p>"
    sections = read("a.docx", word(body, styles=styles)).sections
    assert sections == [Section("Room | 40", "Winter"), Section("Book early.")]
