"""The admin list of rated replies, which opens on the badly rated ones."""

from typing import Any

from django.contrib import admin
from django.db.models import OuterRef, Subquery
from django.db.models.functions import Coalesce, Left
from django.http import HttpRequest
from django.utils.html import format_html
from django.utils.text import Truncator
from unfold.decorators import display

from chat.admin.records import TracedAdmin
from chat.models import Feedback, Message

EXCERPT_LENGTH = 160


class RatingFilter(admin.SimpleListFilter):
    title, parameter_name = "rating", "rating"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        return [("down", "Bad"), ("up", "Good"), ("all", "All")]

    def value(self) -> str:
        return super().value() or Feedback.Rating.DOWN

    def choices(self, changelist: Any) -> Any:
        return list(super().choices(changelist))[1:]  # Django's first choice is to filter nothing.

    def queryset(self, request: HttpRequest, queryset: Any) -> Any:
        return queryset if self.value() == "all" else queryset.filter(rating=self.value())


@admin.register(Feedback)
class FeedbackAdmin(TracedAdmin):
    list_display = ["question", "reply", "verdict", "remark", "time"]
    list_display_links = ["question", "reply"]
    list_filter = [RatingFilter]
    ordering = ["-rated_at"]
    prefetched = ["message"]
    empty_list_text = "A reply appears here when someone gives it a thumbs down."

    def get_queryset(self, request: HttpRequest) -> Any:
        questions = Message.objects.filter(
            session=OuterRef("session_id"),
            position__lt=OuterRef("message__position"),
            role__in=[Message.Role.USER, Message.Role.PEER],
        ).order_by("-position")
        # Other messages may have arrived between an attempt's question and its reply.
        of_attempt = questions.filter(attempt=OuterRef("message__attempt_id"))
        text = Left("text", EXCERPT_LENGTH + 1)
        asked = Coalesce(
            *(Subquery(each.values_list(text)[:1]) for each in (of_attempt, questions))
        )
        return super().get_queryset(request).annotate(asked=asked)

    def question(self, feedback: Any) -> str:
        return _excerpt(feedback.asked or "")

    def reply(self, feedback: Feedback) -> str:
        return _excerpt(feedback.message.text)

    @display(description="Rating", label={"up": "success", "down": "danger"})
    def verdict(self, feedback: Feedback) -> tuple[str, str]:
        return feedback.rating, feedback.get_rating_display()

    @admin.display(description="Comment")
    def remark(self, feedback: Feedback) -> str:
        return _excerpt(feedback.comment)

    @admin.display(ordering="rated_at")
    def time(self, row: Any) -> Any:
        return row.rated_at


def _excerpt(text: str) -> str:
    short = Truncator(text[: EXCERPT_LENGTH + 1]).chars(EXCERPT_LENGTH) or "-"
    return format_html('<span class="mr-excerpt" dir="auto">{}</span>', short)
