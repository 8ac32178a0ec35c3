"""A client for OpenAI's embeddings API."""

import json
import math

from providers.costs.charges import BYTES_PER_TOKEN, EMBEDDING, Call, recording
from providers.models import Provider
from providers.openai import headers_for
from providers.transport import http_client
from providers.transport.grants import authorize

MAX_REPLY_BYTES = 16 * 2**20


async def embed(provider: Provider, model: str, texts: list[str]) -> list[list[float]]:
    """Return one unit vector per text, all with the same dimensions, or raise `ModelError`."""
    provider = authorize(provider, model)
    body = {"model": model, "input": texts, "encoding_format": "float"}
    options = {"headers": headers_for(provider), "json": body}

    def estimate_tokens() -> int:
        return math.ceil(len("".join(texts).encode(errors="replace")) / BYTES_PER_TOKEN)

    async with recording(Call(provider, model, EMBEDDING, estimate_tokens)) as call:
        reply = await http_client.fetch(provider, "POST", "/embeddings", MAX_REPLY_BYTES, **options)
        with http_client.parse_errors("embeddings"):
            answer = json.loads(reply)
            rows = sorted(answer["data"], key=lambda row: row.get("index") or 0)
        call.receipt.is_accepted = True
        call.receipt.read_names(answer)
        if isinstance(counts := answer.get("usage"), dict):
            tokens = counts.get("prompt_tokens") or counts.get("total_tokens")
            call.receipt.input_tokens = http_client.token_count(tokens)
    with http_client.parse_errors("embeddings"):
        vectors = [_normalised(row["embedding"]) for row in rows]
        if len(vectors) != len(texts) or len(set(map(len, vectors))) != 1:
            raise ValueError
    return vectors


def _normalised(vector: list[float]) -> list[float]:
    if not 0 < (length := math.hypot(*vector)) < math.inf:
        raise ValueError
    return [round(value / length, 7) for value in vector]
