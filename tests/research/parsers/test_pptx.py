"""Tests of the PowerPoint parser."""

import io

import pytest
from PIL import Image
from pptx import Presentation
from pptx.chart.data import CategoryChartData
from pptx.enum.chart import XL_CHART_TYPE

from research.parsers.extensions import OLE_SIGNATURE
from research.parsers.formats import read
from research.parsers.protocol import Section, Unreadable


def test_slides_are_read_as_they_are_shown():
    deck = Presentation()
    first, hidden, last = (deck.slides.add_slide(deck.slide_layouts[5]) for _ in range(3))
    first.shapes.title.text, hidden.shapes.title.text = "Plans", "Secret"
    hidden.element.set("show", "0")
    group = first.shapes.add_group_shape()
    for left, top, text in [(500, 0, "Pro"), (0, 110, "10"), (500, 110, "20"), (0, 0, "Basic")]:
        group.shapes.add_textbox(left, top, 100, 100).text = text
    first.notes_slide.notes_text_frame.text = "We can go down to 7."
    frame = first.shapes.add_textbox(0, 9000, 600, 100).text_frame
    for text, style in [("50", {"strike": "sngStrike"}), ("10", {}), ("6", {"baseline": "30000"})]:
        run = frame.paragraphs[0].add_run()
        run.text = text
        run.font._element.attrib.update(style)
    link = frame.add_paragraph().add_run()
    link.text, link.hyperlink.address = "Apply", "https://example.com/form"
    table = last.shapes.add_table(3, 2, 0, 0, 100, 100).table
    for each, text in zip(
        table.iter_cells(), ["Plan", "Price", "Pro", "20", "", "30"], strict=True
    ):
        each.text = text
    table.cell(1, 0).merge(table.cell(2, 0))
    data = CategoryChartData(number_format="0%")
    data.categories = ["North"]
    data.add_series("Share", [0.25])
    last.shapes.add_chart(XL_CHART_TYPE.PIE, 0, 200, 100, 100, data)
    Image.new("RGB", (1, 1)).save(picture := io.BytesIO(), "PNG")
    last.shapes.add_picture(picture, 0, 400)
    deck.save(file := io.BytesIO())

    document = read("", file.getvalue())
    styled = "10^6\nApply (https://example.com/form)"
    assert document.title == "Plans"
    assert document.sections == [
        Section(f"Basic\n\n10\n\nPro\n\n20\n\n{styled}", "Slide 1: Plans"),
        Section("Plan: Pro\nPrice: 20\n\nPlan: Pro\nPrice: 30\n\nNorth\nShare: 25%", "Slide 3"),
    ]
    places = {each.code: each.message.rpartition(": ")[2] for each in document.warnings}
    assert places == {"unread_objects": "slide 3.", "speaker_notes": "slide 1."}


@pytest.mark.parametrize(("content", "cause"), [(OLE_SIGNATURE, "encrypted"), (b"PK", "damaged")])
def test_the_error_for_an_unreadable_presentation_names_the_cause(content, cause):
    with pytest.raises(Unreadable, match=cause):
        read("a.pptx", content)
