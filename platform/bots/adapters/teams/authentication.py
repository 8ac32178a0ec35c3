"""Check the JWT with which the Bot Framework signs each request to a bot."""

import asyncio
import json
import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from bots.adapters.http_client import send_request
from bots.adapters.network import WebhookRequest
from bots.adapters.protocol import SendFailed
from tenants.errors import Unauthenticated, Unavailable
from tenants.lib.ratelimit import ExpiringCache

ISSUER = "https://api.botframework.com"
CLOCK_SKEW_SECONDS = 300
KEYS_SECONDS = 24 * 3600
REFRESH_SECONDS = 60
"""Anyone can send an unknown key id, so it refreshes the keys at most this often."""
RETRY_SECONDS = 5
FETCH_SECONDS = 5
MAX_KEYS = 2000


@dataclass(frozen=True, slots=True)
class SigningKey:
    public_key: Any
    is_endorsed_for: frozenset[str]
    """The ids of the channels, such as `msteams`, whose requests this key may sign."""


@dataclass(frozen=True, slots=True)
class KeySet:
    keys: Mapping[str, SigningKey]
    fetched_at: float


_key_sets: ExpiringCache[KeySet] = ExpiringCache(bounded=True)
_failures: ExpiringCache[str] = ExpiringCache(bounded=True)
_fetches: dict[str, asyncio.Task[KeySet]] = {}


async def verified_activity(hook: WebhookRequest, app_id: str, openid_url: str) -> dict[str, Any]:
    """Return the request's activity. Raise `Unavailable` if the keys cannot be fetched."""
    import jwt

    scheme, _, token = hook.headers.get("authorization", "").partition(" ")
    if scheme.lower() != "bearer":
        raise Unauthenticated("The request has no bearer token.")
    try:
        header = jwt.get_unverified_header(token)
        if header.get("alg") != "RS256" or not header.get("kid"):
            raise Unauthenticated("The token must be signed with RS256, and name its key.")
        key = await _find_key(openid_url, header["kid"])
        claims = jwt.decode(
            token,
            key.public_key,
            algorithms=["RS256"],
            audience=app_id,
            issuer=ISSUER,
            leeway=CLOCK_SKEW_SECONDS,
            options={"require": ["exp", "serviceurl"], "strict_aud": True},
        )
    except (jwt.PyJWTError, ValueError) as error:
        raise Unauthenticated(f"The token is not valid: {type(error).__name__}.") from None
    activity: dict[str, Any] = json.loads(hook.body)
    # The signature does not cover the body, and our own token will be sent to this address.
    if activity.get("serviceUrl") != claims["serviceurl"]:
        raise Unauthenticated("The token was issued for another serviceUrl.")
    if activity.get("channelId") not in key.is_endorsed_for:
        raise Unauthenticated("The token's key is not endorsed for this channel.")
    return activity


async def refresh_keys(openid_url: str) -> KeySet:
    """Fetch the keys, or raise `SendFailed`. Concurrent callers share one fetch."""
    if (fetch := _fetches.get(openid_url)) is None:
        fetch = _fetches[openid_url] = asyncio.create_task(_fetch_and_remember(openid_url))
        fetch.add_done_callback(lambda task: task.cancelled() or task.exception())
    return await asyncio.shield(fetch)


async def _find_key(openid_url: str, key_id: str) -> SigningKey:
    known = _key_sets.get(openid_url)
    if known is None or (
        key_id not in known.keys and time.monotonic() - known.fetched_at >= REFRESH_SECONDS
    ):
        if failure := _failures.get(openid_url):
            raise Unavailable(failure)
        try:
            known = await refresh_keys(openid_url)
        except SendFailed as error:
            raise Unavailable(str(error)) from None
    if key_id not in known.keys:
        raise Unauthenticated("The token was signed with an unknown key.")
    return known.keys[key_id]


async def _fetch_and_remember(openid_url: str) -> KeySet:
    try:
        published = await _fetch_field(
            await _fetch_field(openid_url, "jwks_uri", str), "keys", list
        )
        if not (keys := await asyncio.to_thread(_read_keys, published)):
            raise SendFailed("Microsoft's key server lists no RSA key. Check the OpenID address.")
    except SendFailed as failure:
        _failures.set(openid_url, str(failure), RETRY_SECONDS)
        raise
    finally:
        del _fetches[openid_url]
    _key_sets.set(openid_url, key_set := KeySet(keys, time.monotonic()), KEYS_SECONDS)
    return key_set


async def _fetch_field(url: str, name: str, kind: type) -> Any:
    response = await send_request("Microsoft's key server", "GET", url, (), FETCH_SECONDS)
    value = response.body.get(name) if isinstance(response.body, dict) else None
    if response.status != 200 or not isinstance(value, kind):
        raise response.failure(f"The response has no `{name}`", advice="Check the OpenID address.")
    return value


def _read_keys(published: list[Any]) -> dict[str, SigningKey]:
    from jwt import PyJWTError
    from jwt.algorithms import RSAAlgorithm

    keys = {}
    for each in published[:MAX_KEYS]:
        try:
            public_key = RSAAlgorithm.from_jwk({name: each[name] for name in ("kty", "n", "e")})
            keys[each["kid"]] = SigningKey(public_key, frozenset(each.get("endorsements") or ()))
        except (PyJWTError, KeyError, TypeError, ValueError):
            continue  # A key of another type must not make the others unusable.
    return keys
