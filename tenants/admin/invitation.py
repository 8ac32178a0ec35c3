"""The page for accepting an invitation, with the current login or a new account."""

from typing import Any

from django.contrib import admin
from django.contrib.auth import login
from django.db import IntegrityError
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.template.response import TemplateResponse
from django.views.decorators.cache import never_cache
from unfold.forms import UserCreationForm

from tenants.auth.access import WORKSPACE_SESSION_KEY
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


@never_cache
def invitation_page(request: HttpRequest, token: str) -> HttpResponse:
    context = {**admin.site.each_context(request), "title": "Invitation"}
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
        with locked_invitation(token) as invitation:
            if is_new:
                user.save()
            accept_invitation(invitation, user)
    except IntegrityError:
        context["problem"] = "Someone has just taken that username. Open the link again."
        return TemplateResponse(request, "tenants/invitation.html", context, status=409)
    except Refusal as refusal:
        context["problem"] = str(refusal)
        return TemplateResponse(request, "tenants/invitation.html", context, status=refusal.status)
    if is_new:
        login(request, user, "tenants.auth.backends.PreferencesBackend")
    request.session[WORKSPACE_SESSION_KEY] = workspace.slug
    return redirect("admin:index")
