"""The page for accepting an invitation, with the current login or a new account."""

from typing import Any

from django.contrib import admin, messages
from django.contrib.auth import login
from django.db import IntegrityError
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.template.response import TemplateResponse
from django.views.decorators.cache import never_cache
from unfold.forms import UserCreationForm

from tenants.admin.account import email_field
from tenants.auth import emails
from tenants.auth.access import WORKSPACE_SESSION_KEY
from tenants.auth.mail import can_send_mail
from tenants.auth.members import accept_invitation, locked_invitation
from tenants.errors import Refusal


class AccountForm(UserCreationForm):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        del self.fields["usable_password"]
        self.fields["password1"].required = self.fields["password2"].required = True
        self.fields["username"].widget.attrs["class"] = self["password1"].field.widget.attrs[
            "class"
        ]
        if can_send_mail():
            # The invitation's address is not filled in, because the inviter could give their own.
            self.fields["address"] = email_field(
                required=False, help_text="You need one to reset a forgotten password."
            )


@never_cache
def invitation_page(request: HttpRequest, token: str) -> HttpResponse:
    context = {**admin.site.each_context(request), "title": "Invitation", "invitation_token": token}
    is_new, posted = not request.user.is_authenticated, request.method == "POST"
    form = AccountForm(request.POST if posted else None) if is_new else None
    try:
        with locked_invitation(token) as invitation:
            workspace = invitation.workspace
            context |= {"workspace": workspace, "role": invitation.role, "form": form}
        if not posted or (form and not form.is_valid()):
            return TemplateResponse(request, "tenants/invitation.html", context)
        # Hashing a password is slow, so it is done outside the unit of work.
        user: Any = form.save(commit=False) if form else request.user
        address, proof = form and form.cleaned_data.get("address"), request.GET.get("mailed", "")
        with locked_invitation(token) as invitation:
            if is_new:
                user.save()
            if address and emails.was_received_at(address, invitation, proof):
                emails.set_verified_address(user, address)
            accept_invitation(invitation, user)
    except IntegrityError:
        context["problem"] = "Someone has just taken that username. Open the link again."
        return TemplateResponse(request, "tenants/invitation.html", context, status=409)
    except Refusal as refusal:
        context["problem"] = str(refusal)
        return TemplateResponse(request, "tenants/invitation.html", context, status=refusal.status)
    if is_new:
        login(request, user, "tenants.auth.backends.PreferencesBackend")
    if address and not user.email:
        try:
            emails.mail_confirmation(user, address)
            messages.info(request, f"Open the link in the mail to {address} to confirm it.")
        except Refusal as refusal:
            messages.warning(request, f"Your email address was not saved. {refusal}")
    request.session[WORKSPACE_SESSION_KEY] = workspace.slug
    return redirect("admin:index")
