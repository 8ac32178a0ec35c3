"""Show and read the admin site's times in the user's time zone."""

from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

from django import forms
from django.contrib.auth import SESSION_KEY
from django.http import HttpRequest, HttpResponse
from django.utils import timezone
from rest_framework import serializers

from tenants.lib.time_zones import time_zone_names

BROWSER_ZONE_COOKIE = "time_zone"
FORM_ZONE_INPUT = "_time_zone"
_EARLIEST, _LATEST = datetime(1, 1, 3, tzinfo=UTC), datetime(9999, 12, 30, tzinfo=UTC)

Handler = Callable[[HttpRequest], HttpResponse]


def time_zone_middleware(get_response: Handler) -> Handler:
    """Activate the user's time zone for the length of one request to the admin site."""
    # An admin page also serializes events, which clients and webhooks must get in UTC. DRF would
    # use the active zone, and has no setting for this.
    serializers.DateTimeField.timezone = UTC

    def middleware(request: HttpRequest) -> HttpResponse:
        if not request.path.startswith("/admin/") or SESSION_KEY not in request.session:
            return get_response(request)
        with timezone.override(_zone_of(request)):
            return get_response(request)

    return middleware


def chosen_zone(user: Any) -> str:
    """Return the time zone that the user has set, or an empty string to follow the browser."""
    return str(user.preferences.time_zone) if hasattr(user, "preferences") else ""


def browser_zone(request: HttpRequest) -> str:
    name = request.COOKIES.get(BROWSER_ZONE_COOKIE, "")
    return name if name in time_zone_names() else "UTC"


def _zone_of(request: HttpRequest) -> str:
    # A form is read in the zone that it was shown in, even if the setting has changed since.
    for name in (request.POST.get(FORM_ZONE_INPUT), chosen_zone(request.user)):
        if name and name in time_zone_names():
            return name
    return browser_zone(request)


def displayable(value: Any) -> Any:
    """Move a time off the first and last days of the calendar, which overflow in other zones."""
    return min(max(value, _EARLIEST), _LATEST) if isinstance(value, datetime) else value


class LocalDateTimeField(forms.SplitDateTimeField):
    """A date and time that is entered in the active time zone, and cleaned to UTC."""

    _stored: Any = None

    def __init__(self, **options: Any) -> None:
        zone = f"The time zone is {timezone.get_current_timezone_name()}."
        options["help_text"] = f"{options.get('help_text', '')} {zone}".strip()
        super().__init__(**options)

    def get_bound_field(self, form: forms.BaseForm, field_name: str) -> forms.BoundField:
        self._stored = form.get_initial_for_field(self, field_name)
        return super().get_bound_field(form, field_name)

    def prepare_value(self, value: Any) -> Any:
        return displayable(value)

    def has_changed(self, initial: Any, data: Any) -> bool:
        return super().has_changed(displayable(initial), data)

    def compress(self, data_list: Any) -> Any:
        if not data_list or None in data_list:
            return super().compress(data_list)
        entered, zone = datetime.combine(*data_list), timezone.get_current_timezone()
        # An unedited value stays as it is, even in the hour that a change of the clocks repeats.
        if isinstance(self._stored, datetime):
            shown = timezone.make_naive(displayable(self._stored))
            if shown.replace(microsecond=0) == entered:
                return self._stored
        before, after = (entered.replace(tzinfo=zone, fold=fold) for fold in (0, 1))
        if shift := after.utcoffset() - before.utcoffset():  # type: ignore[operator]
            change = "skip" if shift.total_seconds() > 0 else "repeat"
            raise forms.ValidationError(
                f"The clocks in {zone} {change} this time. Choose an earlier or a later one."
            )
        if displayable(before) != before:
            raise forms.ValidationError("This date is out of range.")
        return before.astimezone(UTC)
