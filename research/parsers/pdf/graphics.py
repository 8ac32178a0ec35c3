"""Collect the lines, filled areas and pictures that a PDF page draws."""

from collections.abc import Iterator
from ctypes import c_float, c_int, c_uint
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

from pypdfium2 import PdfMatrix, PdfPage, raw

from research.parsers.pdf.geometry import Box, Colour

_THICKEST_RULE = 3
_MAX_SEGMENTS = 2_000
_MAX_DEPTH = 15


@dataclass(slots=True)
class Graphics:
    horizontal: list[Box] = field(default_factory=list)
    vertical: list[Box] = field(default_factory=list)
    backgrounds: list[tuple[Box, Colour | None]] = field(default_factory=list)
    """In the order of drawing. Pictures and gradients have no single colour."""
    pictures: list[Box] = field(default_factory=list)
    shapes: int = 0

    def add_rule(self, box: Box) -> None:
        if box.height <= _THICKEST_RULE and box.width > max(2, box.height):
            self.horizontal.append(box)
        elif box.width <= _THICKEST_RULE < box.height:
            self.vertical.append(box)


def read_graphics(page: PdfPage, quarters: int) -> Graphics:
    graphics = Graphics()
    objects = (raw.FPDFPage_GetObject(page, n) for n in range(raw.FPDFPage_CountObjects(page)))
    for item, kind, matrix in _flatten(objects, PdfMatrix(), 0):
        edges = [c_float() for _ in range(4)]
        raw.FPDFPageObj_GetBounds(item, *edges)
        box = Box(*matrix.on_rect(*(edge.value for edge in edges))).turned(quarters)
        if kind != raw.FPDF_PAGEOBJ_PATH:
            graphics.backgrounds.append((box, None))
            if kind == raw.FPDF_PAGEOBJ_IMAGE:
                graphics.pictures.append(box)
            continue
        graphics.shapes += 1
        is_filled, is_stroked = c_int(), c_int()
        raw.FPDFPath_GetDrawMode(item, is_filled, is_stroked)
        colour, alpha = read_colour(raw.FPDFPageObj_GetFillColor, item)
        if is_filled.value and alpha and min(box.width, box.height) > _THICKEST_RULE:
            graphics.backgrounds.append((box, colour))
        for points in _subpaths(item, _matrix(item).multiply(matrix)):
            if is_stroked.value:
                for ends in pairwise(points):
                    graphics.add_rule(_around(ends).turned(quarters))
            elif is_filled.value and alpha and len(points) <= 6:
                graphics.add_rule(_around(points).turned(quarters))
    return graphics


def read_colour(getter: Any, item: Any) -> tuple[Colour, int]:
    red, green, blue, alpha = c_uint(), c_uint(), c_uint(), c_uint(255)
    getter(item, red, green, blue, alpha)
    return (red.value, green.value, blue.value), alpha.value


def _flatten(
    objects: Iterator[Any], matrix: PdfMatrix, depth: int
) -> Iterator[tuple[Any, int, PdfMatrix]]:
    for item in objects:
        kind = raw.FPDFPageObj_GetType(item)
        if kind == raw.FPDF_PAGEOBJ_FORM:
            if depth < _MAX_DEPTH:
                count = raw.FPDFFormObj_CountObjects(item)
                children = [raw.FPDFFormObj_GetObject(item, n) for n in range(count)]
                yield from _flatten(iter(children), _matrix(item).multiply(matrix), depth + 1)
        elif kind != raw.FPDF_PAGEOBJ_TEXT:
            yield item, kind, matrix


def _matrix(item: Any) -> PdfMatrix:
    matrix = raw.FS_MATRIX()
    raw.FPDFPageObj_GetMatrix(item, matrix)
    return PdfMatrix.from_raw(matrix)


def _subpaths(path: Any, matrix: PdfMatrix) -> list[list[tuple[float, float]]]:
    """Return the corners of a path's straight parts."""
    subpaths: list[list[tuple[float, float]]] = []
    x, y = c_float(), c_float()
    for index in range(min(raw.FPDFPath_CountSegments(path), _MAX_SEGMENTS)):
        segment = raw.FPDFPath_GetPathSegment(path, index)
        raw.FPDFPathSegment_GetPoint(segment, x, y)
        if not subpaths or raw.FPDFPathSegment_GetType(segment) != raw.FPDF_SEGMENT_LINETO:
            subpaths.append([])
        subpaths[-1].append(matrix.on_point(x.value, y.value))
    return [points for points in subpaths if len(points) > 1]


def _around(points: Any) -> Box:
    xs, ys = zip(*points, strict=True)
    return Box(min(xs), min(ys), max(xs), max(ys))
