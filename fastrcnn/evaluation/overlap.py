"""Intersection over union."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastrcnn.ops.boxes import TINY, area, intersection, iou
from fastrcnn.structures import Annotations, Detections

PAIRS_AT_ONCE = 2**15


class Pairs(NamedTuple):
    """Detections and the objects that they overlap. Both are numbered through a set, image after image."""

    detections: NDArray[np.int64]
    objects: NDArray[np.int64]
    overlaps: NDArray[np.float64]

    def take(self, rows: NDArray) -> "Pairs":
        return Pairs(self.detections[rows], self.objects[rows], self.overlaps[rows])


def box_areas(boxes: NDArray[np.floating]) -> NDArray[np.float64]:
    return area(boxes.astype(np.float64))


def box_iou(
    a: NDArray[np.floating], b: NDArray[np.floating], crowd: NDArray[np.bool_] | None = None
) -> NDArray[np.float64]:
    """(A, B) overlaps, in float64 as the official scorers take them.

    Against the boxes of `b` that `crowd` marks, it is the share of the box of `a` that lies inside, as in COCO.
    """
    a, b = a.astype(np.float64)[:, None], b.astype(np.float64)
    if crowd is None or not crowd.any():
        return iou(a, b)
    return np.where(crowd, intersection(a, b) / area(a).clip(min=TINY), iou(a, b))


def nearby_blocks(a: NDArray[np.floating], b: NDArray[np.floating]) -> Iterator[tuple[NDArray, NDArray]]:
    """Indices of a few boxes of `a` at a time, with those of the boxes of `b` that they might overlap.

    A crowded image is halved again and again, so the cost follows the boxes and not all their pairs.
    """
    pending = [(np.arange(len(a)), np.arange(len(b)))]
    while pending:
        rows, columns = pending.pop()
        if len(rows) * len(columns) <= PAIRS_AT_ONCE or len(rows) == 1:
            if len(rows) and len(columns):
                yield rows, columns
            continue
        widest = a[rows].std(axis=0, dtype=np.float64).argmax()
        for half in np.array_split(rows[np.argpartition(a[rows, widest], len(rows) // 2)], 2):
            reached = (b[columns, 2:] > a[half, :2].min(axis=0)) & (b[columns, :2] < a[half, 2:].max(axis=0))
            pending.append((half, columns[reached.all(axis=1)]))


def overlapping_pairs(
    images: Sequence[Annotations], detections: Sequence[Detections], least: float, *, crowds_absorb: bool = False
) -> Pairs:
    """The pairs that overlap by at least `least`, of whatever class. `crowds_absorb` measures crowds as COCO does."""
    parts = [Pairs(np.zeros(0, np.int64), np.zeros(0, np.int64), np.zeros(0))]
    first_detection = first_object = 0
    for image, found in zip(images, detections, strict=True):
        for rows, columns in nearby_blocks(found.boxes, image.boxes):
            overlaps = box_iou(found.boxes[rows], image.boxes[columns], image.crowd[columns] if crowds_absorb else None)
            row, column = np.nonzero(overlaps >= least)
            parts.append(Pairs(first_detection + rows[row], first_object + columns[column], overlaps[row, column]))
        first_detection += len(found)
        first_object += len(image.boxes)
    return Pairs(*(np.concatenate(column) for column in zip(*parts, strict=True)))
