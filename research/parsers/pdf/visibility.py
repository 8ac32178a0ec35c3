"""Leave out the words that a reader cannot see, or sees struck out."""

from functools import cache

from PIL.Image import Image
from pypdfium2 import PdfPage

from research.parsers.pdf.geometry import Box, Colour, Word, enclosing
from research.parsers.pdf.graphics import Graphics

_WHITE = (255, 255, 255)
_LEAST_CONTRAST = 16


def render(page: PdfPage, quarters: int, pixels: float) -> Image:
    """Draw a page with its text level. `pixels` is the length of the longer side."""
    rotation = (90 * quarters - page.get_rotation()) % 360
    bitmap = page.render(scale=pixels / max(page.get_size()), rotation=rotation)
    image: Image = bitmap.to_pil().convert("RGB")
    return image


def visible_words(
    words: list[Word], graphics: Graphics, page: PdfPage, bounds: Box, quarters: int
) -> list[Word]:
    image = cache(lambda: render(page, quarters, 1200))
    is_scan = picture_share(graphics, bounds) >= 0.3

    @cache
    def may_blend_in(colour: Colour) -> bool:
        fills = {_WHITE, *(fill for _, fill in graphics.backgrounds if fill)}
        return any(_are_alike(colour, fill) for fill in fills)

    def is_visible(word: Word) -> bool:
        centre, colour = word.centre, word.style.colour
        if word.style.is_level and not bounds.contains(*centre):
            return False
        if word.style.is_invisible:  # OCR programs put invisible text over a scan.
            return is_scan and any(box.contains(*centre) for box in graphics.pictures)
        if not may_blend_in(colour):
            return True
        fills = (fill for box, fill in reversed(graphics.backgrounds) if box.contains(*centre))
        fill = next(fills, _WHITE)
        # A shape does not fill its whole box, so the drawn page has the last word.
        return not (fill and _are_alike(colour, fill) and _is_blank(image(), word.box, bounds))

    return list(filter(is_visible, words))


def picture_share(graphics: Graphics, bounds: Box) -> float:
    return sum(box.intersection(bounds).area for box in graphics.pictures) / bounds.area


def without_struck_out(words: list[Word], rules: list[Box], marked: list[Box]) -> list[Word]:
    """Remove the words that a drawn line crosses, or that lie in a StrikeOut annotation."""
    struck = {word for box in marked for word in words if box.contains(*word.centre)}
    by_height: dict[int, list[Word]] = {}
    for word in words if rules else ():
        by_height.setdefault(round(word.centre[1]), []).append(word)
    for rule in rules:
        y = (rule.bottom + rule.top) / 2
        crossed = [
            word
            for height in range(round(y) - 8, round(y) + 9)
            for word in by_height.get(height, ())
            if 0.15 < (y - word.style.baseline) / word.style.size < 0.5
            and rule.left <= word.centre[0] <= rule.right
            and word.style.is_level
            and not word.style.is_invisible
        ]
        # A line that runs far past the text belongs to a table or a drawing.
        if crossed and enclosing(word.box for word in crossed).width > 0.7 * rule.width:
            struck.update(crossed)
    kept, follows_space = [], False
    for word in words:
        follows_space |= word.follows_space
        if word not in struck:
            word.follows_space, follows_space = follows_space, False
            kept.append(word)
    return kept


def _are_alike(first: Colour, second: Colour) -> bool:
    return all(abs(a - b) < _LEAST_CONTRAST for a, b in zip(first, second, strict=True))


def _is_blank(image: Image, box: Box, bounds: Box) -> bool:
    scale, margin = image.width / bounds.width, box.height / 4
    box = box.intersection(bounds)
    left, top = int((box.left - bounds.left) * scale), int((bounds.top - box.top + margin) * scale)
    width, height = int(box.width * scale) - 2, int(box.height * scale / 2)
    area = image.crop((left + 1, top, left + 1 + max(1, width), top + max(1, height)))
    shades = area.convert("L").tobytes()
    return max(shades) - min(shades) < _LEAST_CONTRAST
