"""The chat app's configuration, which registers its tools and its checks of bots."""

from django.apps import AppConfig


class ChatConfig(AppConfig):
    name = "chat"

    def ready(self) -> None:
        from bots.status import PROBLEM_FINDERS
        from chat import dependants  # noqa: F401
        from chat.buttons.tools import OFFER_BUTTONS
        from chat.inspection.bot_health import problems_of_bots
        from chat.peers.tools import SESSION_TOOLS
        from chat.sessions.actions import sessions_not_reset
        from toolbox.registry import TOOLS
        from toolbox.scratch import manager

        TOOLS.update({tool.name: tool for tool in SESSION_TOOLS})
        TOOLS[OFFER_BUTTONS.name] = OFFER_BUTTONS
        manager.still_wanted = sessions_not_reset
        PROBLEM_FINDERS.append(problems_of_bots)
