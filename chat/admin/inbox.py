"""The admin inbox, which lists every session with the most recently active first."""

from collections.abc import Callable
from functools import partial
from typing import Any
from uuid import UUID

from django.contrib import admin
from django.contrib.admin.options import IncorrectLookupParameters
from django.contrib.auth.models import User
from django.core.exceptions import ValidationError
from django.db.models import OuterRef, Q, Subquery
from django.db.models.functions import Left
from django.http import HttpRequest
from django.urls import reverse
from django.utils.text import Truncator
from unfold.decorators import display

from chat.admin.records import ChatAdmin
from chat.admin.session_pipeline import change_pipeline
from chat.attempts.approvals import pending_approvals
from chat.contacts.queries import search_contacts, sessions_of, sessions_of_any
from chat.desk import takeover
from chat.desk.queues import assignee_name
from chat.inspection import transcripts
from chat.inspection.reply_status import problems_of, with_outcomes
from chat.inspection.waiting import awaits_a_person, is_not_delivering
from chat.models import Contact, Message, Session
from chat.search.substrings import sessions_containing
from chat.sessions.actions import change_session
from tenants.admin_base.bulk_actions import run_for_each
from tenants.admin_base.changelist import Button

TRANSCRIPT_LENGTH = 100
MESSAGES_SEARCHED = 50_000
STATE_LABELS = {
    "approval": "Awaits approval",
    "delivery": "Not delivering",
    "reply": "Awaits a person",
    "person": "Taken over",
    "busy": "Answering",
}
STATE_COLOURS = {
    "approval": "warning",
    "delivery": "danger",
    "reply": "warning",
    "person": "info",
    "busy": "primary",
}


def _state_conditions() -> dict[str, Q]:
    return {
        "approval": Q(id__in=pending_approvals().values("attempt__session_id")),
        "delivery": is_not_delivering(),
        "reply": awaits_a_person(),
        "person": ~Q(taken_over_by=""),
        "busy": Q(active_attempt_id__isnull=False) | Q(buffer_count__gt=0),
    }


class StateFilter(admin.SimpleListFilter):
    title, parameter_name = "state", "needs"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        return list(STATE_LABELS.items())

    def queryset(self, request: HttpRequest, queryset: Any) -> Any:
        return queryset.filter(_state_conditions().get(self.value() or "", Q()))


class AssigneeFilter(admin.SimpleListFilter):
    title, parameter_name = "assignee", "assignee"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        assigned = Session.objects.filter(assignee_id__isnull=False).values("assignee_id")
        users = User.objects.filter(id__in=assigned).order_by("first_name", "username")
        names = [(str(user.id), user.first_name or user.username) for user in users]
        return [("me", "Me"), ("none", "Nobody"), *names]

    def queryset(self, request: HttpRequest, queryset: Any) -> Any:
        if not (who := self.value()):
            return queryset
        named = {"me": request.user.pk, "none": None}
        if who not in named and not (who.isdecimal() and len(who) <= 10):
            raise IncorrectLookupParameters
        return queryset.filter(assignee_id=named[who] if who in named else int(who))


class ContactFilter(admin.SimpleListFilter):
    """A filter that is shown only when a link from a contact's page has set it."""

    title, parameter_name = "contact", "contact"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        if not (contact_id := self.value()):
            return []
        try:
            self.contact = Contact.objects.get(id=contact_id)
        except (Contact.DoesNotExist, ValidationError):
            raise IncorrectLookupParameters from None
        return [(contact_id, Truncator(str(self.contact)).chars(40))]

    def queryset(self, request: HttpRequest, queryset: Any) -> Any:
        return queryset.filter(sessions_of(self.contact))


@admin.register(Session)
class SessionAdmin(ChatAdmin):
    list_display = [
        "name",
        "last_message",
        "chat",
        "bot_name",
        "state",
        "handled_by",
        "assignee",
        "last_active",
    ]
    sortable_by = ["last_active"]
    list_filter = [
        ContactFilter,
        StateFilter,
        "handling",
        AssigneeFilter,
        "bot",
        "status",
        "chat_type",
    ]
    prefetched = ["bot"]
    ordering = ["-active_at"]
    search_fields = ["title", "chat_id", "handle_name"]
    search_help_text = "Titles, chats, contacts and messages"
    fields = ["bot", "pipeline", "chat_type", "chat_id", "handle", "message_count", "id"]
    actions = ["take_over", "hand_back", "archive", "restore", "change_pipeline"]
    change_pipeline = change_pipeline
    panel_template = "chat/transcript.html"
    empty_list_text = "Each chat with a bot appears here, and so does each session of the console."

    def get_queryset(self, request: HttpRequest) -> Any:
        last = Message.objects.filter(session=OuterRef("id")).order_by("-position")
        needs = {f"needs_{name}": condition for name, condition in _state_conditions().items()}
        words = Subquery(last.values(words=Left("text", 200))[:1])
        return (
            super()
            .get_queryset(request)
            .annotate(last_text=words, assignee_name=assignee_name(), **needs)
        )

    def get_search_results(self, request: HttpRequest, queryset: Any, search_term: str) -> Any:
        by_name, _ = super().get_search_results(request, queryset, search_term)
        if not search_term.strip():
            return by_name, False
        by_text, warning = sessions_containing(search_term.strip(), MESSAGES_SEARCHED)
        if warning:
            self.message_user(request, warning, "warning")
        by_contact = sessions_of_any(search_contacts(Contact.objects.all(), search_term.strip()))
        return by_name | queryset.filter(by_contact | by_text), False

    def render_change_form(self, request: HttpRequest, context: Any, **options: Any) -> Any:
        newest = Message.objects.filter(session=options["obj"]).order_by("-position")
        shown = list(with_outcomes(newest)[:TRANSCRIPT_LENGTH])[::-1]
        context["transcript"] = transcripts.with_transcripts(shown)
        for message in shown:
            message.problems = problems_of(message, options["obj"])
        senders = {each.sender_id for each in context["transcript"] if each.role == "user"}
        contacts = Contact.objects.filter(bot_id=options["obj"].bot_id, external_id__in=senders)
        context["contacts"] = contacts.order_by("name")
        return super().render_change_form(request, context, **options)

    def buttons_for(self, request: Any, row: Session) -> list[Button]:
        def export(extension: str) -> str:
            query = {"workspace": request.workspace.slug, "format": extension}
            return reverse("transcript-transcript", args=[row.id], query=query)

        console = reverse("console", query={"session": row.id})
        exports = (
            Button(f"Export .{extension}", export(extension)) for extension in transcripts.FORMATS
        )
        return [Button("Open in the console", console, is_main=True), *exports]

    def action_applies_to(self, action: str, row: Session) -> bool:
        is_active = row.status == Session.Status.ACTIVE
        return {
            "take_over": is_active and bool(row.bot_id) and not row.taken_over_by,
            "hand_back": row.is_bot_paused,
            "archive": is_active,
            "restore": not is_active,
            "change_pipeline": is_active and not row.bot_id,
        }.get(action, False)

    @admin.display(description="Session")
    def name(self, session: Session) -> str:
        return Truncator(str(session)).chars(40)

    def chat(self, session: Session) -> str:
        return Truncator(session.chat_id or "-").chars(16)

    @admin.display(description="Bot")
    def bot_name(self, session: Session) -> str:
        return Truncator(str(session.bot or "-")).chars(24)

    @admin.display(description="Handling")
    def handled_by(self, session: Session) -> str:
        return session.get_handling_display()

    def assignee(self, session: Any) -> str:
        return Truncator(session.assignee_name or "-").chars(20)

    def handle(self, session: Session) -> str:
        return session.handle_name

    @admin.display(ordering="active_at")
    def last_active(self, session: Session) -> Any:
        return session.active_at

    def last_message(self, session: Any) -> str:
        return Truncator(session.last_text or "-").chars(40)

    @display(label=STATE_COLOURS)
    def state(self, session: Any) -> tuple[str, str]:
        for name, label in STATE_LABELS.items():
            if getattr(session, f"needs_{name}"):
                return name, label
        return ("archived", "Archived") if session.status == "archived" else ("idle", "Idle")

    @admin.action(description="Take over", permissions=["write"])
    def take_over(self, request: HttpRequest, selected: Any) -> None:
        act = partial(takeover.take_over, name=takeover.name_of(request.user))
        done = "The bot is paused. Reply in the console, then hand the session back."
        _change_each(request, selected, act, done)

    @admin.action(description="Hand back to the bot", permissions=["write"])
    def hand_back(self, request: HttpRequest, selected: Any) -> None:
        _change_each(request, selected, takeover.hand_back, "The bot is answering again.")

    @admin.action(description="Archive", permissions=["write"])
    def archive(self, request: HttpRequest, selected: Any) -> None:
        act = partial(change_session, status=Session.Status.ARCHIVED)
        done = "Archived. A session accepts no messages until it is restored."
        _change_each(request, selected, act, done)

    @admin.action(description="Restore", permissions=["write"])
    def restore(self, request: HttpRequest, selected: Any) -> None:
        act = partial(change_session, status=Session.Status.ACTIVE)
        _change_each(request, selected, act, "Restored.")


def _change_each(
    request: HttpRequest, selected: Any, act: Callable[[UUID], object], done: str
) -> None:
    """Change the sessions in a fixed order, so that two concurrent actions cannot deadlock."""

    def change(session: Session) -> str:
        act(session.id)
        return done

    run_for_each(
        request, Session.objects.filter(id__in=selected.values("id")).order_by("id"), change
    )
