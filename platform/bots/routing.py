"""Choose a message's pipeline: that of the first matching rule, or else the bot's default."""

from dataclasses import dataclass, field

from bots.messages import Chat, Inbound
from bots.models import Bot, Rule
from pipelines.models import Pipeline
from pipelines.patterns import matches
from pipelines.segments import TextSegment, has_type, press_in


@dataclass(frozen=True, slots=True)
class Route:
    pipeline: Pipeline | None
    rule: int = 0
    """The number of the matching rule, from 1. If `pipeline` is None, it discards the message."""
    matched: Rule | None = field(default=None, compare=False)
    """The matching rule itself."""


def route(bot: Bot, chat: Chat, inbound: Inbound) -> Route:
    for number, rule in enumerate(bot.rules.select_related("pipeline") if bot.has_rules else (), 1):
        if _rule_matches(rule, chat, inbound):
            return Route(rule.pipeline, number, rule)
    return Route(bot.pipeline)


def describe_conditions(rule: Rule) -> str:
    """Return a sentence that says why a rule matched."""
    conditions = {
        "the chat's type is": rule.chat_type,
        "the chat is": rule.chat_id,
        "the sender is": rule.sender_id,
        "the message has a segment of the type": rule.segment_type,
        "the text matches": rule.text,
    }
    met = " and ".join(f"{name} “{value}”" for name, value in conditions.items() if value)
    return f"It applies because {met}." if met else "It has no conditions, so it always applies."


def _rule_matches(rule: Rule, chat: Chat, inbound: Inbound) -> bool:
    segments = inbound.segments or [TextSegment(inbound.text)]
    press = press_in(segments)
    return (
        rule.chat_type in ("", chat.type)
        and rule.chat_id in ("", chat.id)
        and rule.sender_id in ("", inbound.sender.id)
        and (not rule.segment_type or has_type(segments, rule.segment_type))
        and (not rule.text or matches(rule.text, press.value if press else inbound.text))
    )
