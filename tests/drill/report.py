"""The report that the drill prints at the end."""

from collections import Counter

from tests.drill.checker import cause_of_notice
from tests.drill.desk_checker import stored_for_staff
from tests.drill.schedule import KINDS

EXAMPLES = 5


def tally(seen):
    counts = Counter()
    for chat in seen.chats:
        counts["messages acknowledged"] += len(chat.acknowledged)
        for answer in chat.answers:
            if answer["role"] == "notice":
                why = cause_of_notice(answer, chat, seen.forced_failures) or "of an unknown cause"
                outcome = f"a notice, because {why}"
            else:
                outcome = "a reply"
            counts[f"messages answered by {outcome}"] += len(answer["reply_to"])
        counts["callbacks repeated under their webhook-id"] += len(chat.callbacks)
        counts["callbacks repeated under their webhook-id"] -= len(chat.answers)
        counts["events received on websockets"] += len(chat.numbered_frames)
        counts["messages stored for the staff"] += len(stored_for_staff(chat))
        counts["replies of the staff"] += len(chat.staff_replies)
        counts.update(
            f"handoffs by {event['data']['source']}"
            for event in chat.events
            if event["type"] == "handoff.requested"
        )
        events = len(dict(chat.webhook_events))
        counts["events received by the subscriber"] += events
        counts["events repeated under their webhook-id"] += len(chat.webhook_events) - events
        counts["events refused by the subscriber"] += len(chat.refused_events)
        restarts = Counter(e["data"]["text"] for e in chat.events if e["type"] == "attempt.step")
        counts["attempts taken from a lost worker"] += restarts[
            "The previous worker stopped responding."
        ]
        counts["attempts taken over after a move"] += restarts["Another worker took over."]
    statuses = Counter(offer.status for offer, _ in seen.overload)
    counts["overload: messages accepted"] = statuses[202]
    counts["overload: messages refused"] = statuses[503]
    return counts


def render(faults, counts, verdicts):
    lines = ["Faults", *(f"{faults[kind]:8,}  {kind}" for kind in KINDS), "", "Seen"]
    lines += [*(f"{count:8,}  {what}" for what, count in sorted(counts.items())), "", "Guarantees"]
    for guarantee, violations in verdicts.items():
        lines.append(
            f"  BROKEN  {guarantee} ({len(violations):,})"
            if violations
            else f"    held  {guarantee}"
        )
        lines += [f"            {violation}" for violation in violations[:EXAMPLES]]
    return "\n".join(lines)
