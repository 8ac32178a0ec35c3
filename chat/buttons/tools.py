"""The tool with which a model puts buttons below its reply."""

from pipelines.runners.protocol import BUTTONS_TOOL
from pipelines.segments import MAX_BUTTONS, MAX_LABEL_LENGTH
from toolbox.protocol import Call, Tool, ToolError, object_schema


async def _offer(call: Call) -> str:
    if call.caller.offer_buttons is None:
        raise ToolError("There is no reply that could have buttons.")
    buttons = []
    for given in call.arguments["buttons"]:
        # Some models fill in every optional field, with an empty string if they do not need it.
        button = {name: given[name] for name in ("label", "value", "url") if given.get(name)}
        buttons.append(button if "url" in button else {"value": given["label"], **button})
    await call.caller.offer_buttons(buttons)
    return "The buttons will be shown below your reply. Write it now, and do not list them in it."


_BUTTON = object_schema(
    {
        "value": "What you receive when the button is pressed. The default is the label.",
        "url": "An http, https, mailto or tel address to open. Give this instead of a value.",
    },
    label=f"The button's text: a few plain words, at most {MAX_LABEL_LENGTH} characters.",
)

OFFER_BUTTONS = Tool(
    BUTTONS_TOOL,
    "Show buttons below your reply, so that the user can choose without typing. A press comes as "
    "the user's next message. Calling this again replaces the buttons.",
    object_schema(
        buttons={"type": "array", "items": _BUTTON, "description": f"1 to {MAX_BUTTONS} buttons."}
    ),
    _offer,
    read_only=True,
)
