"""Copy a real turn and its earlier turns into a test case. The caller must be in a unit of work."""

from itertools import groupby

from chat.attempts.prompt import MAX_MESSAGES, burst_text
from chat.evaluation.cases import MAX_CASE_LENGTH, MAX_TURNS, add_cases
from chat.evaluation.checks import Check
from chat.models import Attachment, Message, Session, TestCase, TestSet
from chat.sessions.locking import lock_session
from pipelines.segments import QuoteSegment
from tenants.errors import Invalid, NotFound


def save_turn(
    test_set: TestSet, message: Message, checks: list[Check] | None = None
) -> tuple[TestCase, list[str]]:
    """Add the turn of a question or a reply to a set. Return the case, and what was not copied.

    This function locks the session and then the set.
    """
    with lock_session(id=message.session_id) as session:
        if not Message.objects.filter(id=message.id).exists():
            raise NotFound("The message has been deleted.")
        asked = _question_of(message)
        earlier = _earlier_messages(session, asked[0])
        case = TestCase(question=_text_of(asked), checks=checks or [])
        bursts = groupby(earlier[-MAX_MESSAGES:], lambda each: (each.turn, each.role))
        turns = [{"role": role, "text": _text_of(list(burst))} for (_, role), burst in bursts]
        turns = [turn for turn in turns if turn["text"]]
        case.history = _newest_that_fit(turns, MAX_CASE_LENGTH - len(case.question))
        copied = [*earlier, *asked]
        case.source_session_id, case.source_bot_id = session.id, session.bot_id
        case.source_sender_ids = _people_in(session, copied)
        add_cases(test_set, [case])

    is_cut = len(case.history) < len(turns) or len(earlier) > MAX_MESSAGES
    left_out = {
        f"Only the last {len(case.history)} earlier turns fit in a case.": is_cut,
        "Files and images were not copied.": any(each.files for each in copied),
        "The tool results of earlier turns were not copied.": any(each.trail for each in earlier),
        "The group's names and unaddressed messages were not copied.": session.chat_type == "group",
    }
    return case, [note for note, applies in left_out.items() if applies]


def _question_of(message: Message) -> list[Message]:
    """Return the burst that a message belongs to, or that it answers."""
    if message.attempt_id:
        in_attempt = Message.objects.filter(attempt_id=message.attempt_id, role=Message.Role.USER)
        if asked := list(in_attempt.order_by("position")):
            return asked
    if message.role != Message.Role.USER:
        raise Invalid("Only a user's message, or the bot's reply to one, can become a test case.")
    return [message]


def _earlier_messages(session: Session, first: Message) -> list[Message]:
    """Return the history before a question, with one message more than a prompt can hold."""
    turn = first.turn or first.position
    rows = Message.objects.filter(
        session_id=session.id,
        role__in=[Message.Role.USER, Message.Role.ASSISTANT],
        is_context=False,
        turn__gt=session.reset_at_seq if session.reset_at_seq < turn else 0,
        turn__lt=turn,
    )
    return list(rows.order_by("-turn", "-position")[: MAX_MESSAGES + 1])[::-1]


def _text_of(burst: list[Message]) -> str:
    if burst[0].role == Message.Role.ASSISTANT:
        return "\n".join(each.text for each in burst).strip()
    spoken: list[str] = []
    if ids := [each.id for each in burst if each.files]:
        recordings = Attachment.objects.filter(message_id__in=ids, is_transcript=True)
        spoken += recordings.order_by("created_at").values_list("text", flat=True)
    return "\n".join([burst_text(burst), *spoken]).strip()


def _newest_that_fit(turns: list[dict[str, str]], room: int) -> list[dict[str, str]]:
    kept = turns[-MAX_TURNS:]
    while kept and sum(len(turn["text"]) for turn in kept) > room:
        kept = kept[1:]
    return kept


def _people_in(session: Session, messages: list[Message]) -> list[str]:
    """Return the ids by which an erasure may ask for the people whose words were copied."""
    senders = {each.sender_id for each in messages if each.role == Message.Role.USER} - {""}
    if not senders and session.chat_type == "person":
        senders = {session.chat_id}
    segments = (segment for message in messages for segment in message.content)
    quoted = {each.sender_id for each in segments if isinstance(each, QuoteSegment)}
    return sorted((senders | quoted) - {""})
