"""Boxes drawn on images. Every function returns a new RGB image."""

import colorsys
import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageOps

from fastrcnn.data.images import load_image
from fastrcnn.reporting.fonts import font_for
from fastrcnn.structures import Annotations, Boxes, Detections, LabelledSet
from fastrcnn.system.threads import map_ahead

Colour = tuple[int, int, int]
Rectangle = tuple[float, float, float, float]

NO_CLASS = 0
WHITE, INK = (255, 255, 255), (24, 26, 32)
GOLDEN_TURN = 0.381966  # hues this far apart stay distinct however many follow
TILE_SIDE, TILE_GAP, TILE_TITLE = 400, 8, 22


def class_colour(label: int) -> Colour:
    if label == NO_CLASS:
        return WHITE
    saturation, value = ((0.78, 0.88), (0.60, 1.0), (0.90, 0.72))[(label - 1) // 4 % 3]
    red, green, blue = colorsys.hsv_to_rgb((0.58 + (label - 1) * GOLDEN_TURN) % 1, saturation, value)
    return round(255 * red), round(255 * green), round(255 * blue)


def draw_boxes(
    image: Image.Image,
    boxes: Boxes,
    captions: Sequence[str],
    labels: NDArray[np.int64] | Sequence[int],
    *,
    longest_side: int | None = None,
) -> Image.Image:
    """Boxes in their classes' colours, the first on top. Label 0 is dashed white, and an empty caption draws no tag.

    Boxes are in the pixels of `image`, which is scaled to `longest_side` first so that lines and text stay sharp.
    """
    canvas = image.convert("RGB")
    if longest_side:
        canvas = canvas.resize(_fitted(image.size, longest_side), Image.Resampling.BILINEAR, reducing_gap=2)
    scale = np.tile(np.divide(canvas.size, image.size), 2)
    pen = _Pen(canvas)
    marks = list(zip((boxes * scale).tolist(), captions, [class_colour(int(label)) for label in labels], strict=True))
    for box, _, colour in reversed(marks):
        if colour == WHITE:
            pen.dashed_box(box)
        else:
            pen.box(box, colour)
    for box, caption, colour in marks:
        pen.tag(box, caption, colour)
    return canvas


def draw_detections(
    image: Image.Image, detections: Detections, truth: Annotations | None = None, longest_side: int | None = None
) -> Image.Image:
    """Detections with their names and scores, and the labelled objects dashed in white.

    With `truth`, which knows the full size, `image` may be a reduced copy.
    """
    captions = [f"{name} {score:.2f}" for name, score in zip(detections.names, detections.scores, strict=True)]
    boxes, labels = detections.boxes, detections.labels.tolist()
    if truth is not None:
        counted = ~truth.ignored
        boxes = _onto(image, truth, np.vstack([boxes, truth.boxes[counted]]))
        captions += [detections.classes[label - 1] for label in truth.labels[counted]]
        labels += [NO_CLASS] * int(counted.sum())
    return draw_boxes(image, boxes, captions, labels, longest_side=longest_side)


def contact_sheet(labelled: LabelledSet, count: int = 24) -> Image.Image:
    """A grid of images from across the set, with their labels; difficult objects and crowds are dashed."""
    count = min(count, len(labelled.images))
    chosen = [labelled.images[index * len(labelled.images) // count] for index in range(count)]
    tiles = list(map_ahead(lambda truth: _tile(truth, labelled.classes), chosen))
    columns = max(1, min(count, math.ceil(math.sqrt(1.5 * count))))
    width, height = TILE_SIDE + TILE_GAP, max((tile.height for tile in tiles), default=0) + TILE_TITLE + TILE_GAP
    sheet = Image.new("RGB", (columns * width + TILE_GAP, math.ceil(count / columns) * height + TILE_GAP), INK)
    for index, tile in enumerate(tiles):
        sheet.paste(tile, (TILE_GAP + index % columns * width, TILE_GAP + index // columns * height))
    return sheet


def load_reduced(truth: Annotations, longest_side: int) -> Image.Image:
    """The image, decoded no larger than drawing it at `longest_side` needs."""
    return load_image(truth.path, at_least=_fitted((truth.width, truth.height), longest_side))


def _tile(truth: Annotations, classes: Sequence[str]) -> Image.Image:
    image = load_reduced(truth, TILE_SIDE)
    names, labels = [classes[label - 1] for label in truth.labels], np.where(truth.ignored, NO_CLASS, truth.labels)
    drawn = draw_boxes(image, _onto(image, truth, truth.boxes), names, labels, longest_side=TILE_SIDE)
    tile = ImageOps.expand(drawn, (0, TILE_TITLE, TILE_SIDE - drawn.width, 0), INK)
    ImageDraw.Draw(tile).text((0, 3), truth.path.name, WHITE, font_for(truth.path.name, 13))
    return tile


def _fitted(size: tuple[int, int], longest_side: int) -> tuple[int, int]:
    width, height = (max(1, round(side * longest_side / max(size))) for side in size)
    return width, height


def _onto(image: Image.Image, truth: Annotations, boxes: Boxes) -> Boxes:
    return boxes * np.array([image.width / truth.width, image.height / truth.height] * 2, np.float32)


class _Pen:
    """Draws with lines and text in proportion to the canvas, and keeps tags from covering one another."""

    def __init__(self, canvas: Image.Image) -> None:
        self.draw, self.size = ImageDraw.Draw(canvas), canvas.size
        side = math.sqrt(canvas.width * canvas.height)
        self.line, self.text_size = math.ceil(side / 280), max(11, round(side / 42))
        self.tags: list[Rectangle] = []

    def box(self, box: Sequence[float], colour: Colour) -> None:
        self.draw.rectangle(self._pixels(box), outline=colour, width=self.line)

    def dashed_box(self, box: Sequence[float]) -> None:
        x1, y1, x2, y2 = self._pixels(box)
        self.draw.rectangle((x1, y1, x2, y2), outline=INK, width=self.line)  # shows the dashes on white too
        dash, inset = 3 * self.line + 1, self.line - 1
        for x in range(x1, x2, 2 * dash):
            for y in (y1, y2 - inset):
                self.draw.rectangle((x, y, min(x + dash, x2), y + inset), WHITE)
        for y in range(y1, y2, 2 * dash):
            for x in (x1, x2 - inset):
                self.draw.rectangle((x, y, x + inset, min(y + dash, y2)), WHITE)

    def tag(self, box: Sequence[float], caption: str, colour: Colour) -> None:
        """A caption at a free corner of the box. Where none is free it is left out: the colour still tells."""
        caption = " ".join(caption.split())
        if not caption:
            return
        font, margin = font_for(caption, self.text_size), self.text_size // 4
        width, height = round(font.getlength(caption)) + 2 * margin, self.text_size + 2 * margin
        place = self._free_place(box, width, height)
        if place:
            self.tags.append(place)
            self.draw.rectangle((place[0], place[1], place[2] - 1, place[3] - 1), colour)
            is_light = np.dot(colour, (0.299, 0.587, 0.114)) > 140
            self.draw.text((place[0] + margin, place[1] + height / 2), caption, INK if is_light else WHITE, font, "lm")

    def _free_place(self, box: Sequence[float], width: int, height: int) -> Rectangle | None:
        x1, y1, x2, y2 = self._pixels(box)
        inside = (y1, y2 + 1 - height) if y2 - y1 > 4 * height else ()  # a tag would hide a small object
        for top in (y1 - height, *inside, y2 + 1):
            for left in (x1, x2 + 1 - width):
                x, y = max(0, min(left, self.size[0] - width)), max(0, min(top, self.size[1] - height))
                if not any(x < c and a < x + width and y < d and b < y + height for a, b, c, d in self.tags):
                    return x, y, x + width, y + height
        return None

    def _pixels(self, box: Sequence[float]) -> tuple[int, int, int, int]:
        """The first and last pixel that a half-open box covers on the canvas."""
        x1, y1, x2, y2 = (round(min(max(edge, 0), side)) for edge, side in zip(box, self.size * 2, strict=True))
        return x1, y1, max(x1, x2 - 1), max(y1, y2 - 1)
