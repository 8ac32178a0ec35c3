"""Run OpenID Connect's code flow with django-allauth. Import this only if an issuer is set."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import jwt
from allauth.socialaccount.internal import jwtkit, statekit
from allauth.socialaccount.models import SocialApp
from allauth.socialaccount.providers.oauth2.client import OAuth2Error
from allauth.socialaccount.providers.openid_connect.provider import OpenIDConnectProvider
from allauth.socialaccount.providers.openid_connect.views import OpenIDConnectOAuth2Adapter
from django.conf import settings
from django.core.exceptions import ValidationError
from django.core.validators import validate_email
from django.http import HttpRequest, HttpResponse
from django.urls import reverse

from tenants.auth.identities import Claims
from tenants.errors import Forbidden, Invalid, Unavailable

logger = logging.getLogger(__name__)

CLOCK_SKEW_SECONDS = 60
_PROVIDER_ID = "oidc"
_ALGORITHMS = [f"{kind}{bits}" for kind in ("RS", "PS", "ES") for bits in (256, 384, 512)]


class _Provider(OpenIDConnectProvider):
    def __init__(self, request: HttpRequest | None) -> None:
        app = SocialApp(
            provider=self.id,
            provider_id=_PROVIDER_ID,
            client_id=settings.OIDC_CLIENT_ID,
            secret=settings.OIDC_CLIENT_SECRET,
            settings={"server_url": settings.OIDC_ISSUER.rstrip("/"), "oauth_pkce_enabled": True},
        )
        super().__init__(request, app=app)

    def get_oauth2_adapter(self, request: HttpRequest) -> "_Adapter":
        return _Adapter(request, _PROVIDER_ID)


class _Adapter(OpenIDConnectOAuth2Adapter):
    def get_provider(self) -> _Provider:
        return _Provider(self.request)

    def get_callback_url(self, request: HttpRequest, app: Any) -> str:
        path = reverse("openid-callback")
        return request.build_absolute_uri(settings.PUBLIC_URL + path)

    @cached_property
    def openid_config(self) -> Any:
        config = super().openid_config
        if config["issuer"].rstrip("/") != settings.OIDC_ISSUER.rstrip("/"):
            raise Unavailable("The sign-in service names another issuer than MANYROOM_OIDC_ISSUER.")
        return config

    @property
    def basic_auth(self) -> bool:
        """Use the standard's default, unless the credentials would need encoding for it."""
        offered = self.openid_config.get("token_endpoint_auth_methods_supported", [])
        credentials = settings.OIDC_CLIENT_ID + settings.OIDC_CLIENT_SECRET
        is_plain = credentials.isascii() and set(credentials).isdisjoint(":%+ ")
        return "client_secret_post" not in offered or (
            is_plain and "client_secret_basic" in offered
        )

    def fetch_claims(self, state: dict[str, Any]) -> Claims:
        app, config = self.get_provider().app, self.openid_config
        client = self.get_client(self.request, app)
        tokens = self.get_access_token_data(self.request, app, client, state["pkce_code_verifier"])
        # allauth would trust the connection, and check neither the signature nor the nonce.
        _, key = jwtkit.fetch_key(tokens["id_token"], config["jwks_uri"], jwtkit.lookup_kid_jwk)
        claims = jwt.decode(
            tokens["id_token"],
            key,
            _ALGORITHMS,
            options={"require": ["exp", "sub"]},
            audience=app.client_id,
            issuer=config["issuer"],
            leeway=CLOCK_SKEW_SECONDS,
        )
        subject, profile = claims["sub"], claims
        if "email_verified" not in claims and "userinfo_endpoint" in config:
            profile = self._fetch_user_info(tokens["access_token"])
        is_for_us = claims.get("azp", app.client_id) == app.client_id
        if claims.get("nonce") != state["data"]["nonce"] or not is_for_us:
            raise jwt.InvalidTokenError
        if profile["sub"] != subject or not (0 < len(subject) <= 255 and subject.isprintable()):
            raise jwt.InvalidTokenError
        username = str(profile.get("preferred_username") or "")
        return Claims(settings.OIDC_ISSUER.rstrip("/"), subject, verified_email(profile), username)


def verified_email(claims: dict[str, Any]) -> str:
    """Return the address if the provider has verified it. Some providers send the text "true"."""
    verified, address = claims.get("email_verified"), str(claims.get("email"))
    try:
        validate_email(address)
    except ValidationError:
        return ""
    is_verified = verified is True or verified == "true"
    return address if is_verified and len(address) <= 254 and address.isprintable() else ""


def redirect_to_provider(request: HttpRequest, nonce: str, **data: Any) -> HttpResponse:
    """Begin a sign-in. `finish_sign_in` returns `nonce` and `data` to the same browser."""
    with _reporting_failures():
        response: HttpResponse = _Provider(request).redirect(
            request, "login", data={"nonce": nonce, **data}, auth_params={"nonce": nonce}
        )
    return response


def finish_sign_in(request: HttpRequest) -> tuple[Claims, dict[str, Any]]:
    state_id = request.GET.get("state", "")
    state = statekit.unstash_state(request, state_id=state_id, provider_id=_PROVIDER_ID)
    if state is None:
        raise Invalid("This sign-in has expired, or began in another browser. Start again.")
    if "code" not in request.GET:
        raise Forbidden("The sign-in was cancelled, or the sign-in service refused it.")
    with _reporting_failures():
        return _Adapter(request, _PROVIDER_ID).fetch_claims(state), state["data"]


def check_discovery() -> None:
    """Read the provider's configuration, and raise `Unavailable` if it cannot be used."""
    with _reporting_failures():
        config = _Adapter(None, _PROVIDER_ID).openid_config
        for name in ("authorization_endpoint", "token_endpoint", "jwks_uri"):
            if name not in config:
                raise Unavailable(f"The sign-in service has no {name}.")


@contextmanager
def _reporting_failures() -> Iterator[None]:
    try:
        yield
    except (OSError, OAuth2Error, jwt.PyJWTError, KeyError, TypeError, AttributeError) as error:
        logger.warning("An OpenID sign-in failed: %s", error)
        cause = "sent an answer that is not valid"
        if isinstance(error, OSError):
            cause = "cannot be reached, or sent an error"
        elif isinstance(error, OAuth2Error):
            cause = "rejected the client's secret or the code, or used an unknown key"
        raise Unavailable(f"The sign-in service {cause}.") from None
