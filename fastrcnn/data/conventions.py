"""Stops at boxes that were written by another format's convention, which only a whole set can show."""

import math
from collections.abc import Sequence

import numpy as np

from fastrcnn.data.formats.raw import RawImage, RawSet

REVERSED = "box with reversed corners dropped"

_MEANINGS = {"coco": "COCO's bbox is x, y, width, height", "yolo": "YOLO's rows are the centre's x, y, width, height"}
_OVERHANG = 1.05  # a box that ends further out than this part of the image is not just loosely drawn


def refuse_corners(labels: RawSet, images: Sequence[tuple[RawImage, tuple[int, int] | None]]) -> None:
    """Nearly all boxes make sense as corners, and either their areas are those of corners or many overhang."""
    if labels.format not in _MEANINGS:
        return
    is_yolo = labels.format == "yolo"
    rows = [
        (*item[1:5], item.area, *((1, 1) if is_yolo else size or (math.inf, math.inf)))
        for image, size in images
        for item in image.objects
    ]
    if not rows:
        return
    table = np.array(rows)
    starts, ends, areas, sizes = table[:, :2], table[:, 2:4], table[:, 4], table[:, 5:]
    first_pair, second_pair = (starts + ends) / 2 if is_yolo else starts, ends - starts  # as the file has them
    sides_as_corners = second_pair - first_pair
    suit_corners = ((sides_as_corners > 0) & (second_pair <= sizes * _OVERHANG)).all(axis=1)
    overhang = ((ends > sizes * _OVERHANG) | (starts < sizes * (1 - _OVERHANG))).any(axis=1)
    has_corners_area = np.isclose(areas, sides_as_corners.prod(axis=1), rtol=0.005, atol=0)
    has_corners_area &= ~np.isclose(areas, second_pair.prod(axis=1), rtol=0.02, atol=0)
    many_overhang = len(rows) >= 3 and overhang.sum() >= max(2, 0.1 * len(rows))
    if suit_corners.mean() >= 0.98 and (many_overhang or has_corners_area.mean() > 0.5):
        message = f"Its boxes look like corners (x1, y1, x2, y2), but {_MEANINGS[labels.format]}. Convert them."
        labels.refuse("boxes are corners", next(image.label_file for image, _ in images if image.objects), message)


def refuse_many_reversed(labels: RawSet) -> None:
    files = [problem.file for problem in labels.problems if problem.kind == REVERSED]
    total = sum(len(image.objects) for image in labels.images)
    if len(files) >= 3 and len(files) > 0.1 * total:
        message = (
            f"{len(files)} of {total} boxes end before they start. Are sizes (xywh) and corners mixed up? "
            "VOC takes corners, COCO xywh, and YOLO the centre and size."
        )
        labels.refuse("many reversed boxes", files[0], message)


def refuse_fractions(labels: RawSet) -> None:
    labelled = [image for image in labels.images if image.objects]
    ends = (end for image in labelled for item in image.objects for end in (item.x2, item.y2))
    if labels.format != "yolo" and labelled and all(end < 2 for end in ends) and labelled[0].size != (1, 1):
        message = "Every box lies in the first pixel or two. Write them in pixels, not as fractions of the image."
        labels.refuse("boxes are fractions", labelled[0].label_file, message)
