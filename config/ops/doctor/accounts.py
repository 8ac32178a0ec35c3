"""The doctor's checks of the mail server and the OpenID provider. They send no mail."""

from django.conf import settings
from django.core.mail import get_connection
from django.urls import reverse

from config.ops.doctor.report import Note
from config.runtime.errors import SetupError
from tenants.auth.mail import describe_failure, missing_settings
from tenants.errors import Unavailable


def check_mail() -> str:
    if not settings.EMAIL_HOST:
        return "EMAIL_HOST is not set, so invitations and password resets are not mailed."
    if missing := missing_settings():
        raise SetupError(f"No mail is sent until you set {' and '.join(missing)}.")
    try:
        with get_connection():
            pass
    except (OSError, ValueError) as error:
        raise SetupError(f"{describe_failure(error)} Check the EMAIL_… settings.") from None
    is_local = settings.EMAIL_HOST in ("localhost", "127.0.0.1", "::1")
    if not (settings.EMAIL_USE_TLS or settings.EMAIL_USE_SSL or is_local):
        return Note("The mail server answers, but without encryption. Set EMAIL_USE_TLS.")
    return "The mail server accepts the connection."


def check_openid() -> str:
    if not settings.OIDC_ISSUER:
        if settings.OIDC_CLIENT_ID or settings.OIDC_CLIENT_SECRET:
            return Note("The OpenID client is ignored until you set MANYROOM_OIDC_ISSUER.")
        return "MANYROOM_OIDC_ISSUER is not set, so staff log in with passwords."
    from tenants.auth.openid import check_discovery

    try:
        check_discovery()
    except Unavailable as failure:
        raise SetupError(f"{failure} Check MANYROOM_OIDC_ISSUER.") from None
    address = settings.PUBLIC_URL + reverse("openid-callback")
    return f"The provider answers. It must allow the redirect URI {address}."
