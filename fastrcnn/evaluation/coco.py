"""The COCO protocol. pycocotools accumulates the curves; its matching, a slow Python loop, is compiled here.

Shape letters: T IoU thresholds, S ranges of object size.
"""

import io
from collections.abc import Sequence
from contextlib import redirect_stdout
from typing import Any, NamedTuple

import numpy as np
from numba import njit
from numpy.typing import NDArray
from pycocotools.cocoeval import COCOeval, Params

from fastrcnn.evaluation.overlap import box_areas, box_iou
from fastrcnn.evaluation.recall import SIZES
from fastrcnn.structures import Annotations, Detections, LabelledSet

STANDARD_CAP = 100
THRESHOLDS = Params("bbox").iouThrs
AREA_RANGES = {"all": (0, np.inf)} | SIZES
FALSE, TRUE, IGNORED = 0, 1, 2


class _Judged(NamedTuple):
    labels: NDArray[np.int64]  # (D,)
    scores: NDArray[np.floating]  # (D,)
    ranks: NDArray[np.int64]  # (D,) among the detections of the same image and class
    outcomes: NDArray[np.int8]  # (D, S, T)
    object_labels: NDArray[np.int64]  # (G,)
    object_ignored: NDArray[np.bool_]  # (G, S)


def detection_cap(labelled: LabelledSet) -> int:
    """The detections scored per image and class: COCO's 100, unless an image holds more objects than that."""
    most = max(len(image.labels) for image in labelled.images)
    return STANDARD_CAP if most <= STANDARD_CAP else 2 * most


def coco_figures(labelled: LabelledSet, detections: Sequence[Detections]) -> dict[str, NDArray[np.float64]]:
    """Each COCO figure for each class, (K,), with NaN where the class has no object that the figure counts."""
    pairs = zip(labelled.images, detections, strict=True)
    # pycocotools settles equal scores in the order of the image ids.
    by_id = sorted(pairs, key=lambda pair: (isinstance(pair[0].image_id, str), pair[0].image_id))
    judged = _Judged(*map(np.concatenate, zip(*(_judge(*pair) for pair in by_id), strict=True)))
    classes, cap = len(labelled.classes), detection_cap(labelled)

    precision, recall = _accumulate(judged, classes, "all", cap)
    figures = {"coco_ap": precision.mean(axis=0)}
    figures |= {f"coco_ap{iou}": precision[np.isclose(THRESHOLDS, iou / 100)][0] for iou in (50, 75, 90)}
    by_size = {size: _accumulate(judged, classes, size, cap) for size in SIZES}
    figures |= {f"coco_ap_{size}": by_size[size][0].mean(axis=0) for size in SIZES}
    figures |= {f"coco_ar{few}": _accumulate(judged, classes, "all", few)[1].mean(axis=0) for few in (1, 10)}
    figures["coco_ar100"] = recall.mean(axis=0)
    return figures | {f"coco_ar_{size}": by_size[size][1].mean(axis=0) for size in SIZES}


def _judge(image: Annotations, found: Detections) -> _Judged:
    order = np.lexsort((-found.scores, found.labels))
    boxes, labels = found.boxes[order], found.labels[order]
    overlaps = box_iou(boxes, image.boxes, image.crowd) * (labels[:, None] == image.labels)
    ignored = image.coco_ignored[:, None] | _out_of_range(image.areas)
    outcomes = _match(overlaps, ignored, image.crowd.copy(), _out_of_range(box_areas(boxes)), THRESHOLDS)
    ranks = np.arange(len(labels)) - np.searchsorted(labels, labels)
    return _Judged(labels, found.scores[order], ranks, outcomes, image.labels, ignored)


def _out_of_range(areas: NDArray[np.float64]) -> NDArray[np.bool_]:
    low, high = np.array(list(AREA_RANGES.values())).T
    return (areas[:, None] < low) | (areas[:, None] > high)


@njit(nogil=True, cache=True)
def _match(overlaps: NDArray, ignored: NDArray, crowd: NDArray, out_of_range: NDArray, thresholds: NDArray) -> NDArray:
    """Best first, each detection takes the free object that it overlaps most, an ignored one only as a last resort."""
    outcomes = np.empty((len(overlaps), ignored.shape[1], len(thresholds)), np.int8)
    taken = np.zeros((len(crowd), ignored.shape[1], len(thresholds)), np.bool_)
    for detection, overlap in enumerate(overlaps):
        near = np.flatnonzero(overlap >= thresholds[0])
        for size, level in np.ndindex(outcomes.shape[1:]):
            best, best_claim = -1, (False, 0.0)
            for candidate in near:
                claim = (not ignored[candidate, size], overlap[candidate])
                if claim[1] >= thresholds[level] and not taken[candidate, size, level] and claim >= best_claim:
                    best, best_claim = int(candidate), claim
            if best < 0:
                outcomes[detection, size, level] = IGNORED if out_of_range[detection, size] else FALSE
            else:
                outcomes[detection, size, level] = IGNORED if ignored[best, size] else TRUE
                taken[best, size, level] = not crowd[best]
    return outcomes


def _accumulate(judged: _Judged, classes: int, size: str, cap: int) -> tuple[NDArray, NDArray]:
    """AP and recall, each (T, K). The set goes in as one image, which spares pycocotools a pass over every image."""
    evaluator = COCOeval(iouType="bbox")
    params = evaluator._paramsEval = evaluator.params
    params.imgIds, params.catIds = [0], list(range(1, classes + 1))
    params.areaRng, params.maxDets = [AREA_RANGES[size]], [len(judged.scores)]
    evaluator.evalImgs = [_record(judged, label, list(AREA_RANGES).index(size), cap) for label in params.catIds]
    with redirect_stdout(io.StringIO()):
        evaluator.accumulate()
    precision, recall = evaluator.eval["precision"][..., 0, 0].mean(axis=1), evaluator.eval["recall"][..., 0, 0]
    return np.where(recall < 0, np.nan, precision), np.where(recall < 0, np.nan, recall)


def _record(judged: _Judged, label: int, size: int, cap: int) -> dict[str, Any]:
    """One class's matches, as `COCOeval.evaluateImg` returns them."""
    rows = np.flatnonzero((judged.labels == label) & (judged.ranks < cap))
    rows = rows[(judged.outcomes[rows, size] != IGNORED).any(axis=1)]
    outcomes = judged.outcomes[rows, size].T
    return {
        "dtScores": judged.scores[rows],
        "dtMatches": outcomes == TRUE,
        "dtIgnore": outcomes == IGNORED,
        "gtIgnore": judged.object_ignored[judged.object_labels == label, size],
    }
