"""How well proposals cover the labelled objects, which bounds what any detector on them can find."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastrcnn.evaluation.overlap import box_iou, nearby_blocks
from fastrcnn.structures import Annotations, Boxes, LabelledSet

SIZES = {"small": (0, 32**2), "medium": (32**2, 96**2), "large": (96**2, np.inf)}  # COCO's ranges of area


def best_overlaps(image: Annotations, proposals: Boxes) -> NDArray[np.float64]:
    """(G,) the highest IoU that any proposal reaches with each object."""
    best = np.zeros(len(image.boxes))
    for rows, objects in nearby_blocks(proposals, image.boxes):
        best[objects] = np.maximum(best[objects], box_iou(image.boxes[objects], proposals[rows]).max(axis=1))
    return best


def proposal_recall(labelled: LabelledSet, overlaps: Sequence[NDArray[np.floating]]) -> dict[str, Any]:
    """`objects`, `recall50`, `recall70` and `mean_best_overlap`: overall, and again in `per_class` and `per_size`.

    Difficult objects and crowds don't count, and a group without objects has None for its metrics.
    """
    counted = ~np.concatenate([image.ignored for image in labelled.images])
    best = np.concatenate(overlaps)[counted]
    labels = np.concatenate([image.labels for image in labelled.images])[counted]
    areas = np.concatenate([image.areas for image in labelled.images])[counted]
    return _summary(best) | {
        "per_class": {name: _summary(best[labels == label]) for label, name in enumerate(labelled.classes, 1)},
        "per_size": {size: _summary(best[(low <= areas) & (areas < high)]) for size, (low, high) in SIZES.items()},
    }


def _summary(best: NDArray[np.floating]) -> dict[str, Any]:
    metrics = {"recall50": best >= 0.5, "recall70": best >= 0.7, "mean_best_overlap": best}
    return {"objects": len(best)} | {key: float(each.mean()) if len(best) else None for key, each in metrics.items()}
