"""The score above which detections are worth keeping."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fastrcnn.evaluation.voc import Curve, match_detections
from fastrcnn.structures import Detections, LabelledSet


@dataclass(frozen=True)
class OperatingPoint:
    """A score threshold, and what it gives."""

    threshold: float
    precision: float
    recall: float
    f1: float


def best_f1_threshold(labelled: LabelledSet, detections: Sequence[Detections]) -> float | None:
    """The threshold with the best F1 over all classes at IoU 0.5, or None where no detection is true."""
    best = best_f1(match_detections(labelled, detections).pooled_curve())
    return best.threshold if best else None


def best_f1(curve: Curve) -> OperatingPoint | None:
    """The threshold lies midway between the last score kept and the next, where new images upset it least."""
    if not curve.recall.any():
        return None
    f1 = 2 * curve.precision * curve.recall / np.maximum(curve.precision + curve.recall, 1e-12)
    gaps = curve.scores - np.append(curve.scores[1:], 0)
    can_cut = np.append(gaps[:-1] > 0, True)  # a threshold can't part equal scores
    best = np.lexsort((gaps, (f1 * can_cut).round(9)))[-1]
    threshold = curve.scores[best] - gaps[best] / 2
    return OperatingPoint(float(threshold), float(curve.precision[best]), float(curve.recall[best]), float(f1[best]))
