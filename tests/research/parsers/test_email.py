"""Tests of the e-mail parser."""

import struct
from email.message import EmailMessage

import pytest

from research.parsers.extensions import OLE_SIGNATURE
from research.parsers.formats import read, read_as_text
from research.parsers.protocol import Section, Unreadable


def message(subject, body):
    mail = EmailMessage()
    mail["Subject"], mail["From"] = subject, "shop@example.com"
    mail.set_content(body, charset="latin-1")
    return mail


def test_a_message_is_read_with_its_attachments():
    mail = message("Café prices", "Plain")
    mail["Date"] = "Sun, 01 Mar 2026 09:30:00 +0100"
    mail.add_alternative("<p>Crème</p>", subtype="html", charset="latin-1")
    mail.add_attachment("Plan,Price\nPro,20", subtype="csv", filename="plans.csv")
    mail.add_attachment(b"\x89PNG", maintype="image", subtype="png", filename="logo.png")
    mail.add_attachment(message("Earlier", "Thé"))
    document = read("a.eml", mail.as_bytes())
    assert document.title == "Café prices"
    assert document.sections == [
        Section("From: shop@example.com\nDate: 2026-03-01 09:30+01:00\n\nCrème", "Café prices"),
        Section("Plan: Pro\nPrice: 20", "Café prices > plans.csv"),
        Section("From: shop@example.com\n\nThé", "Café prices > Earlier"),
    ]
    assert "logo.png (The format image/png is not supported)" in document.warnings[0].message


def test_messages_inside_messages_are_read_to_a_limit():
    mail = message("5", "Text")
    for level in "4321":
        inner, mail = mail, message(level, "Text")
        mail.add_attachment(inner)
    document = read("a.eml", mail.as_bytes())
    assert document.sections[-1].heading == "1 > 2 > 3 > 4"
    assert "more than 3 other messages" in document.warnings[0].message


def test_each_message_of_a_mailbox_is_a_section():
    start = b"From shop@example.com Sun Mar  1 09:30:00 2026\nSubject: "
    document = read("a.mbox", start + b"One\n\n>From us\n\n" + start + b"Two\n\nBye\n")
    assert document.sections == [Section("From us", "One"), Section("Bye", "Two")]


def outlook_message(subject, body):
    """Return a compound file of two streams of text and their index, each 8 sectors long."""
    end, none = 0xFFFFFFFE, 0xFFFFFFFF
    streams = {
        "__properties_version1.0": bytes(32) + struct.pack("<I12xI12x", 0x37001F, 0x1000001F),
        "__substg1.0_0037001F": subject.encode("utf-16-le"),
        "__substg1.0_1000001F": body.encode("utf-16-le"),
    }

    def entry(name, kind, *links):
        encoded = name.encode("utf-16-le")
        return struct.pack("<64sHBB3I36xIQ", encoded, len(encoded) + 2, kind, 1, none, *links)

    directory = entry("Root Entry", 5, none, 1, end, 0) + b"".join(
        entry(name, 2, index + 2 if index < 2 else none, none, 2 + 8 * index, 4096)
        for index, name in enumerate(streams)
    )
    chains = [end - 1, end, *(end if sector % 8 == 1 else sector + 1 for sector in range(2, 26))]
    fields = 62, 3, 0xFFFE, 9, 6, 1, 1, 0, 4096, end, 0, end, 0, 0
    header = OLE_SIGNATURE + struct.pack("<16x5H10x9I", *fields)
    tables = (each.ljust(512, b"\xff") for each in (header, struct.pack("<26I", *chains)))
    return b"".join([*tables, directory, *(each.ljust(4096, b"\0") for each in streams.values())])


def test_an_outlook_message_is_read():
    document = read("a.msg", outlook_message("Prices", "Café"))
    assert (document.title, document.sections) == ("Prices", [Section("Café", "Prices")])


def test_the_error_for_an_unreadable_message_names_the_cause():
    for content, cause in [
        (b"Content-Type: application/pkcs7-mime\n\nAAAA", "encrypted"),
        (OLE_SIGNATURE + bytes(2000), "damaged"),
        (b"Some words", "no headers"),
    ]:
        with pytest.raises(Unreadable, match=cause):
            read("a.msg", content)
    assert read_as_text("a.msg", b"Some words") == ("Some words", [])
