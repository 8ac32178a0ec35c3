"""Checks of the keys, the broker, the storage of files, and the site's security."""

import os
import uuid

from django.conf import settings
from django.core import checks
from django.core.files.base import ContentFile
from django.core.files.storage import FileSystemStorage, default_storage, storages
from redis import exceptions as redis_errors

from config import health, roles
from config.doctor.findings import Note
from config.doctor.machine import check_room, uses_private_servers
from config.runtime.errors import SetupError
from config.runtime.folders import nearest_existing


def check_keys() -> str:
    if uses_private_servers() and not settings.SECRETS_FILE.exists():
        if settings.ENCRYPTION_KEYS:
            return "From the environment. A start generates what that leaves open."
        if not settings.DATA_DIR.has_database():
            return "The first start generates them."
        raise SetupError(f"{settings.SECRETS_FILE} is gone. Put back its copy from a backup.")
    roles.check_keys()
    return "From the environment." if settings.ENCRYPTION_KEYS else f"In {settings.SECRETS_FILE}."


def check_broker() -> str:
    remedy = f"See {settings.DATA_DIR.path / 'valkey.log'}."
    if os.environ.get("REDIS_URL"):
        remedy = "Check REDIS_URL, and that its server runs."
    try:
        health.broker().ping()
    except redis_errors.AuthenticationError:
        raise SetupError("It refuses the user or the password. Correct REDIS_URL.") from None
    except (redis_errors.ConnectionError, redis_errors.TimeoutError) as error:
        raise SetupError(f"It cannot be reached: {str(error).rstrip('.')}. {remedy}") from None
    except (redis_errors.RedisError, TypeError, ValueError) as error:
        # A server's own words may quote the password.
        raise SetupError(f"It cannot be used ({type(error).__name__}). {remedy}") from None
    return "It answers."


def check_storage() -> str:
    return (
        _check_folder() if isinstance(storages["default"], FileSystemStorage) else _check_bucket()
    )


def _check_folder() -> str:
    files = settings.MEDIA_ROOT
    deepest = nearest_existing(files / "workspaces")
    for folder in (deepest, *files.glob("workspaces/*"), *files.glob("workspaces/*/*")):
        if not (folder.is_dir() and os.access(folder, os.W_OK | os.X_OK)):
            raise SetupError(
                f"{folder} is not a folder that this user can write to. Give it to the user that "
                "runs Manyroom, or set MANYROOM_STORAGE_URL."
            )
    return f"{files}, with {check_room(deepest)} free."


def _check_bucket() -> str:
    from config.bucket import StorageUnavailable

    try:
        name = default_storage.save(f"doctor-{uuid.uuid4()}", ContentFile(b"probe"))
        try:
            default_storage.open(name).close()
        finally:
            default_storage.delete(name)
    except StorageUnavailable as failure:
        raise SetupError(
            f"The bucket cannot be used ({failure.cause}). Check MANYROOM_STORAGE_URL, and that "
            "its key may read, write and delete."
        ) from None
    return "The bucket took a file, gave it back, and deleted it."


def check_https() -> str:
    if not settings.PUBLIC_URL:
        return "MANYROOM_PUBLIC_URL is not set, so there is nothing to check."
    if not settings.PUBLIC_URL.startswith("https://"):
        return Note("MANYROOM_PUBLIC_URL is plain HTTP, so keys travel unencrypted. Use https://.")
    has_no_key_yet = not (os.environ.get("MANYROOM_SECRET_KEY") or settings.SECRETS_FILE.exists())
    faults = []
    for issue in checks.run_checks(tags=[checks.Tags.security], include_deployment_checks=True):
        if issue.id == "security.W009":
            if not has_no_key_yet:
                faults.append("MANYROOM_SECRET_KEY is weak. Take one from `openssl rand -hex 32`.")
        elif issue.is_serious(checks.WARNING) and not issue.is_silenced():
            faults.append(f"{issue.id}: {issue.msg} {issue.hint or ''}")
    if faults:
        raise SetupError(" ".join(faults))
    return "Django's deployment checks find no issue."
