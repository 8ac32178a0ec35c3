"""Read a scanned page with RapidOCR, which the `ocr` extra installs."""

from functools import cache
from importlib.util import find_spec
from typing import Any

from pypdfium2 import PdfPage

from research.parsers.pdf.geometry import Box, Style, Word
from research.parsers.pdf.visibility import render

_PIXELS = 1600
_LEAST_CONFIDENCE = 0.8


def is_installed() -> bool:
    return bool(find_spec("rapidocr") and find_spec("onnxruntime"))


@cache
def _engine() -> Any:
    from rapidocr import RapidOCR

    # More threads would use up the subprocess's CPU time and memory sooner.
    return RapidOCR(
        params={
            "Global.log_level": "critical",
            "Global.text_score": 0.0,
            "EngineConfig.onnxruntime.intra_op_num_threads": 1,
            "EngineConfig.onnxruntime.inter_op_num_threads": 1,
        }
    )


def recognise(page: PdfPage, bounds: Box, quarters: int) -> tuple[list[Word], bool]:
    """Return the phrases that were read with confidence, and whether that is nearly all."""
    image = render(page, quarters, _PIXELS)
    result = _engine()(image)
    if not getattr(result, "txts", None):
        return [], False
    scale = bounds.width / image.width
    words = []
    for corners, text, score in zip(result.boxes, result.txts, result.scores, strict=True):
        if score >= _LEAST_CONFIDENCE and text.strip():
            xs = [bounds.left + float(x) * scale for x, _ in corners]
            ys = [bounds.top - float(y) * scale for _, y in corners]
            size = max(1.0, 0.8 * (max(ys) - min(ys)))
            style = Style(sum(ys) / len(ys) - 0.3 * size, size, is_invisible=True)
            words.append(Word(text.strip(), min(xs), max(xs), style))
    return words, len(words) >= 0.9 * len(result.txts)
