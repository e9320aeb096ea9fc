"""Why AP at IoU 0.5 falls short of 1.

A class's AP is the mean, over its objects, of the precision at which each is found. So an object never found loses its
whole share, and a found one loses some to the false detections ranked above it. Blaming each of those on one cause
splits the lost AP exactly, with no order of repairs to choose.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from fastrcnn.evaluation.threshold import OperatingPoint, best_f1
from fastrcnn.evaluation.voc import MATCH_IOU, NEAR_IOU, Curve, VocMatches, match_detections
from fastrcnn.structures import Annotations, Detections, LabelledSet

NO_FAULT = -1


class Cause(IntEnum):
    WRONG_CLASS = 0
    POOR_BOX = 1
    DUPLICATE = 2
    BACKGROUND = 3
    MISSED = 4  # though a proposal covered it
    NO_PROPOSAL = 5


@dataclass(frozen=True)
class Mistakes:
    """What went wrong in one image."""

    image: Annotations
    false: Detections
    causes: NDArray[np.int64]  # (D,) of the false detections
    missed: NDArray[np.bool_]  # (G,)

    def __len__(self) -> int:
        return len(self.false) + int(self.missed.sum())


@dataclass(frozen=True)
class Diagnosis:
    lost_ap: dict[str, NDArray[np.float64]]  # (causes,) for each class with objects; sums to 1 − its VOC AP
    curves: dict[str, Curve]
    best: OperatingPoint | None  # over all classes; None if nothing was found. What follows is at its threshold
    confusion: NDArray[np.int64]  # (K + 1, K + 1) labelled class by detected class; 0 is none
    mistakes: list[Mistakes]  # of every image that has any, those with the most first


def diagnose(
    labelled: LabelledSet, detections: Sequence[Detections], overlaps: Sequence[NDArray[np.floating]]
) -> Diagnosis:
    """`overlaps` holds each image's `best_overlaps` with the proposals that the detector saw."""
    matches = match_detections(labelled, detections)
    best = best_f1(matches.pooled_curve())
    shown = matches.scores >= (best.threshold if best else 0)
    faults = _detection_faults(matches)
    misses = _object_faults(matches, np.where(shown, faults, NO_FAULT), np.concatenate(overlaps))
    names = {label: name for label, name in enumerate(labelled.classes, 1) if matches.object_count(label)}
    return Diagnosis(
        lost_ap={name: _lost_ap(matches, label, faults, misses) for label, name in names.items()},
        curves={name: matches.curve(label) for label, name in names.items()},
        best=best,
        confusion=_confusion(matches, shown, faults, len(labelled.classes)),
        mistakes=_mistakes(labelled, matches, shown, faults),
    )


def _detection_faults(matches: VocMatches) -> NDArray[np.int64]:
    """(D,) the cause of each false detection."""
    own, other = matches.overlaps.T
    return np.select(
        [matches.true, own >= MATCH_IOU, other >= MATCH_IOU, own >= NEAR_IOU],
        [NO_FAULT, Cause.DUPLICATE, Cause.WRONG_CLASS, Cause.POOR_BOX],
        Cause.BACKGROUND,
    )


def _object_faults(matches: VocMatches, faults: NDArray[np.int64], overlaps: NDArray[np.floating]) -> NDArray[np.int64]:
    """(G,) why each object was found at no score. Later causes are the deeper ones, and overrule earlier ones."""
    causes = np.full(len(overlaps), Cause.MISSED)
    causes[matches.nearest[faults == Cause.POOR_BOX, 0]] = Cause.POOR_BOX
    causes[matches.nearest[faults == Cause.WRONG_CLASS, 1]] = Cause.WRONG_CLASS
    causes[overlaps < MATCH_IOU] = Cause.NO_PROPOSAL
    return np.where(_unfound(matches, matches.true), causes, NO_FAULT)


def _unfound(matches: VocMatches, among: NDArray[np.bool_]) -> NDArray[np.bool_]:
    unfound = matches.counted.copy()
    unfound[matches.nearest[among & matches.true, 0]] = False
    return unfound


def _lost_ap(
    matches: VocMatches, label: int, faults: NDArray[np.int64], misses: NDArray[np.int64]
) -> NDArray[np.float64]:
    curve, faults = matches.curve(label), faults[matches.labels == label]
    shares = np.cumsum(faults[:, None] == list(Cause), axis=0) / np.arange(1, len(faults) + 1)[:, None]
    # A true detection is credited with the precision of the next peak of the curve, so its loss is read there too.
    peaks = np.flatnonzero(curve.precision == curve.envelope)
    credited = peaks[np.searchsorted(peaks, np.flatnonzero(faults == NO_FAULT))]
    never_found = misses[matches.object_labels == label, None] == list(Cause)
    return (shares[credited].sum(axis=0) + never_found.sum(axis=0)) / matches.object_count(label)


def _confusion(matches: VocMatches, shown: NDArray[np.bool_], faults: NDArray[np.int64], classes: int) -> NDArray:
    """Every counted object and every shown detection is in exactly one cell."""
    unfound = _unfound(matches, shown)
    rows = np.where(matches.true, matches.labels, 0)
    for detection in np.flatnonzero(shown & (faults == Cause.WRONG_CLASS)):
        mistaken = matches.nearest[detection, 1]
        if unfound[mistaken]:
            rows[detection], unfound[mistaken] = matches.object_labels[mistaken], False
    confusion = np.zeros((classes + 1, classes + 1), np.int64)
    np.add.at(confusion, (rows[shown], matches.labels[shown]), 1)
    np.add.at(confusion[:, 0], matches.object_labels[unfound], 1)
    return confusion


def _mistakes(
    labelled: LabelledSet, matches: VocMatches, shown: NDArray[np.bool_], faults: NDArray[np.int64]
) -> list[Mistakes]:
    false = np.flatnonzero(shown & ~matches.true)
    false = false[np.argsort(matches.images[false], kind="stable")]
    later_images = np.arange(1, len(labelled.images))
    false_by_image = np.split(false, np.searchsorted(matches.images[false], later_images))
    missed_by_image = np.split(_unfound(matches, shown), np.searchsorted(matches.object_images, later_images))
    mistakes = []
    for image, own, missed in zip(labelled.images, false_by_image, missed_by_image, strict=True):
        found = Detections(matches.boxes[own], matches.scores[own], matches.labels[own], labelled.classes)
        mistakes.append(Mistakes(image, found, faults[own], missed))
    return sorted(filter(len, mistakes), key=len, reverse=True)
