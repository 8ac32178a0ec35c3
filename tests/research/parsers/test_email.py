"""Tests of the e-mail parser."""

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


def test_the_error_for_an_unreadable_message_names_the_cause():
    for content, cause in [
        (b"Content-Type: application/pkcs7-mime\n\nAAAA", "encrypted"),
        (OLE_SIGNATURE + bytes(2000), "damaged"),
        (b"Some words", "no headers"),
    ]:
        with pytest.raises(Unreadable, match=cause):
            read("a.msg", content)
    assert read_as_text("a.msg", b"Some words") == "Some words"
