"""Outlines, captions and a legend, in proportion to the canvas and clear of the objects."""

import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from fastrcnn.reporting.fonts import font_for
from fastrcnn.structures import Boxes

Colour = tuple[int, int, int]

WHITE, INK = (255, 255, 255), (24, 26, 32)
LONGEST_TEXT = 40  # letters
ROOMY = 12  # a box this many times a caption's area can lie under it and still be seen
LEGEND_LINES = 3


class Pen:
    """Knows all the boxes from the start, so that no text lands on one."""

    def __init__(self, canvas: Image.Image, boxes: Boxes) -> None:
        self.canvas, self.draw = canvas, ImageDraw.Draw(canvas)
        side = math.sqrt(canvas.width * canvas.height)
        self.thickest, self.text_size = max(2, round(side / 450)), max(10, round(side / 55))
        self.boxes = np.nan_to_num(boxes).clip(0, canvas.size * 2).round().astype(np.int64)
        self.boxes[:, 2:] = np.maximum(self.boxes[:, 2:], self.boxes[:, :2] + 1)
        self.texts = np.empty((0, 4), np.int64)

    def outline(self, index: int, colour: Colour) -> None:
        """White is dashed."""
        x1, y1, x2, y2 = self.boxes[index].tolist()
        line = max(1, min(self.thickest, (x2 - x1) // 16, (y2 - y1) // 16))
        self.draw.rectangle((x1, y1, x2 - 1, y2 - 1), outline=INK if colour == WHITE else colour, width=line)
        if colour != WHITE:
            return
        dash = 3 * line + 1
        for x in range(x1, x2, 2 * dash):
            for y in (y1, y2 - line):
                self.canvas.paste(WHITE, (x, y, min(x + dash, x2), y + line))
        for y in range(y1, y2, 2 * dash):
            for x in (x1, x2 - line):
                self.canvas.paste(WHITE, (x, y, x + line, min(y + dash, y2)))

    def caption(self, index: int, text: str, colour: Colour) -> None:
        """At a free corner of the box. Where none is free it is left out: the colour still tells."""
        tag, own = _tag(text, colour, self.text_size), self.boxes[index]
        x1, y1, x2, y2 = own.tolist()
        tops = [y1 - tag.height, y1, y2, y2 - tag.height]
        corners = np.array([(left, top) for top in tops for left in (x1, x2 - tag.width)])
        places = self._places(corners, tag.size)
        # A large box around this one, such as a table's around a cup's, is its background and not its neighbour.
        around = _shared_areas(own[None], self.boxes)[0] >= 0.9 * _areas(own)
        background = around & (_areas(self.boxes) >= ROOMY * tag.width * tag.height)
        # A caption wider than its box could pass for that of any box it comes near.
        gaps = np.full((len(self.boxes), 1), tag.height // 2 if tag.width > x2 - x1 else 0)
        gaps[index] = 0
        obstacles = np.vstack([(self.boxes + gaps * (-1, -1, 1, 1))[~background], self.texts])
        free = places[~_shared_areas(places, obstacles).any(axis=1)]
        if len(free):
            self._paste(tag, free[0])

    def legend(self, entries: Sequence[tuple[str, Colour]], steady: bool) -> None:
        """In the corner that has the least of any box, or always at the top left if `steady`."""
        tags = [_legend_entry(text, colour, self.text_size) for text, colour in entries]
        if not tags or self.canvas.height < 8 * tags[0].height:
            return
        sheet = _in_lines(tags, self.canvas.width)
        corners = np.array([(left, top) for top in (0, self.canvas.height) for left in (0, self.canvas.width)])
        places = self._places(corners, sheet.size)
        hidden = (_shared_areas(places, self.boxes) / _areas(self.boxes)).sum(axis=1)
        self._paste(sheet, places[0 if steady else hidden.argmin()])

    def _places(self, corners: NDArray[np.int64], size: tuple[int, int]) -> NDArray[np.int64]:
        """Rectangles of `size` from these top-left corners, pushed onto the canvas."""
        corners = np.minimum(corners, np.subtract(self.canvas.size, size)).clip(0)
        return np.hstack([corners, corners + size])

    def _paste(self, text: Image.Image, place: NDArray[np.int64]) -> None:
        self.canvas.paste(text, tuple(place[:2].tolist()), text)
        self.texts = np.vstack([self.texts, place])


@lru_cache(maxsize=512)  # a video repeats its captions, and text is slow to draw
def _tag(text: str, colour: Colour, size: int) -> Image.Image:
    text = " ".join(text.split())
    if len(text) > LONGEST_TEXT:  # the end holds the score or the count
        text = f"{text[: LONGEST_TEXT - 10]}...{text[-7:]}"
    font, margin = font_for(text, size), size // 5
    tag = Image.new("RGBA", (round(font.getlength(text)) + 2 * margin, size + 2 * margin), colour)
    is_light = np.dot(colour, (0.299, 0.587, 0.114)) > 140
    ImageDraw.Draw(tag).text((margin, tag.height / 2), text, INK if is_light else WHITE, font, "lm")
    return tag


def _legend_entry(text: str, colour: Colour, size: int) -> Image.Image:
    """A dark tag with a square of the colour, so that it isn't taken for a caption."""
    tag = _tag(text, INK, size)
    entry = Image.new("RGBA", (tag.width + tag.height, tag.height), INK)
    entry.paste(tag, (tag.height, 0))
    margin = tag.height // 5
    entry.paste(colour, (margin, margin, tag.height - margin, tag.height - margin))
    return entry


def _in_lines(tags: Sequence[Image.Image], width: int) -> Image.Image:
    """Tags set like words, as many as a few lines hold."""
    height = tags[0].height
    sheet = Image.new("RGBA", (width, LEGEND_LINES * height))
    x = y = 0
    for tag in tags:
        if x and x + tag.width > width:
            x, y = 0, y + height
        sheet.paste(tag, (x, y))
        x += tag.width
    return sheet.crop(sheet.getbbox())


def _areas(boxes: NDArray[np.int64]) -> NDArray[np.int64]:
    return (boxes[..., 2:] - boxes[..., :2]).prod(axis=-1)


def _shared_areas(a: NDArray[np.int64], b: NDArray[np.int64]) -> NDArray[np.int64]:
    """(A, B) areas of overlap."""
    sides = np.minimum(a[:, None, 2:], b[:, 2:]) - np.maximum(a[:, None, :2], b[:, :2])
    return sides.clip(0).prod(axis=2)
