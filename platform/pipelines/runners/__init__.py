from pipelines.runners import agent, echo, webhook
from pipelines.runners.protocol import Runner

RUNNERS: dict[str, Runner] = {
    "agent": Runner("Agent: answer with a model", agent.run, needs=("provider", "model")),
    "webhook": Runner("Webhook: ask your own service", webhook.run, needs=("webhook_url",)),
    "echo": Runner("Echo: repeat the message", echo.run),
}


def runner_choices() -> list[tuple[str, str]]:
    return [(name, runner.label) for name, runner in RUNNERS.items()]
