"""Put the boxes of many hierarchies in one order."""

import numpy as np
from numba import njit
from numpy.typing import NDArray

from fastrcnn.proposals.grouping import Hierarchy
from fastrcnn.proposals.regions import CONTRAST, LENGTH, Floats
from fastrcnn.structures import Boxes


def objectness(hierarchy: Hierarchy) -> Floats:
    """How much each region looks like an object.

    The weights are a logistic fit on VOC07 trainval and COCO photos, rounded, with that of area halved so that small
    objects get their share of the boxes.
    """
    x1, y1, x2, y2 = hierarchy.boxes.T
    width, height = x2 - x1, y2 - y1
    contrast = (hierarchy.outlines[:, CONTRAST] + 1) / (hierarchy.outlines[:, LENGTH] + 1)
    image_sides_touched = np.sum([x1 == 0, y1 == 0, x2 == x2[-1], y2 == y2[-1]], axis=0, dtype=np.float32)
    return (
        2.5 * np.log(contrast)
        + 0.42 * np.log(width * height / hierarchy.sizes[-1])
        + 0.9 * hierarchy.sizes / (width * height)
        - 0.25 * np.log(width / height) ** 2
        - 0.7 * image_sides_touched
    )


@njit(nogil=True, cache=True, fastmath=True)
def distinct(boxes: Boxes, limit: int, max_overlap: float) -> NDArray[np.int64]:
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
