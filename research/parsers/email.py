"""Parse an e-mail message, a mailbox or an Outlook message, with its attachments."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from email import message_from_bytes, policy
from email.message import EmailMessage
from typing import Any

from research.parsers import formats
from research.parsers.extensions import OLE_SIGNATURE
from research.parsers.office import list_warning, reporting_damage
from research.parsers.protocol import (
    FileHints,
    ParsedDocument,
    ParseWarning,
    Section,
    Unreadable,
    check_length,
)

MAX_DEPTH = 3
"""How many levels of messages inside messages are read."""

_MAILBOX_SEPARATOR = re.compile(rb"^From \S+ .*\d\d:\d\d.*\n(?=[\w-]+:)", re.MULTILINE)
_ENCRYPTED = {"multipart/encrypted", "application/pkcs7-mime", "application/x-pkcs7-mime"}


@dataclass(slots=True)
class _Reader:
    language: str
    sections: list[Section] = field(default_factory=list)
    warnings: list[ParseWarning] = field(default_factory=list)
    unread: list[str] = field(default_factory=list)
    characters: int = 0

    def read_file(self, content: bytes, above: str, depth: int) -> str:
        """Read the messages of a file, and return the subject if there is only one."""
        with reporting_damage("an e-mail message"):
            messages = list(_messages(content))
            if len(messages) == 1:
                return self.read_message(messages[0], above, depth)
            for number, message in enumerate(messages, 1):
                try:
                    self.read_message(message, above, depth)
                except Unreadable as error:
                    self.skip(f"message {number}", error)
        return ""

    def read_message(self, message: Any, above: str, depth: int) -> str:
        if depth > MAX_DEPTH:
            raise Unreadable(f"It is inside more than {MAX_DEPTH} other messages.")
        if message.get_content_type() in _ENCRYPTED:
            raise Unreadable("The message is encrypted or signed as S/MIME data. Save its text.")
        headers = {name: _header(message, name) for name in ("From", "To", "Date", "Subject")}
        if not any(headers.values()) and "Content-Type" not in message:
            raise Unreadable("The file is not an e-mail message, because it has no headers.")
        subject = headers.pop("Subject")
        heading, start = _join(above, subject), len(self.sections)
        top = "\n".join(f"{name}: {value}" for name, value in headers.items() if value)
        for part in _parts(message):
            self.read_part(part, heading, depth)
        if self.sections[start:] and self.sections[start].heading == heading:
            body = self.sections[start].text
            self.sections[start] = Section(f"{top}\n\n{body}", heading)
        else:
            self.sections.insert(start, Section(top or subject, heading))
        return subject

    def read_part(self, part: Any, heading: str, depth: int) -> None:
        name, media_type = part.get_filename() or "", part.get_content_type()
        try:
            if media_type == "message/rfc822" and part.is_multipart():
                self.read_message(part.get_payload(0), heading, depth + 1)
                return
            content = part.get_payload(decode=True) or b""
            if part.defects and "base64" in str(part.defects).lower():
                raise Unreadable("It is damaged or truncated.")
            if not name and not part.is_multipart() and not content.strip():
                return
            if part.get_content_maintype() == "multipart":  # Its boundaries are missing.
                media_type = "text/plain"
            if charset := part.get_content_charset():
                media_type += f"; charset={charset}"
            if formats.detect_format(name, content, media_type) == "email":
                self.read_file(content, _join(heading, name), depth + 1)
                return
            document = formats.read(name, content, media_type, self.language)
        except Unreadable as error:
            self.skip(name or media_type, error)
            return
        for section in document.sections:
            self.characters += len(section.text)
            self.sections.append(Section(section.text, _join(heading, name, section.place)))
        check_length(self.characters)
        self.warnings += [
            replace(each, message=f"{name[:100] or 'The message'}: {each.message}")
            for each in document.warnings
        ]

    def skip(self, name: str, error: Unreadable) -> None:
        check_length(self.characters)  # This error is about the whole file.
        self.unread.append(f"{name[:100]} ({str(error).partition('. ')[0].rstrip('.')})")


def read(content: bytes, labels: FileHints) -> ParsedDocument:
    reader = _Reader(labels.language)
    subject = reader.read_file(content, "", 0)
    unread = list_warning("unread_attachments", "These parts were not read", reader.unread)
    return ParsedDocument(subject, reader.sections, [*unread, *reader.warnings])


def _messages(content: bytes) -> Iterator[Any]:
    if content.startswith(OLE_SIGNATURE):
        yield _from_outlook(content)
        return
    content = content.removeprefix(b"\xef\xbb\xbf").lstrip()
    sources = [content]
    if content.startswith(b"From "):
        parts = filter(None, _MAILBOX_SEPARATOR.split(content))
        sources = [re.sub(rb"(?m)^>(>*From )", rb"\1", part) for part in parts]
    for source in sources:
        yield message_from_bytes(source, policy=policy.default)


def _from_outlook(content: bytes) -> EmailMessage:
    from oxmsg import Message

    source, message = Message.load(content), EmailMessage()
    headers = {
        "Subject": source.subject,
        "From": source.sender,
        "To": ", ".join(each.email_address for each in source.recipients),
    }
    for name, value in headers.items():
        if value:
            message[name] = " ".join(value.replace("\0", "").split())
    if source.sent_date:
        message["Date"] = source.sent_date
    if html := source.html_body:
        message.set_content(html.rstrip("\0"), subtype="html")
    elif source.body is not None:
        message.set_content(source.body.rstrip("\0"))
    else:
        message.set_content(b"RTF", maintype="application", subtype="rtf")
    for each in source.attachments:
        name = " ".join((each.file_name or "attachment").replace("\0", "").split())
        data = each.file_bytes or b""
        message.add_attachment(data, maintype="application", subtype="octet-stream", filename=name)
    return message


def _parts(part: Any) -> Iterator[Any]:
    """Yield the bodies and attachments that a mail program would show."""
    if part.get_content_maintype() != "multipart" or not part.is_multipart():
        if not part.get_content_subtype().endswith("-signature"):
            yield part
        return
    children = part.get_payload()
    if part.get_content_subtype() == "alternative":
        # The plain alternative loses tables, and shows struck-out text as if it applied.
        for preference in ("html", "plain"):
            if found := [each for each in children if each.get_body((preference,)) is not None]:
                children = found[-1:]
                break
    for child in children:
        yield from _parts(child)


def _header(message: Any, name: str) -> str:
    with suppress(AttributeError, IndexError, TypeError, ValueError):  # A malformed header
        value = message.get(name, "")
        moment = getattr(value, "datetime", None)
        return moment.isoformat(" ", "minutes") if moment else " ".join(str(value).split())
    return ""


def _join(*headings: str) -> str:
    return " > ".join(filter(None, headings))
