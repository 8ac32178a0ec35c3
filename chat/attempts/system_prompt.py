"""Assemble an attempt's system prompt: the pipeline's text, a client's instructions, and the date.

The time is the attempt's creation, so every round and every restart sends the same prompt. The date
comes last and has no time of day, so that prompt caches and signed reasoning keep their prefix.
Only a model that makes or runs schedules is told the time.
"""

from datetime import datetime

from pipelines.models import Pipeline
from providers.compatibility.turns import as_one_line
from tenants.lib.variables import fill_variables
from toolbox.protocol import ContactInfo, contact_variable


def needs_contact(pipeline: Pipeline) -> bool:
    """Return whether anything could read the contact. If not, the claim saves a query."""
    return (
        pipeline.runner != "agent" or bool(pipeline.tools) or "contact." in pipeline.system_prompt
    )


def build_system_prompt(
    template: str,
    instructions: str,
    contact: ContactInfo | None,
    now: datetime,
    with_time: bool = False,
) -> str:
    """Fill in the template's variables. `instructions` come from a client, and stay as they are."""
    clock = {"date": f"{now:%Y-%m-%d}", "time": f"{now:%H:%M}"}

    def value_of(name: str) -> str | None:
        value = contact_variable(contact, name)
        return clock.get(name) if value is None else as_one_line(value)

    today = f"Today is {now:%A}, {clock['date']} ({now.tzinfo})."
    if with_time:
        today += f" The time is {clock['time']}."
    return "\n\n".join(filter(None, [fill_variables(template, value_of), instructions, today]))
