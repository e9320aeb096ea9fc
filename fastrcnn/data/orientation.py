"""Boxes between the upright image and the frame of its labels, which for a sideways photo may be its stored pixels.

Each sideways EXIF orientation is a transposition, then a flip of neither, one or both axes.
"""

from numpy.typing import NDArray

from fastrcnn.structures import Annotations


def upright(boxes: NDArray, image: Annotations) -> NDArray:
    return _flipped(_transposed(boxes, image), image)


def as_labelled(boxes: NDArray, image: Annotations) -> NDArray:
    return _transposed(_flipped(boxes, image), image)


def _transposed(boxes: NDArray, image: Annotations) -> NDArray:
    return boxes if image.label_orientation == 1 else boxes.take([1, 0, 3, 2], axis=1)


def _flipped(boxes: NDArray, image: Annotations) -> NDArray:
    boxes = boxes.copy()
    if image.label_orientation in (6, 7):
        boxes[:, [0, 2]] = image.width - boxes[:, [2, 0]]
    if image.label_orientation in (7, 8):
        boxes[:, [1, 3]] = image.height - boxes[:, [3, 1]]
    return boxes
