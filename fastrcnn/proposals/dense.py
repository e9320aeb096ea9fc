"""Sliding-window boxes: the same for every image of one size, whatever it shows."""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from fastrcnn.structures import Boxes

Shapes = tuple[tuple[float, float], ...]  # widths and heights, as fractions of the image's long side

GRID_SHAPES: Shapes = tuple(
    (side * ratio**0.5, side / ratio**0.5) for side in 0.05 * 1.5 ** np.arange(8) for ratio in (0.5, 1, 2)
)


@lru_cache(maxsize=16)
def dense_boxes(width: int, height: int, count: int, shapes: Shapes = GRID_SHAPES) -> Boxes:
    """About `count` boxes. Every shape slides by the same fraction of its own size."""
    image = np.array([width, height])
    sizes = np.clip(np.array(shapes) * image.max(), 1, image)
    strides = np.geomspace(0.05, 4, 256)
    positions = np.ceil((image - sizes) / (sizes * strides[:, None, None])).astype(int) + 1  # (strides, shapes, 2)
    chosen = positions[np.abs(positions.prod(axis=2).sum(axis=1) - count).argmin()]
    boxes = []
    for size, (columns, rows) in zip(sizes, chosen, strict=True):
        xs, ys = np.linspace(0, width - size[0], columns), np.linspace(0, height - size[1], rows)
        corners = np.stack(np.meshgrid(xs, ys), axis=2).reshape(-1, 2)
        boxes.append(np.hstack([corners, corners + size]))
    return np.concatenate(boxes).astype(np.float32)


def fit_shapes(sizes: NDArray[np.floating], cell: float = 1.5, coverage: float = 0.98) -> Shapes:
    """The cells of a geometric grid of shapes that hold most of the objects' (G, 2) relative `sizes`."""
    cells, counts = np.unique(np.round(np.log(sizes) / np.log(cell)), axis=0, return_counts=True)
    order = np.argsort(-counts, kind="stable")
    needed = np.searchsorted(np.cumsum(counts[order]), coverage * counts.sum()) + 1
    return tuple((round(float(cell**x), 5), round(float(cell**y), 5)) for x, y in cells[order[:needed]])
