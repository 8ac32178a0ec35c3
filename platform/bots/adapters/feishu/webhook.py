"""Decrypt and verify the requests that Feishu sends to a bot's webhook."""

import base64
import hashlib
import hmac
import json
import re
import time
from collections.abc import Mapping
from typing import Any

from bots.adapters.feishu.open_api import text_at
from bots.adapters.network import WebhookRequest

MAX_AGE_SECONDS = 8 * 3600
"""Feishu's last retry comes after 7.1 hours. Until then, a replay is dropped as a duplicate."""
MAX_UNSIGNED_BYTES = 1024
BLOCK_BYTES = 16


class NotVerified(Exception):
    """A request is not from the bot's app. Only the workspace may learn why.

    A sender who could tell the causes apart could use them to decrypt an event.
    """


def decrypt(encrypted: str, encrypt_key: str) -> bytes:
    """Return the plaintext, or raise `ValueError`. A wrong key gives meaningless bytes."""
    from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

    raw, key = base64.b64decode(encrypted), hashlib.sha256(encrypt_key.encode()).digest()
    decryptor = Cipher(algorithms.AES(key), modes.CBC(raw[:BLOCK_BYTES])).decryptor()
    padded = decryptor.update(raw[BLOCK_BYTES:]) + decryptor.finalize()
    return padded[: -padded[-1]] if padded else b""


def verified_payload(hook: WebhookRequest, config: Mapping[str, Any]) -> Any:
    """Return the decrypted event or URL check, or raise `NotVerified`."""
    key = config["encrypt_key"]
    is_signed = _is_signed(hook, key)
    if not (encrypted := text_at(_parse(hook.body), "encrypt")):
        raise NotVerified("It is not encrypted. Give the app an Encrypt Key.")
    try:
        may_read = is_signed or len(hook.body) <= MAX_UNSIGNED_BYTES
        payload = _parse(decrypt(encrypted, key)) if may_read else None
    except ValueError:
        payload = None
    # Feishu does not sign its check of the URL.
    if not (isinstance(payload, dict) and (is_signed or is_url_check(payload))):
        raise NotVerified("Its signature or encryption is not valid. Check the Encrypt Key.")
    token = text_at(payload, "header", "token") or text_at(payload, "token")
    if not _equal(token, config["verification_token"]):
        raise NotVerified("Its token is not valid. Check the Verification Token.")
    if text_at(payload, "header", "app_id") not in ("", config["app_id"]):
        raise NotVerified("It is for another app. Check the app ID.")
    times = hook.headers.get("x-lark-request-timestamp"), text_at(payload, "header", "create_time")
    if any(map(_is_too_old, times)):
        raise NotVerified("Its time is more than 8 hours from this server's clock.")
    return payload


def is_url_check(payload: Any) -> bool:
    return text_at(payload, "type") == "url_verification"


def _is_signed(hook: WebhookRequest, key: str) -> bool:
    timestamp, nonce, offered = (
        hook.headers.get(f"x-lark-{name}", "")
        for name in ("request-timestamp", "request-nonce", "signature")
    )
    digest = hashlib.sha256(f"{timestamp}{nonce}{key}".encode() + hook.body)
    return _equal(offered, digest.hexdigest())


def _is_too_old(timestamp: str | None) -> bool:
    """Check a signed time. Feishu gives seconds, milliseconds or microseconds."""
    if not (timestamp and re.fullmatch("[0-9]+", timestamp)):
        return False
    return abs(time.time() - int(timestamp[:10])) > MAX_AGE_SECONDS


def _equal(offered: str, expected: str) -> bool:
    return hmac.compare_digest(offered.encode(errors="replace"), expected.encode())


def _parse(raw: bytes) -> Any:
    try:
        return json.loads(raw)
    except (ValueError, RecursionError):
        return None
