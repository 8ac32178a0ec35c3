"""Get the text of an attachment: parse a document, or transcribe a recording."""

import asyncio
import os
from dataclasses import dataclass
from pathlib import PurePosixPath
from uuid import UUID
from weakref import WeakValueDictionary

import filetype

from chat.attachments import parsing
from chat.attachments.parsing import UnreadableFile
from chat.attachments.storage import FileMissing, open_file
from chat.models import Attachment
from chat.usage.quotas import admit_bytes
from pipelines.models import Pipeline
from pipelines.stages import find_input_filter
from pipelines.stages.protocol import Stop
from providers.models import Provider
from providers.protocol import ModelError
from providers.transcription import audio_extension, transcribe
from tenants.jobs.event_loop import in_bulk_thread
from tenants.workspaces.quotas import OverQuota

MAX_TEXT_LENGTH = 1_000_000
"""This many characters of any script fit in one line of a workspace archive."""
REST_NOT_READ = f"\n[Only the first {MAX_TEXT_LENGTH:,} characters of this file were read.]"
# This is half of the parser's subprocesses, which serve their callers in order of arrival.
MAX_PARSES_PER_WORKSPACE = max(1, (os.cpu_count() or 0) // 4)

_parsing_slots: WeakValueDictionary[UUID | None, asyncio.Semaphore] = WeakValueDictionary()


@dataclass(frozen=True, slots=True)
class Reading:
    text: str = ""
    is_transcript: bool = False
    error: str = ""
    """Why the model does not get the text. Staff can still see a text that a filter blocked."""
    warning: str = "file_unreadable"
    """The code of the warning that `error` gives."""
    left_out: str = ""
    """The parts of the file that were not read. The text also begins with this."""


async def read_attachment(
    attachment: Attachment, is_audio: bool, pipeline: Pipeline, transcriber: Provider | None
) -> Reading:
    """Return an attachment's text after the pipeline's input filter, or why there is none.

    `is_audio` says that the file was sent as a recording. Its content can also show that.
    """
    if attachment.status != Attachment.Status.READY:
        return Reading(error=attachment.error or "The file was deleted.")
    left_out = ""
    try:
        content = await asyncio.to_thread(_content_of, attachment)
        if is_audio := is_audio or _is_recording(content):
            if transcriber is None:
                error = "No transcription model is set, so audio cannot be heard."
                return Reading(error=error, warning="no_transcriber")
            text = await _transcript(attachment, content, transcriber, pipeline.transcription_model)
        else:
            slots = asyncio.Semaphore(MAX_PARSES_PER_WORKSPACE)
            async with _parsing_slots.setdefault(attachment.workspace_id, slots):
                text, warnings = await parsing.parser.text_of(attachment.name, content)
            if left_out := " ".join(warnings):
                # The note comes first, because the model may get only the start of a long text.
                text = f"[Not all of this file was read. {left_out}]\n\n{text}"
    except (FileMissing, UnreadableFile) as error:
        code = "transcription_failed" if is_audio else "file_unreadable"
        return Reading(error=str(error), warning=code)
    text, rest = text[:MAX_TEXT_LENGTH], REST_NOT_READ if len(text) > MAX_TEXT_LENGTH else ""
    try:
        if input_filter := find_input_filter(pipeline.stages):
            text = await in_bulk_thread(attachment.workspace_id, input_filter.filter_document, text)
    except Stop as stop:
        return Reading(text, is_audio, f"The input filter blocked it. {stop}", "file_blocked")
    return Reading(text + rest, is_audio, left_out=left_out)


def save_reading(attachment: Attachment, reading: Reading) -> Reading:
    """Store a reading on its attachment, and return what was stored. This may lock the meter."""
    try:
        if reading.text:
            admit_bytes(len(reading.text.encode()))
    except OverQuota:
        reading = Reading(error="The workspace's storage is full, so the text could not be kept.")
    # An attachment that was discarded meanwhile must not get its text back.
    Attachment.objects.filter(id=attachment.id, message__isnull=False).update(
        text=reading.text,
        text_length=len(reading.text),
        text_error=reading.error,
        is_transcript=reading.is_transcript,
    )
    return reading


def _content_of(attachment: Attachment) -> bytes:
    with open_file(attachment) as file:
        return bytes(file.read())


def _is_recording(content: bytes) -> bool:
    # An MP3 file's signature is only `ID3`, with which a text may also begin.
    return bool(filetype.audio_match(content)) and b"\0" in content[:8192]


async def _transcript(
    attachment: Attachment, content: bytes, provider: Provider, model: str
) -> str:
    # The content comes first, because Telegram names its Ogg files `.oga`, and others give no name.
    extension = audio_extension(content) or PurePosixPath(attachment.name).suffix[1:].lower()
    if not (extension.isascii() and extension.isalnum()):
        raise UnreadableFile("The recording's format is unknown.")
    try:
        text = await transcribe(provider, model, content, extension)
    except ModelError as error:
        raise UnreadableFile(f"The transcription failed. {error}") from None
    if not text:
        raise UnreadableFile("No speech was heard in the recording.")
    return text
