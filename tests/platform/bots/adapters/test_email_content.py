"""What the e-mail adapter reads from a mail, and what it writes."""

import uuid
from datetime import UTC, datetime
from email import message_from_bytes, policy
from types import SimpleNamespace

import pytest
from django.core.exceptions import ValidationError

from bots.actions import merge_config
from bots.adapters.email.incoming import CUT_OFF, Ignored, read_mail
from bots.adapters.email.outgoing import compose
from bots.markup import Part
from bots.messages import Chat, Outbound, ReplyContext
from bots.models import validate_config
from tests.support.networks.mail_servers import ADDRESS
from tests.support.networks.rigs.email import ADA, AUTHSERV_ID, new_mail

EARLIER = {"Message-ID": "<earlier@shop.example>"}
WROTE = "On Mon, 4 Jan 2027 at 10:00, Shop <help@shop.example> wrote:"
OUTLOOK = "From: Shop <help@shop.example>\nSent: Monday\nTo: Ada\nSubject: Order\n\nOld text"


def read(mail, authserv_id=AUTHSERV_ID):
    content = mail if isinstance(mail, bytes) else mail.as_bytes()
    return read_mail(content, True, ADDRESS, authserv_id)


def test_quotes_and_signatures_are_stripped():
    for text in [
        f"It works.\n\n{WROTE}\n> Try this.\n",
        f"{WROTE}\n> Try this.\n\nIt works.",
        f"It works.\n\nBest regards,\nAda Byron\n+44 20 1234\n\n{'_' * 32}\n{OUTLOOK}",
        "It works.\n-- \nAda, who asks: why not?",
        "It works.\n\nSent from my iPhone",
        "It works.\n\nShop <help@shop.example> 写道:\n> a\n> b\n> c",
    ]:
        assert read(new_mail(text, answers=EARLIER)).inbound.text == "It works.", text
    html = (
        "<style>p{}</style><div>It <b>works</b>.</div><br><div class=gmail_quote>"
        f"<div>{WROTE.replace('<', '&lt;')}<br></div>"
        "<blockquote><p>Try this.</p></blockquote></div>"
    )
    quote, words = read(new_mail(html, answers=EARLIER, subtype="html")).inbound.segments
    assert (quote.text, words.text) == ("Try this.", "It works.")


def test_content_is_never_stripped():
    for text in [
        "Hello,\nThanks, but it still fails",
        "Hello\nThanks,\nwhere is my parcel?",
        "Hello\nBest regards\nAda\nPS: send two",
        "I need\n- a cable\n- a plug",
        "Sent from my iPhone",
        f"{WROTE}\n> Only a quote.",
        f"{WROTE}\n> Which size?\nLarge\n> Which colour?\nRed",
        f"See below.\n\n---------- Forwarded message ---------\n{OUTLOOK}",
    ]:
        assert read(new_mail(text, answers=EARLIER)).inbound.text == text
    forward = new_mail(f"Look.\n\n{OUTLOOK}", answers=EARLIER, Subject="FW: Order")
    assert read(forward).inbound.text == f"Subject: FW: Order\n\nLook.\n\n{OUTLOOK}"
    attached = new_mail("Look.")
    attached.add_attachment(new_mail("The inner text", Subject="Inner"))
    assert read(attached).inbound.text.endswith("Subject: Inner\n\nThe inner text")


def test_charsets_flowed_text_and_broken_structure_are_read():
    start = f"From: {ADA}\r\nContent-Type: ".encode()
    for rest, text in [
        (b"text/plain; charset=gb2312\r\n\r\n" + "你好".encode("gbk"), "你好"),
        (b"text/plain; charset=nonsense\r\n\r\n" + "café".encode(), "café"),
        (b"text/plain; format=flowed\r\n\r\none \r\nline\r\ntwo", "one line\ntwo"),
        (b"multipart/mixed; boundary=lost\r\n\r\nStill here", "Still here"),
        (b"text/html\r\n\r\n<a href='https://a.example'>Shop</a>", "Shop (https://a.example)"),
        (b"multipart/mixed; boundary=b\r\n\r\n--b\r\n\r\nHi" + b"\r\n--b\r\n" * 5000, None),
    ]:
        assert read(start + rest).inbound.text == (text or f"Hi\n\n{CUT_OFF}")


def test_automatic_mail_is_ignored():
    for mail in [
        new_mail("x", Auto_Submitted="auto-replied"),
        new_mail("x", Precedence="bulk"),
        new_mail("x", List_Id="<news.home.example>"),
        new_mail("x", Return_Path="<>"),
        new_mail("x", X_Autoreply="yes"),
        new_mail("x", "MAILER-DAEMON@home.example"),
        new_mail("x", "no-reply@home.example"),
        new_mail("x", ADDRESS.upper()),
        b"From: a@home.example, b@home.example\r\n\r\nx",
        b"From: a@home.example\r\nFrom: b@home.example\r\n\r\nx",
        b'From: "a\\\r\n b"@home.example\r\n\r\nx',
    ]:
        assert isinstance(read(mail), Ignored), mail
    assert read(new_mail("x", Auto_Submitted="no")).inbound.text == "x"


def test_only_our_servers_topmost_result_verifies_a_sender():
    def is_verified(*results, authserv_id="mx"):
        lines = [*(f"Authentication-Results: {each}" for each in results), f"From: {ADA}", "", "x"]
        sender = read("\r\n".join(lines).encode(), authserv_id).inbound.sender
        assert sender.id == (ADA if sender.verified else f"unverified:{ADA}")
        return sender.verified

    passed = "dmarc=pass (p=REJECT) header.from=home.example"
    assert is_verified(f"MX 1;\r\n {passed}")
    assert is_verified("mx; dkim=pass header.i=@home.example; spf=none")
    assert is_verified(f"mx; spf=pass (a; (b)) smtp.mailfrom={ADA}; dmarc=none")
    assert is_verified(f"spf=none;{passed}", authserv_id="none")
    assert not is_verified()
    assert not is_verified(f"mx; {passed}", authserv_id="")
    assert not is_verified("mx; dmarc=none", f"mx; {passed}")
    for result in [
        f"mx.other.example; {passed}",
        "mx; dmarc=pass header.from=other.example",
        "mx; dkim=pass header.d=nothome.example; spf=pass smtp.mailfrom=a@other.example",
        "mx; dkim=pass header.d=other.example header.i=@home.example",
        f"mx; spf=pass smtp.mailfrom={ADA}; dmarc=fail",
        f'mx; spf=pass smtp.mailfrom="a; {passed} "@other.example',
        f'mx; spf=pass smtp.mailfrom="{ADA}"@other.example',
        f"mx; spf=fail (a; {passed} )",
    ]:
        assert not is_verified(result), result


def test_no_text_adds_a_header_to_a_reply():
    for text in ["Größe " * 30 + "ok", "a\r\nBcc: x@other.example", "=?utf-8?q?a=0D=0ABcc:_x?="]:
        handle = {"subject": text, "references": ["<a@b>", "<c@d>\r\nBcc: x@other.example"]}
        chat = Chat("person", f"{ADA}/{'0' * 16}", ReplyContext(handle=handle))
        ids = [uuid.uuid4(), chat, uuid.uuid4(), None, uuid.uuid4()]
        message = Outbound(*ids, [], "assistant", "Hi", [], datetime.now(UTC))
        _, content = compose(message, [Part("Hi", "Hi")], [(text, b"x")], text, ADDRESS)
        mail = message_from_bytes(content, policy=policy.strict)
        assert b"\nBcc" not in content and content.isascii()
        assert [each.get_content() for each in mail.iter_attachments()] == [b"x"]
        assert mail["Subject"] == f"Re: {' '.join(text.split())}"
        assert (mail["To"], mail["References"].split()) == (ADA, ["<a@b>", "<c@d>"])


def test_wrong_settings_are_named():
    servers = {"imap_server": "imaps://127.0.0.1", "smtp_server": "smtp://127.0.0.1:2525"}
    config = {"address": ADDRESS, "password": "two words", **servers}
    assert validate_config("email", config)["folder"] == "INBOX"
    for name, value in [
        ("imap_server", "mail.shop.example"),
        ("imap_server", "imaps://user:secret@mail.shop.example"),
        ("smtp_server", "imaps://mail.shop.example"),
        ("smtp_server", "smtp://127.0.0.2"),
        ("address", f"{ADDRESS}\nBcc: {ADA}"),
        ("username", "a\r\nb"),
        ("folder", "a\r\nb"),
        ("password", ""),
        ("ca_certificate", "nonsense"),
    ]:
        with pytest.raises(ValidationError) as raised:
            validate_config("email", config | {name: value})
        assert list(raised.value.error_dict) == [f"config.{name}"]


def test_a_stored_secret_never_goes_to_another_server():
    def changed(config, **changes):
        return merge_config(SimpleNamespace(adapter="email", config=config), "email", changes)

    servers = {"imap_server": "imaps://a.example", "smtp_server": "smtp://a.example"}
    plain = changed({}, address=ADDRESS, password="secret", **servers)
    url = "https://a.example/token"
    oauth = changed(plain, oauth_token_url=url, oauth_client_id="id", oauth_client_secret="secret")
    for config, changes in [
        (plain, {"imap_server": "imaps://b.example"}),
        (plain, {"smtp_server": "smtp://a.example:25"}),
        (oauth, {"oauth_token_url": "https://b.example/token"}),
        (changed(oauth, oauth_token_url="", password="new"), {"oauth_token_url": url}),
    ]:
        with pytest.raises(ValidationError, match=r"password|oauth_client_secret"):
            changed(config, **changes)
