"""Download attachments and delete discarded ones, in the background."""

import asyncio
from collections.abc import Awaitable
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta
from functools import partial
from tempfile import SpooledTemporaryFile
from typing import IO, Any
from uuid import UUID

import aiohttp
from django.conf import settings
from django.core.files.storage import default_storage

from bots.adapters.network import NETWORK_URL_PREFIX, Download, Network
from bots.adapters.protocol import SendFailed
from chat.attachments.storage import TooLarge, write_file
from chat.models import Attachment
from chat.models.sessions import adapter_of
from chat.usage.quotas import invalidate_stored_bytes
from tenants import audit, outbound
from tenants.errors import Fenced
from tenants.jobs.event_loop import FairThreadPool
from tenants.jobs.executor import Job, run_in_transaction
from tenants.jobs.failures import lock_unclaimed
from tenants.jobs.fair_shares import Throttle
from tenants.jobs.leases import Claim, acquire_lease, is_due
from tenants.jobs.wakeups import wake
from tenants.lib.retry import ServiceError, backoff_seconds
from tenants.unit_of_work import WorkspaceGone, database_now, unit_of_work

MAX_TRIES = 3
DOWNLOAD_SECONDS = 30
SPOOL_BYTES = 2 * 2**20
DELETE_AGAIN_AFTER = timedelta(days=1)

_storage_threads = FairThreadPool(3, "storage")


class DownloadFailed(ServiceError):
    """An attachment could not be downloaded. The message is safe to show to the workspace."""


def claim_attachment_job(attachment_id: UUID) -> Job | None:
    """Handle an attachment's wake-up: lock and claim it, and return its job.

    The job downloads a pending attachment, and deletes one with any other status.
    """
    attachment = Attachment.objects.select_for_update(no_key=True).filter(id=attachment_id).first()
    if attachment is None or not is_due(attachment):
        return None
    if attachment.status == Attachment.Status.PENDING:
        attachment.tries += 1
        claim = acquire_lease(attachment, "tries")
        network_session = (
            attachment.source_url.startswith(NETWORK_URL_PREFIX) and attachment.session
        )
        work: Any = partial(_download, adapter=network_session and adapter_of(network_session))
    else:
        attachment.status = Attachment.Status.DISCARDED
        claim, work = acquire_lease(attachment, "status"), _remove
    return Job(claim, partial(work, claim, attachment))


def give_up_attachment(attachment_id: UUID, reason: str) -> None:
    """Mark a download as failed. A file that must be deleted is audited, and tried a day later."""
    if (attachment := lock_unclaimed(Attachment, attachment_id)) is None:
        return
    row = Attachment.objects.filter(id=attachment_id)
    if attachment.status == Attachment.Status.PENDING:
        row.update(status=Attachment.Status.FAILED, error=reason, source_url="", due_at=None)
    else:
        row.update(error=reason, due_at=database_now() + DELETE_AGAIN_AFTER)
        audit.record("attachment.delete_failed", attachment_id=attachment_id, error=reason)


async def _remove(claim: Claim, attachment: Attachment) -> None:
    await _storage_threads.call(attachment.workspace_id, default_storage.delete, attachment.path)
    await run_in_transaction(claim, lambda: Attachment.objects.filter(id=attachment.id).delete())


async def _download(claim: Claim, attachment: Attachment, adapter: Any) -> None:
    try:
        if attachment.tries > MAX_TRIES:
            raise DownloadFailed("The file could not be stored.")
        with SpooledTemporaryFile(SPOOL_BYTES) as content:
            download = await _locate(attachment.source_url, adapter)
            await _fetch(download, content, attachment.workspace_id)
            changes = await _storage_threads.call(
                attachment.workspace_id, write_file, attachment, content
            )
    except DownloadFailed as failure:
        await run_in_transaction(claim, _record_failure, claim, attachment, failure)
        return
    try:
        await run_in_transaction(claim, _record_success, claim, changes)
    except Fenced:
        # If the attachment was deleted during the download, its file must not be left behind.
        if not await asyncio.to_thread(_is_still_attached, claim.context.workspace_id, attachment):
            await asyncio.to_thread(default_storage.delete, attachment.path)
        raise


async def _locate(url: str, adapter: Any) -> Download:
    """Return the URL and headers to download. A network's adapter resolves its own file ids."""
    if not isinstance(adapter, Network):
        return Download(url)
    return await _ask_adapter(adapter.resolve_file(url.removeprefix(NETWORK_URL_PREFIX)))


async def _ask_adapter(answer: Awaitable[Download]) -> Download:
    try:
        return await answer
    except SendFailed as failure:
        raise DownloadFailed(str(failure), retryable=failure.retryable) from None


async def _fetch(download: Download, content: IO[bytes], workspace_id: UUID | None) -> None:
    throttle = Throttle(workspace_id)
    if download.content:
        await _storage_threads.call(workspace_id, _append, content, download.content)
        return
    # aiohttp drops `Authorization` when a redirect leaves the origin.
    options: dict[str, Any] = {"allow_redirects": True, "headers": download.headers}
    timeout = aiohttp.ClientTimeout(total=DOWNLOAD_SECONDS)
    try:
        async with outbound.request("GET", download.url, timeout=timeout, **options) as response:
            if response.status == 401 and download.renew:
                renewed = replace(await _ask_adapter(download.renew()), renew=None)
                await _fetch(renewed, content, workspace_id)
                return
            if response.status != 200:
                retryable = outbound.is_retryable(response.status)
                raise DownloadFailed(
                    f"The file's server answered {response.status}.", retryable=retryable
                )
            async for chunk in response.content.iter_any():
                if content.tell() + len(chunk) > SPOOL_BYTES:  # A busy disk blocks a write.
                    await _storage_threads.call(workspace_id, _append, content, chunk)
                else:
                    _append(content, chunk)
                if throttle.spend(1, len(chunk)):
                    await throttle.pause()
    except outbound.Unreachable as error:
        raise DownloadFailed(str(error), retryable=error.retryable) from None


def _append(content: IO[bytes], chunk: bytes) -> None:
    content.write(chunk)
    if content.tell() > settings.MAX_ATTACHMENT_BYTES:
        raise DownloadFailed(str(TooLarge()))


def _record_success(claim: Claim, changes: dict[str, Any]) -> None:
    invalidate_stored_bytes()
    claim.release(source_url="", error="", **changes)


def _record_failure(claim: Claim, attachment: Attachment, failure: DownloadFailed) -> None:
    if failure.retryable and attachment.tries < MAX_TRIES:
        backoff = backoff_seconds(attachment.tries, linear=True)
        attachment.due_at = database_now() + timedelta(seconds=backoff)
        claim.release(due_at=attachment.due_at, error=str(failure))
        wake(attachment)
    else:
        claim.release(status=Attachment.Status.FAILED, error=str(failure), source_url="")


def _is_still_attached(workspace_id: UUID, attachment: Attachment) -> bool:
    """Return whether the attachment still belongs to a message."""
    with suppress(WorkspaceGone), unit_of_work(workspace_id, even_if_suspended=True):
        return Attachment.objects.filter(id=attachment.id, message__isnull=False).exists()
    return False
