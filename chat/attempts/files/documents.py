"""Read the documents and recordings of a run's conversation, and page through them for tools."""

import asyncio
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import replace
from uuid import UUID

from django.conf import settings
from django.db.models import Q, QuerySet
from django.db.models.functions import Left, Substr
from django.urls import reverse

from chat.attachments.reading import REST_NOT_READ, Reading, read_attachment, save_reading
from chat.attempts.prompt import MAX_MESSAGES, escape_peer_tags
from chat.attempts.state import HistoryTurn, Run
from chat.attempts.steps import add_step
from chat.models import Attachment, Message, Session
from chat.sessions.locking import lock_session
from pipelines.runners.context_window import BYTES_PER_TOKEN
from pipelines.runners.file_text import MAX_TOKENS, file_budget, first_bytes, frame_text
from pipelines.runners.protocol import TRANSCRIPT_LABEL, AttachedFile, Step, warning_step
from pipelines.segments import AudioSegment
from tenants.jobs.executor import run_in_transaction
from tenants.jobs.fair_shares import MemoryBudget
from toolbox.protocol import MAX_RESULT_LENGTH, ToolError

MAX_FILES = 20
"""An attempt reads this many files at most, and its prompt holds the text of this many."""
MAX_PROMPT_LENGTH = MAX_TOKENS * BYTES_PER_TOKEN
"""No prompt holds more of one file's text than this."""
MAX_CONCURRENT_READS = 4
MAX_SPOKEN_LENGTH = 4000
"""A transcript up to this length is part of its message. A longer one counts as a document."""
# Files that are older than the history are in every later prompt, so they get little room.
MAX_EARLIER_FILES = 5
MAX_EARLIER_LENGTH = 2000
MAX_PAGE_BYTES = MAX_RESULT_LENGTH * 2 // 3  # The rest is for the framing and for escapes.
MIN_PAGE_BYTES = 200
TOO_MANY = f"Only the last {MAX_FILES} files are read."
PAGE_NOT_KEPT = "[A page of an earlier file was read, and was not kept. Read it again if needed.]"

_reading_budget = MemoryBudget(160 * 2**20)


def find_earlier_files(session: Session, history: list[Message]) -> list[Attachment]:
    """Return the latest documents whose messages are older than the history, oldest first."""
    if not session.summary and len(history) < MAX_MESSAGES:
        return []
    earlier = _attachments_between(session.id, session.reset_at_seq, (history[0].turn or 0) - 1)
    read = earlier.filter(message__role=Message.Role.USER, text_length__gt=0, text_error="")
    # A summary has the words of a short voice note, as it has those of any message.
    documents = read.exclude(is_transcript=True, text_length__lte=MAX_SPOKEN_LENGTH)
    return list(documents[:MAX_EARLIER_FILES])[::-1]


async def read_files(run: Run, attachments: dict[str, Attachment]) -> None:
    """Read the files that have no text yet, newest first.

    A file that failed is tried again only if it belongs to the question, as after a retry.
    """
    audio_ids = {
        file.attachment_id
        for turn in run.conversation
        for file in turn.files
        if isinstance(file, AudioSegment)
    }
    unread = [
        attachment
        for turn in run.conversation
        for attachment in _documents(turn, attachments)
        if not attachment.was_read or (attachment.text_error and turn is run.conversation[-1])
    ]
    semaphore = asyncio.Semaphore(MAX_CONCURRENT_READS)

    async def read(attachment: Attachment) -> None:
        async with semaphore:
            await _read_and_save(run, attachment, str(attachment.id) in audio_ids)

    tasks = [asyncio.create_task(read(each)) for each in unread[-MAX_FILES:]]
    try:
        await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()


def load_texts(
    run: Run, attachments: dict[str, Attachment]
) -> tuple[list[HistoryTurn], list[AttachedFile]]:
    """Return the conversation with the words of its voice notes, and the files for its prompt.

    Call this in a unit of work, after `read_files()`.
    """
    question = run.conversation[-1]
    quoted = _quoted_ids(run)
    placed = [(0, each) for each in run.earlier_files if str(each.id) not in quoted] + [
        (turn.turn.exchange, attachment)
        for turn in run.conversation
        for attachment in _documents(turn, attachments)
    ]
    # The words of a quoted voice note are not the asker's, so they are framed like a document.
    spoken = {str(each.id) for _, each in placed if _is_spoken(each)} - quoted
    documents = [(exchange, each) for exchange, each in placed if str(each.id) not in spoken]
    wanted = [*spoken, *(each.id for _, each in documents[-MAX_FILES:])]
    starts = Attachment.objects.filter(id__in=wanted, text_error="").values_list(
        "id", Left("text", MAX_PROMPT_LENGTH)
    )
    texts = {str(attachment_id): text for attachment_id, text in starts}

    files = [_describe(*each, texts) for each in documents[-MAX_FILES:]]
    described = {file.id for file in files}
    for attachment_id in question.attachment_ids:
        if attachment_id in described or (attachment := attachments.get(attachment_id)) is None:
            continue
        file = _describe(question.turn.exchange, attachment, texts)
        if attachment_id in spoken or attachment not in _documents(question, attachments):
            files.append(replace(file, is_in_turn=True))
        else:
            files.append(replace(file, length=0, error=TOO_MANY))
    if any(file.error == TOO_MANY for file in files):
        add_step(run, warning_step("file_unreadable", TOO_MANY))
    words = {each: texts[each] for each in spoken & texts.keys()}
    return [_with_spoken_words(turn, words) for turn in run.conversation], files


async def read_page(run: Run, name: str, offset: int) -> str | None:
    """Return one page of the newest attachment with this name or id, or None if there is none."""

    def find() -> Attachment | None:
        visible = _attachments_between(
            run.attempt.session_id, run.epoch, run.attempt.turn, _quoted_ids(run)
        )
        with suppress(ValueError):
            return visible.filter(id=UUID(name)).first() or visible.filter(name=name).first()
        return visible.filter(name=name).first()

    if "\0" in name or (attachment := await run_in_transaction(run.claim, find)) is None:
        return None
    if attachment.is_photo:
        raise ToolError(f"{name!r} is an image, and has no text to read.")
    if attachment.status == Attachment.Status.PENDING:
        raise ToolError(f"{name!r} is still being downloaded.")
    if not attachment.was_read:
        await _read_and_save(run, attachment, is_audio=False)
    if attachment.text_error:
        raise ToolError(escape_peer_tags(f"{name!r} could not be read. {attachment.text_error}"))
    if offset >= (length := attachment.text_length):
        raise ToolError(f"The offset is past the end: {name!r} has {length} characters.")
    assert run.attempt.pipeline is not None
    size = file_budget(run.attempt.pipeline) * BYTES_PER_TOKEN // 2
    size = max(MIN_PAGE_BYTES, min(MAX_PAGE_BYTES, size))

    def load() -> str:
        rows = Attachment.objects.filter(id=attachment.id)
        return str(rows.values_list(Substr("text", offset + 1, size), flat=True).first() or "")

    page = first_bytes(await run_in_transaction(run.claim, load), size)
    if attachment.message_id not in run.attempt.message_ids:
        run.paged_ids.append(str(attachment.id))
    return frame_text(attachment.name, page, offset, length, name)


def without_page(run: Run, result: Step) -> Step:
    """Return a tool's result as it is stored.

    A page of an earlier message's file is left out, because the copy would outlive that message's
    erasure or expiry.
    """
    if not run.paged_ids:
        return result
    run.paged_ids.clear()
    return replace(result, text=PAGE_NOT_KEPT)


def _quoted_ids(run: Run) -> set[str]:
    return {each for turn in run.conversation for each in turn.quoted_ids}


def _documents(turn: HistoryTurn, attachments: dict[str, Attachment]) -> list[Attachment]:
    found = filter(None, (attachments.get(file.attachment_id) for file in turn.files))
    return [each for each in found if not each.is_photo]


def _is_spoken(attachment: Attachment) -> bool:
    is_short = attachment.text_length <= MAX_SPOKEN_LENGTH
    return attachment.is_transcript and is_short and not attachment.text_error


async def _read_and_save(run: Run, attachment: Attachment, is_audio: bool) -> None:
    pipeline = run.attempt.pipeline
    assert pipeline is not None
    transcriber = None
    if pipeline.transcription_provider_id:
        transcriber = await run_in_transaction(run.claim, lambda: pipeline.transcription_provider)
    reservation = await _reading_budget.reserve(attachment.workspace_id, attachment.size)
    try:
        reading = await read_attachment(attachment, is_audio, pipeline, transcriber)
        reading = await run_in_transaction(run.claim, _save, run, attachment, reading)
    finally:
        reservation.release()
    attachment.text_length, attachment.text_error = len(reading.text), reading.error
    attachment.is_transcript = reading.is_transcript


def _save(run: Run, attachment: Attachment, reading: Reading) -> Reading:
    """Lock the session, and store a reading with the steps that report it."""
    with lock_session(id=run.attempt.session_id):
        run.claim.renew(charges=run.ledger.to_json())
        reading = save_reading(attachment, reading)
    for step in _steps_for(attachment, reading, attachment.message_id in run.attempt.message_ids):
        add_step(run, step)
    return reading


def _steps_for(attachment: Attachment, reading: Reading, is_own: bool) -> Iterable[Step]:
    # An earlier message can be erased without this attempt, so its file's name is not recorded.
    name = attachment.name if is_own else "An earlier file"
    if reading.is_transcript:
        yield Step("transcript", f"{name} was transcribed.", {"attachment_id": str(attachment.id)})
    if reading.error:
        yield warning_step(reading.warning, f"{name} could not be read. {reading.error}")
    elif reading.text.endswith(REST_NOT_READ):
        yield warning_step("file_truncated", f"{name} is too long, so only its start was read.")
    if reading.left_out:
        details = f" {reading.left_out}" if is_own else ""
        yield warning_step("file_partly_read", f"{name} was not read completely.{details}")


def _attachments_between(
    session_id: UUID, after_turn: int, last_turn: int, more_ids: Collection[str] = ()
) -> QuerySet[Attachment]:
    """Return the attachments of these turns, newest first. A stopped message has no turn."""
    in_turns = Q(session_id=session_id, message__turn__gt=after_turn, message__turn__lte=last_turn)
    shown = Attachment.objects.filter(in_turns | Q(id__in=more_ids, message__isnull=False))
    return shown.defer("text").order_by("-message__turn", "-created_at")


def _describe(exchange: int, attachment: Attachment, texts: dict[str, str]) -> AttachedFile:
    text = texts.get(str(attachment.id), "")[: None if exchange else MAX_EARLIER_LENGTH]
    return AttachedFile(
        id=str(attachment.id),
        exchange=exchange,
        name=attachment.name,
        content_type=attachment.content_type,
        size=attachment.size,
        url=settings.PUBLIC_URL.rstrip("/") + reverse("attachment-content", args=[attachment.id]),
        text=text,
        length=attachment.text_length if text else 0,
        error=attachment.text_error or attachment.error,
    )


def _with_spoken_words(turn: HistoryTurn, words: dict[str, str]) -> HistoryTurn:
    """Put each voice note's words in the place of its placeholder."""
    done, rest = "", turn.turn.text
    for file in turn.files:
        if file.attachment_id in turn.quoted_ids:
            continue
        before, placeholder, rest = rest.partition(escape_peer_tags(file.as_prompt()))
        said = words.get(file.attachment_id)
        done += before + (f"{TRANSCRIPT_LABEL} {said}\n" if said else placeholder)
    if done + rest == turn.turn.text:
        return turn
    return replace(turn, turn=replace(turn.turn, text=escape_peer_tags((done + rest).rstrip())))
