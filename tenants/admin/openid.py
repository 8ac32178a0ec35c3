"""The pages for signing in through OpenID Connect, and for connecting an identity."""

import secrets
from collections.abc import Callable
from functools import wraps
from typing import Any

from django.apps import apps
from django.conf import settings
from django.contrib import admin, messages
from django.contrib.auth import login
from django.db import IntegrityError
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.urls import reverse
from django.utils.http import url_has_allowed_host_and_scheme
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_GET, require_POST

from tenants.admin.account import CurrentPasswordForm, public_page
from tenants.admin_base.form_page import show_form
from tenants.auth import identities
from tenants.auth.access import WORKSPACE_SESSION_KEY
from tenants.errors import Invalid, Refusal
from tenants.models import Identity

SIGN_IN_SECONDS = 600

# allauth registers admin pages for its tables, which do not exist.
for _app in apps.get_app_configs():
    if _app.name.startswith("allauth."):
        admin.site.unregister(
            [each for each in _app.get_models() if admin.site.is_registered(each)]
        )


def _openid_view(view: Callable[[Any], HttpResponse]) -> Callable[[Any], HttpResponse]:
    """Hide a view while OpenID Connect is off, and show its refusals as a page."""

    @never_cache
    @wraps(view)
    def wrapper(request: HttpRequest) -> HttpResponse:
        if not settings.OIDC_ISSUER:
            raise Http404
        try:
            return view(request)
        except IntegrityError:
            problem, status = "Another sign-in changed the same account. Start again.", 409
        except Refusal as refusal:
            problem, status = str(refusal), refusal.status
        return public_page(request, "The sign-in did not succeed", problem, status)

    return wrapper


@_openid_view
@require_POST
def start_sign_in(request: HttpRequest) -> HttpResponse:
    from tenants.auth import openid

    nonce, invitation = secrets.token_urlsafe(16), request.POST.get("invitation", "")
    response = openid.redirect_to_provider(request, nonce, joins=bool(invitation))
    # Either value may hold an invitation's token, which must not be stored with the session.
    response.set_cookie(
        f"openid-{nonce}",
        (invitation or request.POST.get("next", "")).encode()[:1500].hex(),
        max_age=SIGN_IN_SECONDS,
        path=reverse("openid-callback"),
        secure=settings.SESSION_COOKIE_SECURE,
        httponly=True,
        samesite="Lax",
    )
    return response


@_openid_view
@require_GET
def finish_sign_in(request: Any) -> HttpResponse:
    from tenants.auth import openid

    claims, started = openid.finish_sign_in(request)
    if "connects" in started:
        if started["connects"] != request.user.id:
            raise Invalid("Your login has ended. Log in, and connect your identity again.")
        identities.connect(request.user, claims)
        messages.success(request, f"You can now sign in with {settings.OIDC_NAME}.")
        return redirect("single-sign-on")
    try:
        target = bytes.fromhex(request.COOKIES.get(f"openid-{started['nonce']}", "")).decode()
    except ValueError:
        target = ""
    user, workspace = (
        identities.join(claims, target) if started["joins"] else (identities.sign_in(claims), None)
    )
    login(request, user, "tenants.auth.backends.PreferencesBackend")
    if workspace:
        request.session[WORKSPACE_SESSION_KEY] = workspace.slug
    is_ours = target.startswith("/") and url_has_allowed_host_and_scheme(target, None)
    return redirect(target if is_ours else "admin:index")


@_openid_view
@admin.site.admin_view
def single_sign_on_page(request: Any) -> HttpResponse:
    from tenants.auth import openid

    name, issuer = settings.OIDC_NAME, settings.OIDC_ISSUER.rstrip("/")
    form = CurrentPasswordForm(request)
    if not form.is_valid():
        if Identity.objects.filter(user=request.user, issuer=issuer).exists():
            about, hidden = f"You can sign in with {name}.", [("disconnect", "yes")]
            return show_form(request, "Single sign-on", about, form, "Disconnect", hidden=hidden)
        about = f"Connect your identity at {name}, to sign in without your Manyroom password."
        return show_form(request, "Single sign-on", about, form, "Connect")
    if "disconnect" not in request.POST:
        nonce = secrets.token_urlsafe(16)
        return openid.redirect_to_provider(request, nonce, connects=request.user.id)
    try:
        identities.disconnect(request.user, issuer)
        messages.success(request, f"Your identity at {name} is disconnected.")
    except Refusal as refusal:
        messages.error(request, str(refusal))
    return redirect("single-sign-on")
