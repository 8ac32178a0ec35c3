"""Loading a conversation's images for the model."""

import asyncio
from dataclasses import replace

from chat.attachments.linking import NOT_AN_IMAGE
from chat.attachments.storing import FileMissing, open_file
from chat.attempts import Run
from chat.models import Attachment
from chat.progress import add_step
from pipelines.runners.protocol import Step
from providers.protocol import Image, Turn
from tenants.work.running import commit

# Images go newest first, while they fit. The question's own may be more in number.
MAX_IMAGES = 8
MAX_BYTES = 24 * 2**20
POLL_SECONDS = 0.25


class LeftOut(Exception):
    pass


async def with_images(run: Run) -> list[Turn]:
    """The run's conversation, once its downloads have ended. A step tells of each that failed."""
    wanted = [each for said in run.conversation for each in said.image_ids][::-1]
    if not wanted:
        return [said.turn for said in run.conversation]
    attachments = await _once_settled(run, wanted)

    images: dict[str, Image] = {}
    asked_about = run.conversation[-1].image_ids
    for image_id in filter(attachments.get, wanted):
        if image_id not in asked_about and len(images) >= MAX_IMAGES:
            break
        attachment = attachments[image_id]
        room = MAX_BYTES - sum(len(image.content) for image in images.values())
        try:
            images[image_id] = await asyncio.to_thread(_read, attachment, room)
        except LeftOut as reason:
            if image_id in asked_about:
                text = f"{attachment.name} was left out. {reason}"
                await commit(run.claim, add_step, run, Step("attachment", text))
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
            await commit(run.claim, add_step, run, Step("attachment", "Downloading images."))
            announced = True
        await asyncio.sleep(POLL_SECONDS)


def _read(attachment: Attachment, room: int) -> Image:
    if not attachment.is_image:
        raise LeftOut(attachment.error or NOT_AN_IMAGE)
    if attachment.size > room:
        raise LeftOut(f"A prompt holds {MAX_BYTES // 2**20} MiB of images at most.")
    try:
        with open_file(attachment) as file:
            return Image(attachment.content_type, file.read())
    except FileMissing as error:
        raise LeftOut(error) from None
