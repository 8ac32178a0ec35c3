"""Read the words of a PDF page with their positions and styles, in PDFium's order."""

import math
import re
from collections import Counter
from collections.abc import Iterator
from ctypes import c_double, create_string_buffer
from itertools import groupby
from unicodedata import combining

from pypdfium2 import PdfTextPage, raw

from research.parsers.pdf.bidi import RIGHT_TO_LEFT, direction
from research.parsers.pdf.geometry import Box, Style, Word
from research.parsers.pdf.graphics import read_colour

# PDFium writes U+FFFE or U+0002 for a hyphen and the line break after it.
_WORD = re.compile("[^\\s\ufffe\x02]+[\ufffe\x02]?|[\ufffe\x02]")
_REPLACEMENTS = {**dict.fromkeys(range(32)), 0xFFFE: "-", 2: "-"}
_DIGIT = re.compile("[0-9]")
_BOLD = re.compile(rb"bold|black|heavy|demi|cmbx|sfbx|-medi$", re.IGNORECASE)
_INVISIBLE = (raw.FPDF_TEXTRENDERMODE_INVISIBLE, raw.FPDF_TEXTRENDERMODE_CLIP)
_ALEFS = "\u0622\u0623\u0625\u0627"
_LAM = "\u0644"


class WordReader:
    def __init__(self, text_page: PdfTextPage) -> None:
        self._page = text_page.raw
        count = text_page.count_chars()
        self._text: str = text_page.get_text_range()
        if len(self._text) != count:  # The indexes must be those of PDFium's characters.
            codes = (raw.FPDFText_GetUnicode(self._page, index) for index in range(count))
            self._text = "".join(chr(code if code <= 0x10FFFF else 0xFFFD) for code in codes)
        self._rect, self._matrix = raw.FS_RECTF(), raw.FS_MATRIX()
        self._doubles = [c_double() for _ in range(4)]
        self._styles: dict[bytes, Style] = {}
        self._bold_fonts: dict[bytes, bool] = {}
        self._has_rtl = bool(RIGHT_TO_LEFT.search(self._text))
        samples = range(0, count, count // 25 + 1)
        turns = Counter(round(self._angle(n)) % 4 for n in samples if self._text[n].strip())
        self.quarters = max(turns, key=turns.__getitem__, default=0)
        """The quarter turns that make most of the text level."""
        if self._has_rtl:
            self._restore_ligatures()

    def words(self, cuts: list[Box]) -> Iterator[Word]:
        """Yield the words. A word that one of `cuts` crosses comes letter by letter."""
        heights = {y for cut in cuts for y in range(int(cut.bottom), int(cut.top) + 1)[:100]}
        for match in _WORD.finditer(self._text):
            start, end = match.span()
            style = self._style(start)
            low, high = style.baseline + 0.15 * style.size, style.baseline + 0.5 * style.size
            is_cut = bool(heights) and not heights.isdisjoint(range(int(low), int(high) + 1)[:100])
            if is_cut:
                spans = [(index, index + 1) for index in range(start, end)]
            elif self._has_rtl or _DIGIT.search(match[0]) or self._style(end - 1) is not style:
                runs = (list(run) for _, run in groupby(range(start, end), self._kind))
                spans = [(run[0], run[-1] + 1) for run in runs]
            else:
                spans = [(start, end)]
            for first, after in spans:
                text, head, tail = self._text[first:after], self._box(first), self._box(after - 1)
                if self._has_rtl and direction(text[0]) == "R":
                    text, head, tail = self._from_the_right(first, after)
                if text := text.translate(_REPLACEMENTS):
                    yield Word(
                        text,
                        min(head.left, tail.left),
                        max(head.right, tail.right),
                        style if first == start else self._style(first),
                        follows_space=first == start and self._text[start - 1 : start] != "\n",
                        is_raised=self._is_raised_digit(first),
                    )

    def _from_the_right(self, start: int, end: int) -> tuple[str, Box, Box]:
        """Order a word's glyphs by position, since PDFium leaves some words in printed order."""
        glyphs = [
            (box, "".join(self._text[index] for index in run))
            for box, run in groupby(range(start, end), self._box)
        ]
        if not any(map(combining, self._text[start:end])):
            glyphs.sort(key=lambda glyph: -glyph[0].left - glyph[0].right)
        elif glyphs[0][0].right < glyphs[-1][0].left:  # A vowel mark has no place of its own.
            glyphs.reverse()
        return "".join(text for _, text in glyphs), glyphs[0][0], glyphs[-1][0]

    def _kind(self, index: int) -> tuple[object, ...]:
        style = self._style(index)
        kind = (direction(self._text[index]) or index) if self._has_rtl else None
        return style, kind, self._is_raised_digit(index)

    def _is_raised_digit(self, index: int) -> bool:
        """Recognise a font's own superscript digits, which have the ordinary size and baseline."""
        if not "0" <= self._text[index] <= "9" or self.quarters:
            return False
        raw.FPDFText_GetCharBox(self._page, index, *self._doubles)
        style = self._style(index)
        return style.is_level and self._doubles[2].value > style.baseline + 0.22 * style.size

    def _restore_ligatures(self) -> None:
        """PDFium reverses right-to-left text by character, even within one glyph."""
        ligatures = []
        for match in re.finditer(f"{RIGHT_TO_LEFT.pattern}{{2,}}", self._text):
            for _, run in groupby(range(*match.span()), self._box):
                if len(indexes := list(run)) > 1:
                    ligatures.append(slice(indexes[0], indexes[-1] + 1))
        texts = [self._text[ligature] for ligature in ligatures]
        # A font that maps its glyphs to presentation forms gives the right order already.
        is_ordered = any(text[0] == _LAM and text[1] in _ALEFS for text in texts)
        characters = list(self._text)
        for ligature, text in zip(ligatures, texts, strict=True):
            if not is_ordered or (text[0] in _ALEFS and text[1:] == _LAM):
                characters[ligature] = text[::-1]
        self._text = "".join(characters)

    def _box(self, index: int) -> Box:
        rect = self._rect
        raw.FPDFText_GetLooseCharBox(self._page, index, rect)
        box = Box(rect.left, rect.bottom, rect.right, rect.top)
        return box.turned(self.quarters) if self.quarters else box

    def _angle(self, index: int) -> float:
        """Load a character's matrix, and return its direction in quarter turns."""
        raw.FPDFText_GetMatrix(self._page, index, self._matrix)
        return math.atan2(self._matrix.b, self._matrix.a) / (math.pi / 2)

    def _style(self, index: int) -> Style:
        item = raw.FPDFText_GetTextObject(self._page, index)
        if style := self._styles.get(address := bytes(item)):
            return style
        is_level = abs((self._angle(index) - self.quarters + 2) % 4 - 2) < 0.05
        scale = math.hypot(self._matrix.c, self._matrix.d)
        x, y = self._doubles[:2]
        raw.FPDFText_GetCharOrigin(self._page, index, x, y)
        font = raw.FPDFTextObj_GetFont(item)
        if bytes(font) not in self._bold_fonts:
            name = create_string_buffer(200)
            raw.FPDFFont_GetBaseFontName(font, name, len(name))
            self._bold_fonts[bytes(font)] = bool(_BOLD.search(name.value))
        mode = raw.FPDFTextObj_GetTextRenderMode(item)
        is_outline = mode == raw.FPDF_TEXTRENDERMODE_STROKE
        getter = raw.FPDFPageObj_GetStrokeColor if is_outline else raw.FPDFPageObj_GetFillColor
        colour, alpha = read_colour(getter, item)
        size = abs(raw.FPDFText_GetFontSize(self._page, index)) * scale
        style = self._styles[address] = Style(
            Box(x.value, y.value, x.value, y.value).turned(self.quarters).bottom,
            # The size of a bitmap font says nothing about the size of its glyphs.
            size if size >= 2 else max(self._box(index).height, 0.1),
            colour,
            self._bold_fonts[bytes(font)],
            mode in _INVISIBLE or not alpha,
            is_level,
        )
        return style
