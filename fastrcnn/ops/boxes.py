"""Arithmetic on (..., 4) boxes, which broadcasts. It takes tensors and numpy arrays alike, and imports neither."""

from typing import Any

TINY = 1e-12  # keeps the overlap of two empty boxes at 0


def sizes[Array: Any](boxes: Array) -> Array:
    """(..., 2) widths and heights."""
    return boxes[..., 2:] - boxes[..., :2]


def centres[Array: Any](boxes: Array) -> Array:
    return (boxes[..., :2] + boxes[..., 2:]) / 2


def area[Array: Any](boxes: Array) -> Array:
    return (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])


def intersection[Array: Any](boxes: Array, others: Array) -> Array:
    width = boxes[..., 2].clip(max=others[..., 2]) - boxes[..., 0].clip(min=others[..., 0])
    height = boxes[..., 3].clip(max=others[..., 3]) - boxes[..., 1].clip(min=others[..., 1])
    return width.clip(min=0) * height.clip(min=0)


def iou[Array: Any](boxes: Array, others: Array) -> Array:
    """For every pair, pass `boxes[:, None]`."""
    shared = intersection(boxes, others)
    return shared / (area(boxes) + area(others) - shared).clip(min=TINY)


def clip[Array: Any](boxes: Array, image_size: Array) -> Array:
    """`image_size` is width, height, width, height."""
    return boxes.clip(min=0).clip(max=image_size)


def well_formed[Array: Any](boxes: Array) -> Array:
    return (boxes[..., 2] > boxes[..., 0]) & (boxes[..., 3] > boxes[..., 1])
