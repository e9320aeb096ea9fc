"""Intersection over union."""

import numpy as np
from numpy.typing import NDArray


def box_areas(boxes: NDArray[np.floating]) -> NDArray[np.float64]:
    x1, y1, x2, y2 = boxes.astype(np.float64).T
    return (x2 - x1) * (y2 - y1)


def box_iou(
    a: NDArray[np.floating], b: NDArray[np.floating], crowd: NDArray[np.bool_] | None = None
) -> NDArray[np.float64]:
    """(A, B) overlaps, in float64 as the official scorers take them.

    Against the boxes of `b` that `crowd` marks, it is the share of the box of `a` that lies inside, as in COCO.
    """
    ax1, ay1, ax2, ay2 = a.astype(np.float64).T[:, :, None]
    bx1, by1, bx2, by2 = b.astype(np.float64).T
    widths = np.maximum(np.minimum(ax2, bx2) - np.maximum(ax1, bx1), 0)
    heights = np.maximum(np.minimum(ay2, by2) - np.maximum(ay1, by1), 0)
    shared, own = widths * heights, box_areas(a)[:, None]
    union = own + box_areas(b) - shared
    if crowd is not None:
        union = np.where(crowd, own, union)
    return np.divide(shared, union, out=shared, where=shared > 0)
