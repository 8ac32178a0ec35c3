"""Read chat attachments with the knowledge bases' parsers, in their subprocesses."""

from collections.abc import Callable
from typing import Any, TypeVar

from chat.attachments.parsing import Parser, UnreadableFile
from research.parsers.formats import read_as_text
from research.parsers.protocol import Unreadable
from research.subprocesses import SubprocessFailed, answering_pool

T = TypeVar("T")


class SubprocessParser(Parser):
    async def text_of(self, name: str, content: bytes) -> tuple[str, list[str]]:
        return await _in_subprocess(read_as_text, name, content)

    async def heic_to_jpeg(self, content: bytes, longest_side: int) -> bytes:
        from research.parsers.heic import to_jpeg  # This imports Pillow.

        return await _in_subprocess(to_jpeg, content, longest_side)


async def _in_subprocess(work: Callable[..., T], *arguments: Any) -> T:
    try:
        return await answering_pool.call(work, *arguments)
    except (Unreadable, SubprocessFailed) as error:
        raise UnreadableFile(str(error)) from None
