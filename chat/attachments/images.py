"""Loading a conversation's images for the model."""

import asyncio
from dataclasses import replace

from django.core.files.storage import default_storage

from chat.attachments.linking import NOT_AN_IMAGE
from chat.attempts import Run, add_step
from chat.models import Attachment
from providers.protocol import Image, Turn
from tenants.work.running import commit

# The question's images always go. Earlier ones go, newest first, while they fit in these.
MAX_IMAGES = 8
MAX_BYTES = 16 * 2**20
POLL_SECONDS = 0.25


async def with_images(run: Run) -> list[Turn]:
    """The run's conversation, once its downloads have ended. A step tells of each that failed."""
    wanted = [each for said in run.conversation for each in said.image_ids][::-1]
    if not wanted:
        return [said.turn for said in run.conversation]
    attachments = await _once_settled(run, wanted)

    images: dict[str, Image] = {}
    asked_about, size = run.conversation[-1].image_ids, 0
    for image_id in wanted:
        attachment = attachments.get(image_id)
        if attachment is None:
            continue
        size += attachment.size
        if not attachment.is_image:
            if image_id in asked_about:
                text = f"{attachment.name} was left out. {attachment.error or NOT_AN_IMAGE}"
                await commit(run.claim, add_step, run, "attachment", text)
        elif image_id in asked_about or (len(images) < MAX_IMAGES and size <= MAX_BYTES):
            images[image_id] = await asyncio.to_thread(_read, attachment)
    return [
        replace(said.turn, images=tuple(images[each] for each in said.image_ids if each in images))
        for said in run.conversation
    ]


async def _once_settled(run: Run, ids: list[str]) -> dict[str, Attachment]:
    def look() -> dict[str, Attachment]:
        return {str(each.id): each for each in Attachment.objects.filter(id__in=ids)}

    announced = False
    while True:
        attachments = await commit(run.claim, look)
        if all(each.status != Attachment.Status.PENDING for each in attachments.values()):
            return attachments
        if not announced:
            await commit(run.claim, add_step, run, "attachment", "Downloading images.")
            announced = True
        await asyncio.sleep(POLL_SECONDS)


def _read(attachment: Attachment) -> Image:
    with default_storage.open(attachment.path) as file:
        return Image(attachment.content_type, file.read())
