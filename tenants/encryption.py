"""Fields whose values are encrypted at rest. They cannot be searched."""

import json
from functools import cache
from typing import Any

from cryptography.fernet import Fernet, InvalidToken, MultiFernet
from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.db import models


@cache
def _cipher(keys: tuple[str, ...]) -> MultiFernet:
    return MultiFernet([Fernet(key) for key in keys])


def encrypt(text: str) -> str:
    """Encrypt with the first of the deployment's keys. Any of them decrypts."""
    return _cipher(settings.ENCRYPTION_KEYS).encrypt(text.encode()).decode()


def decrypt(token: str) -> str:
    try:
        return _cipher(settings.ENCRYPTION_KEYS).decrypt(token).decode()
    except InvalidToken:
        raise ImproperlyConfigured(
            "A stored secret was encrypted with a key that is not in MANYROOM_ENCRYPTION_KEYS."
        ) from None


class EncryptedTextField(models.TextField):
    def get_prep_value(self, value: str) -> str:
        return encrypt(value)

    def from_db_value(self, value: str | None, *_: Any) -> str | None:
        return None if value is None else decrypt(value)


class EncryptedJSONField(models.Field):
    def get_internal_type(self) -> str:
        return "TextField"

    def get_prep_value(self, value: Any) -> str:
        return encrypt(json.dumps(value))

    def from_db_value(self, value: str | None, *_: Any) -> Any:
        return None if value is None else json.loads(decrypt(value))
