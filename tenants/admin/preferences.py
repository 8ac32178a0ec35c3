"""The admin page where a user chooses their time zone."""

from typing import Any

from django import forms
from django.conf import settings
from django.contrib import admin, messages
from django.http import HttpResponse
from django.shortcuts import redirect
from django.urls import reverse
from django.utils import timezone
from unfold.widgets import UnfoldAdminSelectWidget

from tenants.admin_base.form_page import show_form
from tenants.admin_base.time_zones import browser_zone, chosen_zone
from tenants.auth.mail import can_send_mail
from tenants.lib.time_zones import time_zone_names
from tenants.models import Preferences

ABOUT = (
    "The admin site and the console show you times in this zone, in all of your workspaces. "
    "The REST API and downloads use UTC, and usage is counted in UTC days."
)


class TimeZoneForm(forms.Form):
    time_zone = forms.ChoiceField(required=False, widget=UnfoldAdminSelectWidget)

    def __init__(self, request: Any) -> None:
        data = request.POST if request.method == "POST" else None
        super().__init__(data, initial={"time_zone": chosen_zone(request.user)})
        field: Any = self.fields["time_zone"]
        automatic = ("", f"The browser's ({browser_zone(request)})")
        field.choices = [automatic, *((name, name) for name in time_zone_names())]


@admin.site.admin_view
def time_zone_page(request: Any) -> HttpResponse:
    form = TimeZoneForm(request)
    if not form.is_valid():
        return show_form(request, "Your time zone", ABOUT, form, "Save")
    Preferences.objects.update_or_create(user=request.user, defaults=form.cleaned_data)
    zone = form.cleaned_data["time_zone"] or browser_zone(request)
    messages.success(request, f"Times are now shown in {zone}.")
    return redirect("time-zone")


def account_links(request: Any) -> list[dict[str, Any]]:
    """Return the menu under the user's name."""
    if not request.user.is_authenticated:
        return []
    pages = {f"Time zone: {timezone.get_current_timezone_name()}": "time-zone"}
    if request.user.has_usable_password():
        pages["Change password"] = "admin:password_change"
    if can_send_mail():
        pages["Email address"] = "email"
    if settings.OIDC_ISSUER:
        pages["Single sign-on"] = "single-sign-on"
    return [{"title": title, "link": reverse(name)} for title, name in pages.items()]
