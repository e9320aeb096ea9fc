"""The contents of `metrics.json`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastrcnn.data.problems import summarise_problems
from fastrcnn.evaluation.coco import coco_metrics, detection_cap
from fastrcnn.evaluation.voc import Curve, match_detections
from fastrcnn.structures import Detections, LabelledSet

MEAN_NAMES = {"voc07_ap": "voc07_map", "voc_ap": "voc_map"}
DECIMALS = 12  # so that the rounding of sums cannot keep a perfect score just under 1


def compute_metrics(labelled: LabelledSet, detections: Sequence[Detections]) -> dict[str, Any]:
    """VOC and COCO metrics as fractions. One with no object to count is None, and is left out of the mean."""
    matches = match_detections(labelled, detections)
    labels = range(1, len(labelled.classes) + 1)
    objects = np.array([matches.object_count(label) for label in labels])
    curves = [matches.curve(label) for label in labels]
    by_class = {
        "voc07_ap": np.where(objects > 0, [curve.eleven_point_ap for curve in curves], np.nan),
        "voc_ap": np.where(objects > 0, [curve.area_ap for curve in curves], np.nan),
    } | coco_metrics(labelled, detections)
    per_class = {
        name: {"objects": int(objects[index])} | {key: _mean(values[[index]]) for key, values in by_class.items()}
        for index, name in enumerate(labelled.classes)
    }
    means = {MEAN_NAMES.get(key, key): _mean(values) for key, values in by_class.items()}
    notes = summarise_problems(labelled.problems)
    return means | {"coco_max_detections": detection_cap(labelled), "per_class": per_class, "notes": notes}


def precision_recall_curves(labelled: LabelledSet, detections: Sequence[Detections]) -> dict[str, Curve]:
    """The curve at IoU 0.5 of each class that has objects."""
    matches = match_detections(labelled, detections)
    return {name: matches.curve(label) for label, name in enumerate(labelled.classes, 1) if matches.object_count(label)}


def _mean(values: NDArray[np.float64]) -> float | None:
    defined = values[~np.isnan(values)]
    return round(float(defined.mean()), DECIMALS) if len(defined) else None
