"""Put the boxes of many hierarchies in one order."""

import math

import numpy as np
from numba import njit
from numpy.typing import NDArray

from fastrcnn.proposals.selective_search.grouping import Hierarchy
from fastrcnn.proposals.selective_search.regions import CONTRAST, LENGTH, Floats
from fastrcnn.structures import Boxes

PHOTO_SIDE = 400  # of the working copies that the weights below were chosen on
SMALL_OBJECT_AREA = 48**2  # in working pixels
AREA_WEIGHT = 0.45


def objectness(hierarchy: Hierarchy) -> Floats:
    """How much each region looks like an object.

    The weights began as a logistic fit on VOC07 trainval and COCO photos, and were then moved in favour of small,
    compact objects.
    """
    x1, y1, x2, y2 = hierarchy.boxes.T
    width, height = x2 - x1, y2 - y1
    contrast = (hierarchy.outlines[:, CONTRAST] + 1) / (hierarchy.outlines[:, LENGTH] + 1)
    image_sides_touched = np.sum([x1 == 0, y1 == 0, x2 == x2[-1], y2 == y2[-1]], axis=0, dtype=np.float32)
    return (
        2.5 * np.log(contrast)
        + 2.0 * hierarchy.sizes / (width * height)
        + AREA_WEIGHT * np.log(width * height / hierarchy.sizes[-1])
        - 0.35 * np.log(width / height) ** 2
        - 0.7 * image_sides_touched
    )


def best_first(scores: Floats, shares: Boxes, working_size: tuple[int, int]) -> NDArray[np.intp]:
    """The order of boxes that are given as shares of the image's sides.

    A large working copy is asked for to find small objects, which its countless large boxes would crowd out. There an
    order that marks large boxes down is dealt in with the plain one, two for one.
    """
    order = np.argsort(-scores, kind="stable")
    if (zoom := _zoom(working_size)) == 0:
        return order
    areas = (shares[:, 2] - shares[:, 0]) * (shares[:, 3] - shares[:, 1]) * math.prod(working_size)
    penalties = zoom * AREA_WEIGHT * np.log(np.maximum(areas / SMALL_OBJECT_AREA, 1))
    turns, places = np.empty(len(order), np.intp), np.arange(len(order))
    turns[np.argsort(penalties - scores, kind="stable")] = places
    turns[order] = np.minimum(turns[order], 2 * places)
    return np.argsort(turns, kind="stable")


def duplicate_overlap(limit: int, working_size: tuple[int, int]) -> float:
    """The IoU above which the worse of two boxes goes. Many boxes may lie closer; a large image spreads them out."""
    overlap = 0.8 + 0.05 * math.log(max(limit / 2000, 1)) - 0.07 * _zoom(working_size)
    return min(max(overlap, 0.7), 0.9)


def _zoom(working_size: tuple[int, int]) -> float:
    return math.log(max(*working_size, PHOTO_SIDE) / PHOTO_SIDE)


@njit(nogil=True, cache=True, fastmath=True)
def nms(boxes: Boxes, limit: int, max_overlap: float) -> NDArray[np.int64]:
    """The indices of the first `limit` boxes whose IoU with every one taken before is at most `max_overlap`."""
    taken, count = np.empty(min(limit, len(boxes)), np.int64), 0
    kept = np.empty((5, len(taken)), np.float32)  # a row for each coordinate and the area, so that the scan is SIMD
    share = np.float32(max_overlap / (1 + max_overlap))
    for index in range(len(boxes)):
        if count == len(taken):
            break
        x1, y1, x2, y2 = boxes[index, 0], boxes[index, 1], boxes[index, 2], boxes[index, 3]
        area, clash = (x2 - x1) * (y2 - y1), False
        for other in range(count):
            width = max(min(x2, kept[2, other]) - max(x1, kept[0, other]), np.float32(0))
            height = min(y2, kept[3, other]) - max(y1, kept[1, other])
            clash |= width * height > share * (area + kept[4, other])
        if not clash:
            kept[0, count], kept[1, count], kept[2, count], kept[3, count], kept[4, count] = x1, y1, x2, y2, area
            taken[count] = index
            count += 1
    return taken[:count]
