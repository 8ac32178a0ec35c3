from typing import Any

from rest_framework.request import Request
from rest_framework.response import Response

from chat.api.sessions import EventFilter, EventViewSet
from chat.models import Event, Session
from tenants.errors import Refusal


class EventsExpired(Refusal):
    status = 410
    code = "events_expired"


class RetainedEventViewSet(EventViewSet):
    """A session's event log. With `Accept: text/event-stream`, it is streamed and stays open.

    If retention has removed the event that follows `after`, the answer is 410 `events_expired`.
    """

    def list(self, request: Request, *args: Any, **kwargs: Any) -> Response:
        page = super().list(request, *args, **kwargs)
        # Asked after the page was read, so that a removal in between is not missed.
        form = EventFilter(request.query_params, self.get_queryset()).form
        session_id = kwargs["session_id"]
        if form.is_valid() and (after := form.cleaned_data["after"]) is not None:
            has_later = Session.objects.filter(id=session_id, last_seq__gt=after).exists()
            if has_later and not Event.objects.filter(session=session_id, seq=after + 1).exists():
                raise EventsExpired(
                    "Events after this one have expired. Read the session and its messages "
                    "afresh, and go on from its `last_seq`."
                )
        return page
