import pytest
import typst

from research.parsers.formats import read
from research.parsers.pdf.geometry import Style, Word
from research.parsers.protocol import Unreadable
from tests.support.data.documents import pdf
from tests.support.data.pdfs import PICTURE, drawn_pdf, text_at

PRICES = "[Plan], [Setup], [Monthly], [Yearly], [Basic], [], [10], [25], [Team], [5], [], [90],"
PRICES += "[Large], [7], [30], [],"
PRICE_ROWS = (
    "Plan: Basic\nMonthly: 10\nYearly: 25\n\nPlan: Team\nSetup: 5\nYearly: 90\n\n"
    "Plan: Large\nSetup: 7\nMonthly: 30"
)


def typeset(source):
    return typst.compile(source.encode(), ignore_system_fonts=True)


def pages_of(content):
    return [section.text for section in read("a.pdf", content).sections]


def text_of(content):
    return "\n\n".join(pages_of(content))


def warnings_of(content):
    return [(warning.code, warning.message) for warning in read("a.pdf", content).warnings]


@pytest.fixture
def no_ocr(monkeypatch):
    monkeypatch.setattr("research.parsers.pdf.ocr.is_installed", lambda: False)


@pytest.mark.parametrize(
    "style",
    [
        "",
        "stroke: (x: none)",
        "stroke: none",
        "stroke: none, align: right",
        "stroke: (x, y) => (x: 1pt, top: if y < 2 { 1pt }, bottom: if y == 3 { 1pt })",
    ],
)
def test_a_table_with_empty_cells_has_labelled_rows(style):
    table = f"#table({PRICES} columns: 4, {style})"
    source = f"These are the prices of all the plans that we offer.\n{table}\nTax is included."
    assert text_of(typeset(source)) == (
        f"These are the prices of all the plans that we offer.\n\n{PRICE_ROWS}\n\nTax is included."
    )


@pytest.mark.parametrize("stroke", ["1pt", "(x: none)", "none"])
def test_a_wrapped_cell_stays_in_its_row(stroke):
    cells = "[*Plan*], [*Terms*], [*Fee*], [Basic], [Paid each month in advance by card], [10],"
    cells += "[Team], [], [20], [Large], [On account], [30]"
    table = typeset(f"#table(columns: (2cm, 3cm, 2cm), stroke: {stroke}, {cells})")
    assert text_of(table).split("\n\n")[:2] == [
        "Plan: Basic\nTerms: Paid each month in advance by card\nFee: 10",
        "Plan: Team\nFee: 20",
    ]


def test_merged_cells_are_repeated():
    cells = """table.cell(rowspan: 2)[Plan], table.cell(colspan: 2)[Price], [Month], [Year],
        table.cell(rowspan: 2)[Basic], [10], [100], [12], []"""
    first, second = text_of(typeset(f"#table(columns: 3, {cells})")).split("\n\n")
    assert first.startswith("Plan: Basic\nPrice") and first.endswith("Year: 100")
    assert second.startswith("Plan: Basic\nPrice") and second.endswith("Month: 12")


@pytest.mark.parametrize("stroke", ["1pt", "none"])
@pytest.mark.parametrize("repeat", ["true", "false"])
def test_a_table_keeps_its_labels_on_the_next_page(stroke, repeat):
    rows = "".join(f"[Room {n}], [{n if n < 3 else ''}], [{n}0]," for n in range(1, 13))
    source = f"""#set page(height: 8cm, numbering: "1")
        #table(columns: (3cm,) * 3, stroke: {stroke},
            table.header(repeat: {repeat})[Name][Beds][Price], {rows})"""
    assert "Name: Room 12\nPrice: 120" in pages_of(typeset(source))[1]


def test_another_table_on_the_next_page_has_its_own_labels():
    other = "[City], [Shops], [Staff], [Vans], [Oslo], [1], [2], [], [Rome], [3], [4], [5]"
    source = f"#v(1fr) #table(columns: (1fr,) * 4, {PRICES}) #pagebreak()"
    source += f"#table(columns: (1fr,) * 4, {other})"
    assert pages_of(typeset(source))[1].startswith("City: Oslo\nShops: 1\nStaff: 2\n\n")


def test_a_table_without_a_header_keeps_the_places_of_empty_cells():
    cells = "[Basic], [], [10], [Team], [5], [20], [Large], [7], [30]"
    assert text_of(typeset(f"#table(columns: 3, {cells})")).startswith("Basic |  | 10\n\nTeam | 5")


@pytest.mark.parametrize("columns", [2, 3])
def test_columns_of_prose_and_lists_are_not_tables(columns):
    source = f"""#set page(columns: {columns}, height: 9cm)
        #set par(justify: true)
        #lorem(150)
        + One\n+ Two\n+ Three"""
    text = text_of(typeset(source))
    assert text.startswith("Lorem ipsum dolor sit amet, consectetur adipiscing elit, sed do")
    assert "|" not in text and text.endswith("1. One\n2. Two\n3. Three")


def test_paragraphs_with_tags_in_the_margin_are_not_a_table():
    entry = "The name of a function #h(1fr) (Function) \\ computes a digest of its input.\n\n"
    assert "|" not in text_of(typeset(entry * 3))


def test_a_turned_page_is_read_like_any_other():
    source = f"#v(5cm) #rotate(-90deg, reflow: true, table(columns: 4, {PRICES}))"
    assert text_of(typeset(source)) == PRICE_ROWS


def test_form_values_are_beside_their_labels():
    page = text_at(50, 700, "Name:") + text_at(50, 650, "Country") + text_at(66, 570, "Insured")
    page += text_at(66, 520, "Card") + text_at(126, 520, "Cash") + text_at(50, 470, "Password")
    widgets = [
        "/FT /Tx /T (f1) /V (Ada) /Rect [85 696 200 712]",
        "/FT /Ch /Ff 131072 /T (f2) /V (no) /Opt [[(se) (Sweden)] [(no) (Norway)]] "
        "/Rect [50 630 200 646]",
        "/FT /Btn /T (f3) /V /Yes /AS /Yes /AP << /N << /Yes 4 0 R >> >> /Rect [50 568 62 580]",
        "/FT /Btn /Ff 32768 /T (f4) /AS /Off /AP << /N << /A 4 0 R >> >> /Rect [50 518 62 530]",
        "/FT /Btn /Ff 32768 /T (f4) /AS /B /AP << /N << /B 4 0 R >> >> /Rect [110 518 122 530]",
        "/FT /Tx /Ff 8192 /T (f5) /V (secret) /Rect [100 466 200 482]",
        "/FT /Tx /F 2 /T (f6) /V (hidden) /Rect [50 400 200 416]",
        "/FT /Tx /T (f7) /TU (Remarks) /V (None) /Rect [50 300 200 316]",
    ]
    content = drawn_pdf(page, annotations=[f"/Subtype /Widget {widget}" for widget in widgets])
    assert text_of(content).splitlines() == [
        "Name: Ada",
        "Country: Norway",
        "[x] Insured",
        "[ ] Card [x] Cash",
        "Password",
        "Remarks: None",
    ]


def test_an_xfa_form_gets_a_warning():
    content = drawn_pdf(text_at(50, 700, "Please wait"), form="/XFA 4 0 R")
    assert [code for code, _ in warnings_of(content)] == ["xfa_form"]


def test_scanned_pages_are_named_without_the_extra(no_ocr):
    footer, layer = text_at(50, 30, "Scanned by the office"), text_at(50, 400, "Fee 40", "3 Tr")
    content = drawn_pdf(text_at(50, 700, "Cover"), PICTURE, PICTURE + footer, PICTURE + layer)
    assert pages_of(content) == ["Cover", "Scanned by the office", "Fee 40"]
    [(code, message)] = warnings_of(content)
    assert code == "scanned_pages" and "pages 2-3 " in message and "`ocr` extra" in message
    with pytest.raises(Unreadable, match="`ocr` extra"):
        read("a.pdf", drawn_pdf(PICTURE))


def test_pages_past_the_limits_are_named(monkeypatch):
    content = drawn_pdf(text_at(50, 700, "Cover"), PICTURE)
    monkeypatch.setattr("research.parsers.pdf.ocr.is_installed", lambda: True)
    for seconds, pages, expected in [
        (100, 0, "page 2 was not read, because OCR reached its limit"),
        (10, 50, "page 2 was not read, because OCR reached its limit"),
        (1, 50, "only the bare text of pages 1-2 was read"),
    ]:
        monkeypatch.setattr("signal.getitimer", lambda _, left=seconds: (left, 0))
        monkeypatch.setattr("research.parsers.pdf.MAX_OCR_PAGES", pages)
        [(_, message)] = warnings_of(content)
        assert expected in message and pages_of(content) == ["Cover"]


@pytest.mark.parametrize(
    ("printed", "glyphs", "expected"),
    [
        ("abcde", ["م", "لا", "س", "ل", "\u0627"], "السلام"),
        ("abcde", ["م", "\ufefc", "س", "ل", "\u0627"], "السلام"),
        ("ab cd", ["لى", "إ", "في", "ك"], "كفي إلى"),
        ("abc 15%", ["ל", "ק", "ש"], "15% שקל"),
        ("abc 25.5 de", ["ל", "ק", "ש", "ק", "ר"], "רק 25.5 שקל"),
        ("(abc) XY Z dede", ["ל", "ק", "ש", "ק", "ר"], "רקרק XY Z (שקל)"),
        ("THE WORD abc IS OLD", ["ל", "ק", "ש"], "THE WORD שקל IS OLD"),
    ],
)
def test_right_to_left_text_is_in_reading_order(printed, glyphs, expected):
    meanings = dict(zip("abcde", glyphs, strict=False))
    assert text_of(drawn_pdf(text_at(50, 700, printed), glyphs=meanings)) == expected


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("The fee is #strike[50]40 #underline[euros].", "The fee is 40 euros."),
        ("Pay #strike[by cash or] by card.", "Pay by card."),
        ("10#super[6] or 10#super(typographic: false)[-6] or 10⁶", "10^6 or 10^\u22126 or 10^6"),
        ("H#sub(typographic: false)[2]O on the 1#super[st] day", "H2O on the 1st day"),
        ("It is 25#footnote[Before tax.] a day.", "It is 25 [1: Before tax.] a day."),
        (
            'Use #link("https://example.com/f")[this form].',
            "Use this form (https://example.com/f).",
        ),
        ("See https://example.com/f now.", "See https://example.com/f now."),
        ("Seen #text(white)[unseen] #box(fill: black, text(white)[too])", "Seen too"),
        ("Seen #box(fill: black, outset: 3pt)[unseen]", "Seen"),
    ],
)
def test_marked_up_text(source, expected):
    assert text_of(typeset(source)) == expected


def test_a_strikeout_annotation_removes_its_letters():
    mark = "/Subtype /StrikeOut /Rect [70 697 81 709] /QuadPoints [70 709 81 709 70 697 81 697]"
    assert text_of(drawn_pdf(text_at(50, 700, "Fee 5040"), annotations=[mark])) == "Fee 40"


def test_invisible_text_and_text_off_the_page_are_left_out():
    page = text_at(50, 700, "Seen") + text_at(50, 600, "Invisible", "3 Tr")
    assert text_of(drawn_pdf(page + text_at(700, 500, "Outside"))) == "Seen"


def test_a_placeholder_is_not_a_title():
    assert read("a.pdf", pdf("Text", title="untitled")).title == ""


def test_a_scan_is_named_if_ocr_reads_only_its_printed_footer(monkeypatch):
    footer = Word("Office", 40, 100, Style(30, 12, is_invisible=True))
    monkeypatch.setattr("research.parsers.pdf.ocr.is_installed", lambda: True)
    monkeypatch.setattr("research.parsers.pdf.ocr.recognise", lambda *_: ([footer], True))
    content = drawn_pdf(PICTURE + text_at(50, 30, "Office"))
    assert warnings_of(content) == [("scanned_pages", "OCR could not read all the text on page 1.")]
