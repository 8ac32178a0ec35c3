"""Read a mail's text and files, and separate what its author wrote from quotes and a signature."""

import mimetypes
import re
from collections.abc import Iterator
from email.message import Message
from functools import cache
from typing import Any

import quotequail
from lxml import etree
from mailparser_reply.constants import MAIL_LANGUAGES
from mailparser_reply.parser import EmailMessage

from bots.adapters.email.headers import decoded, subject_of
from tenants.lib.text import decode_text

MAX_HTML_CHARACTERS = 1_000_000
MAX_SIGNATURE_LINES = 12

_SIGNATURE_TYPES = re.compile(r"application/(x-)?(pkcs7|pgp)-signature")
_FORWARD_SUBJECT = re.compile(r"(?i)(fwd?|wg|tr|rv|enc|转发|轉寄|転送) ?[:\uff1a]")
_FORWARD_LINE = re.compile(r"(?im)^[> -]{0,20}(begin )?forwarded message")
_BLOCKS = {"p", "div", "li", "tr", "pre", "blockquote", "hr", "h1", "h2", "h3", "h4", "h5", "h6"}


def content_of(mail: Message) -> tuple[str, list[tuple[str, str, bytes]]]:
    """Return the mail's whole text, and the name, media type and content of each file."""
    texts, files = [], []
    for part in _leaves(mail):
        kind, name = part.get_content_type(), decoded(part.get_filename() or "")
        payload: Any = part.get_payload(decode=True) or b""
        is_body = not name and part.get_content_disposition() != "attachment"
        if part.is_multipart():  # A mail that was forwarded as an attachment.
            inner: Any = part.get_payload(0)
            text, inner_files = content_of(inner)
            heading = f"From: {decoded(inner.get('From', ''))}\nSubject: {subject_of(inner)}"
            texts.append(f"---------- Forwarded message ----------\n{heading}\n\n{text}")
            files += inner_files
        elif is_body and (kind in ("text/plain", "text/html") or kind.startswith("multipart/")):
            texts.append(_text_of(part, payload))  # A multipart here has lost its boundary.
        elif not _SIGNATURE_TYPES.fullmatch(kind):
            files.append((name or f"file{mimetypes.guess_extension(kind) or ''}", kind, payload))
    return "\n\n".join(filter(None, texts)), files


def split_quote(text: str, subject: str, is_reply: bool) -> tuple[str, str]:
    """Return the author's own words without a signature, and the earlier mail that they quote.

    A forwarded mail stays whole, and so does one that answers between the quoted lines.
    """
    if _FORWARD_SUBJECT.match(subject):
        return text, ""
    # The library's patterns take quadratic time in the length of a line.
    parts = quotequail.unwrap(re.sub(r"(.{1900}\S{0,100}+) ?(?=.)", "\\1\n", text))
    if not parts:
        return _without_signature(text), ""
    top, bottom = parts.get("text_top", ""), parts.get("text_bottom", "")
    # Outlook writes a reply as it writes a forward, so the type that the library gives is no help.
    is_forward = parts["type"] == "forward" and _FORWARD_LINE.search(text)
    if not is_reply or is_forward or re.search(r"(?m)^>", bottom):
        return text, ""
    above, _, last_line = top.rpartition("\n")
    if "@" in last_line and last_line.endswith((":", "\uff1a")):  # "X wrote:" in another language.
        top = above.strip()
    own = _without_signature("\n\n".join(filter(None, [top, bottom])))
    return (own, parts.get("text", "")) if own else (text, "")


def _leaves(part: Message) -> Iterator[Message]:
    """Yield the parts to read. Of alternatives, that is the plain text unless it is empty."""
    if part.get_content_maintype() != "multipart" or not part.is_multipart():
        yield part
        return
    children: Any = part.get_payload()
    if part.get_content_subtype() != "alternative":
        for child in children:
            yield from _leaves(child)
        return
    plain = [
        each
        for each in children
        if each.get_content_type() == "text/plain" and each.get_payload(decode=True).strip()
    ]
    yield from plain[:1]
    for leaf in _leaves(children[-1]):  # The richest alternative may also hold pictures and files.
        if not plain or leaf.get_filename() or leaf.get_content_maintype() != "text":
            yield leaf


def _text_of(part: Message, payload: bytes) -> str:
    text = decode_text(payload, part.get("Content-Type"), "").replace("\r\n", "\n")
    if part.get_content_type() == "text/html":
        rest = "\n[The rest of this mail is too long to read.]" * (len(text) > MAX_HTML_CHARACTERS)
        return _html_as_text(text[:MAX_HTML_CHARACTERS]) + rest
    if (
        str(part.get_param("format")).lower() == "flowed"
    ):  # RFC 3676. Quoted lines stay as they are.
        space = "" if str(part.get_param("delsp")).lower() == "yes" else " "
        text = re.sub(r"(?m)^(?!>|-- $)(.*) \n(?=[^>\n])", rf"\1{space}", text)
    return text.strip()


def _html_as_text(html: str) -> str:
    """Return the visible text, with `>` before quoted lines as in a plain mail."""
    parser = etree.HTMLParser(encoding="utf-8", remove_comments=True, remove_pis=True)
    if (root := etree.fromstring(html.encode(errors="replace") or b" ", parser)) is None:
        return ""
    etree.strip_elements(root, "head", "script", "style", with_tail=False)
    lines: list[str] = []
    line, depth = "", {"blockquote": 0, "pre": 0}
    for event, element in etree.iterwalk(root, events=("start", "end")):
        tag, starts = element.tag, event == "start"
        if (tag in _BLOCKS and line.strip()) or (tag == "br" and starts):
            lines += ["> " * min(depth["blockquote"], 5) + it.strip() for it in line.split("\n")]
            line = ""
        if tag in depth:
            depth[tag] += 1 if starts else -1
        address = element.get("href", "") if tag == "a" and not starts else ""
        if address.startswith("http") and address not in line:
            line += f" ({address})"
        text = (element.text if starts else element.tail) or ""
        line += {"li": "• ", "td": " ", "th": " "}.get(tag, "") * starts
        line += text if depth["pre"] else re.sub(r"\s+", " ", text)
    return re.sub(r"\n{3,}", "\n\n", "\n".join([*lines, line.strip()])).strip()


def _without_signature(text: str) -> str:
    """Cut a signature off the end.

    The library alone would also cut "Thanks, but it still fails", so what it finds must be a short
    line, and no question, sentence or postscript may follow unless that line is the delimiter `--`.
    """
    lines = text.split("\n")
    for index in range(max(1, len(lines) - MAX_SIGNATURE_LINES), len(lines)):
        line, above = lines[index].strip(), "\n".join(lines[:index]).strip()
        if not above or len(line) > 60 or not _signature().search(f".\n{line}\n"):
            continue
        is_sign_off = not re.search(r"[,.!] *\S+ +\S", line)
        if line == "--" or (is_sign_off and not any(map(_is_content, lines[index:]))):
            return above
    return text


def _is_content(line: str) -> bool:
    is_sentence = len(line.split()) > 5 or (len(line.split()) > 2 and line.rstrip()[-1] in ".!")
    return is_sentence or bool(re.search(r"[?\uff1f\u3002](\s|$)|^P\.?S\b", line))


@cache
def _signature() -> re.Pattern[str]:
    message = EmailMessage("", languages=list(MAIL_LANGUAGES), keep_hyphen_lists=True)
    pattern: re.Pattern[str] = message.SIGNATURE_REGEX
    return pattern
