"""Measure a recording, for a server that bills by the minute but does not report the length."""

import wave
from decimal import Decimal
from io import BytesIO

OPUS_RATE = 48_000
MAX_SECONDS = 86_400


def audio_seconds(content: bytes) -> Decimal | None:
    """Return the length of an Ogg Opus or WAV recording, or None for any other."""
    seconds = None
    if content.startswith(b"OggS") and b"OpusHead" in content[:100]:
        # The last page's header has the number of samples so far.
        page = content.rfind(b"OggS\0")
        seconds = Decimal(int.from_bytes(content[page + 6 : page + 14], "little")) / OPUS_RATE
    elif content.startswith(b"RIFF"):
        try:
            with wave.open(BytesIO(content)) as file:
                seconds = Decimal(file.getnframes()) / file.getframerate()
        except (wave.Error, EOFError, ArithmeticError, RuntimeError):
            return None
    return round(seconds, 3) if seconds and seconds <= MAX_SECONDS else None
