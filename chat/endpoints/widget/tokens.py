"""The two kinds of token that tell the widget who a visitor is. Neither is stored.

An anonymous visitor's token is a random id that Manyroom signs. A logged-in user's token is a JWT
that the site's server signs with the bot's secret. Neither kind can carry the other's ids.
"""

import secrets
from contextlib import suppress
from datetime import timedelta
from typing import Any

import jwt
from django.core.signing import BadSignature, Signer
from django.utils import timezone
from rest_framework import serializers

from bots.adapters.widget import is_anonymous_visitor
from bots.messages import Sender
from bots.models import Bot
from chat.contacts.attributes import AttributesField
from chat.models import MAX_ID_LENGTH
from tenants.api.fields import ExternalIdField
from tenants.errors import Unauthenticated

MAX_TOKEN_LENGTH = 6000  # Common proxies refuse a header of 8 KB.
MAX_LIFETIME = timedelta(days=31)
# `sub` may be a number. `iat` is not checked, because the site's clock may be slightly ahead.
_JWT_OPTIONS: Any = {"require": ["exp", "sub"], "verify_sub": False, "verify_iat": False}


class UnknownVisitor(Unauthenticated):
    code = "unknown_visitor"


class InvalidUserToken(Unauthenticated):
    code = "invalid_user_token"


class ClaimsSerializer(serializers.Serializer):
    sub = ExternalIdField()
    exp = serializers.FloatField()
    name = serializers.CharField(
        default="", allow_blank=True, allow_null=True, max_length=MAX_ID_LENGTH
    )
    attributes = AttributesField(allow_null=True)

    def validate_sub(self, user_id: str) -> str:
        if is_anonymous_visitor(user_id):
            raise serializers.ValidationError("This form of id is kept for anonymous visitors.")
        return user_id

    def validate_exp(self, expiry: float) -> float:
        if expiry > (timezone.now() + MAX_LIFETIME).timestamp():
            problem = f"Give a time in seconds that is {MAX_LIFETIME.days} days away at most."
            raise serializers.ValidationError(problem)
        return expiry


_read_claims = ClaimsSerializer().run_validation


def new_token(bot: Bot) -> str:
    return signer_of(bot).sign(f"visitor-{secrets.token_hex(16)}")


def sender_of_token(authorization: str, bot: Bot) -> Sender:
    """Return the person whom an `Authorization` header proves, or raise `Unauthenticated`."""
    token = authorization.removeprefix("Bearer ")
    if token.count(".") == 2:
        return _logged_in_user(token, bot)
    with suppress(BadSignature):
        return Sender(signer_of(bot).unsign(token), verified=False)
    raise UnknownVisitor("Send a visitor's token as `Authorization: Bearer TOKEN`.")


def _logged_in_user(token: str, bot: Bot) -> Sender:
    if len(token) > MAX_TOKEN_LENGTH:
        raise InvalidUserToken(
            f"The user's token may have {MAX_TOKEN_LENGTH:,} characters at most."
        )
    try:
        claims = _read_claims(_decode(token, bot))
    except serializers.ValidationError as error:
        problems: Any = error.detail
        name = min(problems)
        raise InvalidUserToken(f"The claim `{name}` is not valid. {problems[name][0]}") from None
    return Sender(claims["sub"], claims["name"] or "", attributes=claims.get("attributes") or {})


def _decode(token: str, bot: Bot) -> dict[str, Any]:
    for secret in bot.secrets_at(timezone.now()):
        try:
            return jwt.decode(token, secret, algorithms=["HS256"], options=_JWT_OPTIONS)
        except jwt.InvalidSignatureError:
            continue
        except jwt.InvalidTokenError as error:
            raise InvalidUserToken(f"The user's token is not valid. {error!s:.200}.") from None
    raise InvalidUserToken("The user's token is not signed with this bot's secret.")


def signer_of(bot: Bot, purpose: str = "") -> Signer:
    key, *older = bot.secrets_at(timezone.now())
    return Signer(key=key, fallback_keys=list(older), salt=f"widget.{bot.id}{purpose}", sep=".")
