from research.reading.decoding import decode
from research.reading.protocol import Reading, Section


def read(content: bytes, content_type: str) -> Reading:
    return Reading("", [Section(decode(content, content_type))])
