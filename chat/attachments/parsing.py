"""The interface to the file parsers. They belong to the research app, which is above this one."""

from typing import Protocol


class UnreadableFile(Exception):
    """A file cannot be read. The message is safe to show to the workspace and to the model."""


class Parser(Protocol):
    """Parses untrusted files outside the worker's process. Each method raises `UnreadableFile`."""

    async def text_of(self, name: str, content: bytes) -> tuple[str, list[str]]:
        """Return a file's text, and a sentence for each part of it that was not read."""

    async def heic_to_jpeg(self, content: bytes, longest_side: int) -> bytes: ...


parser: Parser
"""The research app sets this when it starts."""
