"""Files in S3-compatible storage. Only a process that touches a file imports this."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from boto3.exceptions import Boto3Error
from boto3.s3.transfer import TransferConfig
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError
from django.conf import settings
from storages.backends.s3 import S3Storage

from tenants.errors import Refusal

logger = logging.getLogger(__name__)


class StorageUnavailable(Refusal):
    status = 503
    code = "storage_unavailable"

    def __init__(self, cause: str) -> None:
        super().__init__("The storage of files is unavailable. Try again.")
        self.cause = cause
        """For the operator, and not for clients."""


@contextmanager
def _refusing_on_failure() -> Iterator[None]:
    try:
        yield
    except (Boto3Error, BotoCoreError, ClientError) as error:
        # A server's own words may quote the key.
        code = error.response["Error"].get("Code") if isinstance(error, ClientError) else None
        cause = code or type(error).__name__
        logger.warning("The storage of files failed: %s", cause)
        raise StorageUnavailable(cause) from None


class Bucket(S3Storage):
    def __init__(self, **options: Any) -> None:
        client = Config(
            connect_timeout=3,
            read_timeout=20,
            retries={"mode": "standard", "total_max_attempts": 2},
            # Many compatible servers have no name for each bucket, and lack the newer checksums.
            s3={"addressing_style": "path" if options["endpoint_url"] else "auto"},
            request_checksum_calculation="when_required",
            response_checksum_validation="when_required",
        )
        super().__init__(
            client_config=client,
            transfer_config=TransferConfig(use_threads=False),
            max_memory_size=settings.MAX_BODY_BYTES,
            **options,
        )

    @_refusing_on_failure()
    def _open(self, name: str, mode: str = "rb") -> Any:
        file = super()._open(name, mode)
        file.open()  # Downloads it, so that no read waits or fails after a response has begun.
        return file

    _save = _refusing_on_failure()(S3Storage._save)
    delete = _refusing_on_failure()(S3Storage.delete)
    exists = _refusing_on_failure()(S3Storage.exists)
    listdir = _refusing_on_failure()(S3Storage.listdir)
    size = _refusing_on_failure()(S3Storage.size)
