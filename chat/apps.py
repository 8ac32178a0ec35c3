"""The chat app's configuration, which registers its tools and its checks of bots."""

from django.apps import AppConfig


class ChatConfig(AppConfig):
    name = "chat"

    def ready(self) -> None:
        from bots.status import PROBLEM_FINDERS
        from chat import dependants  # noqa: F401
        from chat.attempts.finish import BEFORE_QUEUED_MESSAGES
        from chat.buttons.tools import OFFER_BUTTONS
        from chat.desk.handoff import REQUEST_HUMAN
        from chat.desk.takeover import release_sessions_of
        from chat.inspection.bot_health import problems_of_bots
        from chat.memory.tools import FORGET, REMEMBER
        from chat.peers.tools import SESSION_TOOLS
        from chat.schedules.firing import fire_overdue
        from chat.schedules.tools import SCHEDULE_TOOLS
        from chat.search.tool import SEARCH_HISTORY
        from chat.sessions.actions import sessions_not_reset
        from chat.usage.costs import AFTER_RECORDING, record_call
        from chat.webhooks.quota_warnings import warn_about_quotas
        from providers.costs.charges import CALL_RECORDERS
        from tenants.auth.members import STOPPED_ANSWERING_HOOKS
        from toolbox.registry import TOOLS
        from toolbox.scratch import manager

        TOOLS.update({tool.name: tool for tool in SESSION_TOOLS})
        TOOLS.update({tool.name: tool for tool in SCHEDULE_TOOLS})
        TOOLS[OFFER_BUTTONS.name] = OFFER_BUTTONS
        TOOLS[REQUEST_HUMAN.name] = REQUEST_HUMAN
        TOOLS[SEARCH_HISTORY.name] = SEARCH_HISTORY
        TOOLS.update({tool.name: tool for tool in (REMEMBER, FORGET)})
        BEFORE_QUEUED_MESSAGES.append(fire_overdue)
        STOPPED_ANSWERING_HOOKS.append(release_sessions_of)
        manager.still_wanted = sessions_not_reset
        PROBLEM_FINDERS.append(problems_of_bots)
        CALL_RECORDERS.append(record_call)
        AFTER_RECORDING.append(warn_about_quotas)
