"""The registry of runners."""

from pipelines.runners import agent, echo, webhook
from pipelines.runners.protocol import FILE_SETTINGS, MODEL_SETTINGS, Runner

_TOOL_SETTINGS = ("tools", "tools_needing_approval", "max_tool_rounds", "knowledge_bases")

RUNNERS: dict[str, Runner] = {
    "agent": Runner(
        "Agent: answer with a model",
        agent.run,
        needs=("provider", "model"),
        reads=(*MODEL_SETTINGS, *_TOOL_SETTINGS, "summarise"),
        supports_response_format=True,
        is_external=False,
    ),
    "webhook": Runner(
        "Webhook: ask your own service",
        webhook.run,
        needs=("webhook_url",),
        reads=("webhook_url", *FILE_SETTINGS),
    ),
    "echo": Runner("Echo: repeat the message", echo.run, reads=(), is_external=False),
}


def runner_choices() -> list[tuple[str, str]]:
    return [(name, runner.label) for name, runner in RUNNERS.items()]
