"""Tests of the Markdown parser."""

from research.knowledge.chunking import chunk_document
from research.parsers.formats import read


def text_of(source):
    document = read("a.md", source.encode(), url="https://example.org/help/a.md")
    return "\n\n".join(section.text for section in document.sections)


def test_markdown_is_read_as_it_is_displayed():
    for old in ("~~50~~", "<del>50</del>", "<!-- 50 -->", "<b hidden><b>5</b>0</b>"):
        assert text_of(f"The fee is {old}40 euros") == "The fee is 40 euros"
    for source, expected in {
        "10<sup>6</sup> H<sub>2</sub>O": "10^6 H2O",
        "25[^a].\n\n# Next\n\nText\n\n[^a]: No\n  `VAT`.": "25 [a].\n[a] No `VAT`.\n\nText",
        "10⁶ and 10⁻³ m²": "10^6 and 10^-3 m²",
        "[Form](../form)": "[Form](https://example.org/form)",
        "[Form][f]\n\n[F]: tel:12": "[Form](tel:12)\n\n[F]: tel:12",
        "3. A\n3. B\n   1. C\n   1. D\n3. E": "3. A\n4. B\n   1. C\n   2. D\n5. E",
        "<table><tr><th>A<th>B<tr><td>1<td>2</table>": "A: 1\nB: 2",
    }.items():
        assert text_of(source) == expected


def test_code_and_lookalikes_are_not_changed():
    for source in (
        "`~~a~~` \\~~b~~ and ~5 to ~10, ~~ c ~~",
        "```\n~~a~~ <!-- b -->\n\n1. c\n1. d\n```",
        '<s> is a token, [^a] a class, and <b class="not hidden">this</b> is shown.',
    ):
        assert text_of(source) == source


def test_each_passage_of_a_long_table_has_its_header():
    header = "| Plan | Fee |\n|---|---|\n"
    source = "Fees:\n\n" + header + "".join(f"| Plan {n} | {n} |\n" for n in range(400))
    passages = chunk_document("a.md", source.encode(), "", "en", "", "a").passages
    assert len(passages) > 3
    assert all(header in passage.text for passage in passages)
    assert sum(passage.text.count("| Plan ") - 1 for passage in passages) == 400
