"""What the drill prints at its end."""

from collections import Counter

from tests.drill.checker import excuse_for
from tests.drill.schedule import KINDS

EXAMPLES = 5


def tally(seen):
    counts = Counter()
    for chat in seen.chats:
        counts["messages acknowledged"] += len(chat.acknowledged)
        for answer in chat.answers:
            if answer["role"] == "notice":
                why = excuse_for(answer, chat, seen.doomed) or "of nothing that may cause one"
                outcome = f"a failure notice, because {why}"
            else:
                outcome = "a reply"
            counts[f"messages answered by {outcome}"] += len(answer["reply_to"])
        counts["callbacks repeated under their webhook-id"] += len(chat.callbacks)
        counts["callbacks repeated under their webhook-id"] -= len(chat.answers)
        counts["events heard on websockets"] += len(chat.numbered_frames)
        restarts = Counter(e["data"]["text"] for e in chat.events if e["type"] == "attempt.step")
        counts["attempts taken from a lost worker"] += restarts["Its worker stopped responding."]
        counts["attempts taken over after a move"] += restarts["Another worker took over."]
    return counts


def render(faults, counts, verdicts):
    lines = ["Faults", *(f"{faults[kind]:8,}  {kind}" for kind in KINDS), "", "Seen"]
    lines += [*(f"{count:8,}  {what}" for what, count in sorted(counts.items())), "", "Demands"]
    for demand, breaches in verdicts.items():
        lines.append(
            f"  BROKEN  {demand} ({len(breaches):,})" if breaches else f"    held  {demand}"
        )
        lines += [f"            {breach}" for breach in breaches[:EXAMPLES]]
    return "\n".join(lines)
