"""Tests of the HTML parser."""

from research.knowledge.chunking import chunk_document
from research.parsers.formats import read
from tenants.lib.html import readable_text

URL = "https://example.org/help/fees"


def text_of(page, url=URL):
    return "\n\n".join(each.text for each in read("a.html", page.encode(), url=url).sections)


def test_struck_and_hidden_text_is_left_out():
    sheet = """<style>.was, p > .old { text-decoration: red line-through } #a { display: none }
        .b { display: none !important } @media screen { .c { visibility: hidden } }</style>"""
    for old in (
        *(f"<{tag}>50</{tag}>" for tag in ("s", "del", "strike", "template")),
        *(
            f"<span {attributes}>50</span>"
            for attributes in (
                *("hidden", "style='DISPLAY : none'", "style='visibility:hidden'", "class=c"),
                *("style='text-decoration-line:line-through'", "class=was", "class=old", "id=a"),
                "class=b style='display:inline'",
            )
        ),
    ):
        assert text_of(f"{sheet}<p>The fee is {old}40 euros") == "The fee is 40 euros", old


def test_what_a_visitor_can_open_or_see_is_kept():
    for page in (
        "<div hidden=until-found>Yes</div>",
        "<title>A</title><section>Yes</section>",
        "<details><summary></summary>Yes</details>",
        "<button aria-controls=a></button><div id=a hidden>Yes</div>",
        "<div role=tabpanel hidden>Yes</div>",
        "<div class=faq-answer style='display:none'>Yes</div>",
        "<body style='display:none'>Yes",
        "<style>@media print { p { display: none } }</style><p>Yes",
        "<style>p { display: none } @media (min-width: 9px) { p { display: block } }</style><p>Yes",
        "<style>p { display: none } p:target + p { display: block }</style><p></p><p>Yes",
        "<style>p::after, p:hover { display: none } p:odd( { display: none }</style><p>Yes",
    ):
        assert text_of(page) == "Yes", page


def test_unread_parts_are_reported():
    page = f"<p>Shown<img src=a><iframe src=b></iframe><p hidden>{'x' * 300}"
    codes = [each.code for each in read("a.html", page.encode()).warnings]
    assert codes == ["hidden_text", "pictures", "embedded_objects"]
    assert not read("a.html", b"<p><s>50</s>40<img src=a alt=''>").warnings


def test_links_keep_addresses_that_a_reader_can_follow():
    for href, expected in {
        "https://example.com/a": "Form (https://example.com/a)",
        "../form?a=1": "Form (https://example.org/form?a=1)",
        "mailto:a@example.org": "Form (mailto:a@example.org)",
        **dict.fromkeys(["#top", "fees#top", " java\nscript:go()", "http://[", ""], "Form"),
    }.items():
        assert text_of(f"<a href='{href}'><b>Form</b></a>") == expected
    assert text_of("<base href=/b/><a href=c>Form</a>") == "Form (https://example.org/b/c)"
    assert text_of("<a href=c>Form</a>", url="") == "Form"
    (passage,) = chunk_document("a.html", b"<a href=c>Form</a>", "", "en", "", "a", URL).passages
    assert passage.text == "Form (https://example.org/help/c)"


def test_a_footnote_follows_the_paragraph_that_refers_to_it():
    for mark, note in (
        ("<sup><a href=#n id=r>1</a></sup>", "<ol><li id=n>No VAT. <a href=#r>↩</a></ol>"),
        ("<a href=#n><sup>[1]</sup></a>", "<footer><p><a name=n>1</a> No VAT.</footer>"),
        ("<a href=#n class=footnote-reference>1</a>", "<dl><dt id=n>1<dd>No VAT.</dl>"),
        ("<a href=#n role=doc-noteref>1</a>", "<aside id=n hidden>[1] No VAT.</aside>"),
    ):
        assert (
            text_of(f"<p>It is 25{mark}.<p>Next</p>{note}") == "It is 25 [1].\n[1] No VAT.\n\nNext"
        )
    assert text_of("25<sup><a href=#gone>1</a></sup>") == "25 [1]"


def test_numbers_formulas_and_tables():
    for page, expected in {
        "10<sup>6</sup> 2<sup>n+1</sup> H<sub>2</sub>O 1<sup>st</sup>": "10^6 2^(n+1) H2O 1st",
        "10<span style='vertical-align:super'>6</span><pre>2<sup>8</sup></pre>": "10^6\n\n2^8",
        "<ol start=3 type=I><li>A<ul><li>B</ul><li value=9><p>C</ol>": "III. A\n\n- B\n\nIX. C",
        "<math><mn>2</mn><mfrac><mn>1</mn><mn>2</mn></mfrac></math>": "2 1/2",
        "<input type=checkbox checked>Tea <input type=checkbox>Milk": "☒ Tea ☐ Milk",
        "<table><tr><th>Name<td>Ada<th>Team<td>Sales<tr><th>Age<td>30<th>Desk<td>4</table>": (
            "Name | Ada | Team | Sales\n\nAge | 30 | Desk | 4"
        ),
        "<table><tr><th>Was<th hidden>Cost<th>Now<th>Pool"
        "<tr><td style='text-decoration:line-through'>50"
        "<td hidden>9<td>40<td><img alt=Yes></table>": ("Now: 40\nPool: Yes"),
        "<table><tr><th>Plan<th>Fee<tr><td>A<td><table><tr><td>Day<td>5</table></table>": (
            "Plan: A\nFee: Day | 5"
        ),
    }.items():
        assert text_of(page) == expected


def test_the_first_heading_replaces_a_placeholder_title():
    assert read("a.html", b"<title>Untitled Document</title><h1>Fees</h1>Text").title == "Fees"


def test_the_fetch_tool_does_not_join_numbers_either():
    assert readable_text("<s>50</s>40 and 10<sup>6</sup>", URL, 99) == "40 and 10^6"


def test_the_fetch_tool_leaves_out_what_a_visitor_cannot_see():
    page = """<style>.old, b#was { text-decoration: line-through } .off, .menu { display: none }
        @media print { .screen { display: none } } li:hover .menu { display: block }</style>
        <p>Fee <i class="x old">50</i><b id=was>45</b>
        <i style="text-decoration: line-through">44</i>40
        <p hidden>A<p class=off><a href=/b>B</a><div style="display: none"><div>C</div>D</div>
        <ul class=menu><li hidden>E<li class=screen>Menu</ul>
        <a href=#more>More</a><div id=more hidden>Opened</div>
        <div class=faq-answer hidden>Yes</div>"""
    assert readable_text(page, URL, 999) == "Fee 40\n- Menu\nMore\nOpened\nYes"


def test_every_passage_of_a_table_has_its_caption():
    rows = "".join(f"<tr><td>Room {number}<td>{number}" for number in range(60))
    table = f"<table><caption>Winter</caption><tr><th>Room<th>Price{rows}</table>"
    for after, last in [("", []), ("<p>Book early.", ["Prices"])]:
        page = f"<h1>Prices</h1>{table}{after}".encode()
        passages = chunk_document("a.html", page, "", "en", "", "").passages
        assert [each.heading for each in passages] == ["Prices > Winter"] * 4 + last
