"""Boxes drawn on images. Every function returns a new RGB image."""

import colorsys
import math
from collections import Counter
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageOps

from fastrcnn.data.images import load_image
from fastrcnn.reporting.fonts import font_for
from fastrcnn.reporting.pen import INK, WHITE, Colour, Pen
from fastrcnn.structures import Annotations, Boxes, Detections, LabelledSet
from fastrcnn.system.subsets import evenly_spaced
from fastrcnn.system.threads import map_ahead

NO_CLASS = 0
CROWD = 60  # among more boxes than this, even the captions that fit are clutter
GOLDEN_TURN = 0.381966  # hues this far apart stay distinct however many follow
RESULT_SIDE = 2000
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
    classes: Sequence[str] = (),
    steady: bool = False,
) -> Image.Image:
    """Boxes in their classes' colours, the first on top, and the captions that fit. Label 0 is dashed white.

    Boxes are in the pixels of `image`, which is scaled to `longest_side` first so that lines and text stay sharp.
    With `classes`, a legend counts the boxes of each. It moves out of their way, unless it is `steady`, for video.
    """
    size = _fitted(image.size, longest_side) if longest_side else image.size
    canvas = image if image.mode == "RGB" else image.convert("RGB")
    canvas = canvas.resize(size, Image.Resampling.BILINEAR, reducing_gap=2)  # a copy, at its own size too
    pen = Pen(canvas, boxes * np.tile(np.divide(size, image.size), 2))
    labels = [int(label) for label in labels]
    if classes:
        counts = Counter(label for label in labels if label != NO_CLASS)
        shown = sorted(counts.items()) if steady else counts.most_common()
        pen.legend([(f"{classes[label - 1]}: {count:,}", class_colour(label)) for label, count in shown], steady)
    for index in reversed(range(len(labels))):
        pen.outline(index, class_colour(labels[index]))
    captioned = [index for index, caption in enumerate(captions) if caption.strip()]
    if len(captioned) <= CROWD:
        for index in captioned:
            pen.caption(index, captions[index], class_colour(labels[index]))
    return canvas


def draw_detections(
    image: Image.Image,
    detections: Detections,
    truth: Annotations | None = None,
    longest_side: int | None = None,
    *,
    steady: bool = False,
) -> Image.Image:
    """Detections with their names, scores and counts, and the labelled objects dashed in white.

    With `truth`, which knows the full size, `image` may be a reduced copy.
    """
    captions = [f"{name} {score:.2f}" for name, score in zip(detections.names, detections.scores, strict=True)]
    boxes, labels, classes = detections.boxes, detections.labels.tolist(), detections.classes
    if truth is not None:
        counted = ~truth.ignored
        boxes = _onto(image, truth, np.vstack([boxes, truth.boxes[counted]]))
        captions += [classes[label - 1] for label in truth.labels[counted]]
        labels += [NO_CLASS] * int(counted.sum())
    return draw_boxes(image, boxes, captions, labels, longest_side=longest_side, classes=classes, steady=steady)


def draw_result(image: Image.Image, detections: Detections) -> Image.Image:
    """As `predict` saves it: never enlarged, and small enough to open quickly."""
    longest_side = min(RESULT_SIDE, max(image.size))
    return draw_detections(image, detections, longest_side=longest_side, steady=detections.time is not None)


def contact_sheet(labelled: LabelledSet, count: int = 24) -> Image.Image:
    """A grid of images from across the set, with their labels; difficult objects and crowds are dashed."""
    tiles = list(map_ahead(lambda truth: _tile(truth, labelled.classes), evenly_spaced(labelled.images, count)))
    count = len(tiles)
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
    drawn = draw_boxes(image, _onto(image, truth, truth.boxes), names, labels, longest_side=TILE_SIDE, classes=classes)
    tile = ImageOps.expand(drawn, (0, TILE_TITLE, TILE_SIDE - drawn.width, 0), INK)
    ImageDraw.Draw(tile).text((0, 3), truth.path.name, WHITE, font_for(truth.path.name, 13))
    return tile


def _fitted(size: tuple[int, int], longest_side: int) -> tuple[int, int]:
    width, height = (max(1, round(side * longest_side / max(size))) for side in size)
    return width, height


def _onto(image: Image.Image, truth: Annotations, boxes: Boxes) -> Boxes:
    return boxes * np.array([image.width / truth.width, image.height / truth.height] * 2, np.float32)
