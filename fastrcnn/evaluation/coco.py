"""The COCO protocol, for a whole set at once. It gives the metrics of pycocotools, whose matching is a Python loop.

Shape letters: T IoU thresholds, S ranges of object size, P pairs of a detection and an object.
"""

from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from pycocotools.cocoeval import Params

from fastrcnn.evaluation.overlap import Pairs, box_areas, overlapping_pairs
from fastrcnn.evaluation.recall import SIZES
from fastrcnn.structures import Annotations, Detections, LabelledSet

STANDARD_CAP = 100
THRESHOLDS = Params("bbox").iouThrs
RECALLS = Params("bbox").recThrs
AREA_RANGES = {"all": (0, np.inf)} | SIZES


class Outcome(IntEnum):
    FALSE = 0
    TRUE = 1
    UNCOUNTED = 2  # on an ignored object, or on none and of another size


class _Ranking(NamedTuple):
    """One class's detections, best first."""

    ranks: NDArray[np.int64]  # (D,) among the detections of the same image and class
    outcomes: NDArray[np.int8]  # (D, S, T)
    objects: NDArray[np.int64]  # (S,) how many count


def detection_cap(labelled: LabelledSet) -> int:
    """The detections scored per image and class: COCO's 100, unless an image holds more objects than that."""
    most = max(len(image.labels) for image in labelled.images)
    return STANDARD_CAP if most <= STANDARD_CAP else 2 * most


def coco_metrics(labelled: LabelledSet, detections: Sequence[Detections]) -> dict[str, NDArray[np.float64]]:
    """Each COCO metric for each class, (K,), with NaN where the class has no object that the metric counts."""
    rankings, cap = _rankings(labelled, detections), detection_cap(labelled)
    shape = len(rankings), len(AREA_RANGES), len(THRESHOLDS)
    ap = np.array([_average_precision(ranking, cap) for ranking in rankings]).reshape(shape)
    recall = {few: np.array([_recall(ranking, few) for ranking in rankings]).reshape(shape) for few in (1, 10, cap)}

    metrics = {"coco_ap": ap[:, 0].mean(axis=1)}
    metrics |= {f"coco_ap{iou}": ap[:, 0, np.abs(THRESHOLDS - iou / 100).argmin()] for iou in (50, 75, 90)}
    metrics |= {f"coco_ap_{size}": ap[:, index].mean(axis=1) for index, size in enumerate(SIZES, 1)}
    metrics |= {f"coco_ar{few}": recall[few][:, 0].mean(axis=1) for few in (1, 10)}
    metrics["coco_ar100"] = recall[cap][:, 0].mean(axis=1)
    return metrics | {f"coco_ar_{size}": recall[cap][:, index].mean(axis=1) for index, size in enumerate(SIZES, 1)}


def _rankings(labelled: LabelledSet, detections: Sequence[Detections]) -> list[_Ranking]:
    # pycocotools settles equal scores in the order of the image ids.
    by_id = sorted(zip(labelled.images, detections, strict=True), key=lambda pair: _id_order(pair[0]))
    images, detections = [image for image, _ in by_id], [found for _, found in by_id]
    labels = np.concatenate([found.labels for found in detections])
    scores = np.concatenate([found.scores for found in detections])
    object_labels = np.concatenate([image.labels for image in images])
    ignored = np.concatenate([image.coco_ignored for image in images])[:, None]
    ignored = ignored | _out_of_range(np.concatenate([image.areas for image in images]))

    image_numbers = np.repeat(np.arange(len(images)), [len(found) for found in detections])
    image_and_class = image_numbers * (len(labelled.classes) + 1) + labels
    ranks = _ranks(image_and_class, scores)

    areas = np.abs(box_areas(np.concatenate([found.boxes for found in detections])))  # an inverted box is false too
    unmatched = np.where(_out_of_range(areas), Outcome.UNCOUNTED, Outcome.FALSE).astype(np.int8)
    outcomes = np.repeat(unmatched[:, :, None], len(THRESHOLDS), axis=2)
    pairs = overlapping_pairs(images, detections, THRESHOLDS[0], crowds_absorb=True)
    pairs = pairs.take(labels[pairs.detections] == object_labels[pairs.objects])
    contenders, places = np.unique(pairs.detections, return_inverse=True)
    turns = _ranks(image_and_class[contenders], scores[contenders])[places]
    _match(pairs, turns, ignored, np.concatenate([image.crowd for image in images]), outcomes)

    order = np.lexsort((-scores, labels))
    starts = np.searchsorted(labels[order], np.arange(1, len(labelled.classes) + 1))
    return [
        _Ranking(ranks[own], outcomes[own], np.count_nonzero(~ignored[object_labels == label], axis=0))
        for label, own in enumerate(np.split(order, starts)[1:], 1)
    ]


def _id_order(image: Annotations) -> tuple[bool, int | str]:
    return isinstance(image.image_id, str), image.image_id


def _ranks(groups: NDArray[np.int64], scores: NDArray[np.floating]) -> NDArray[np.int64]:
    """Each score's place in its group, from 0 for the best."""
    order = np.lexsort((-scores, groups))
    ranks = np.empty_like(order)
    ranks[order] = np.arange(len(order)) - np.searchsorted(groups[order], groups[order])
    return ranks


def _out_of_range(areas: NDArray[np.float64]) -> NDArray[np.bool_]:
    low, high = np.array(list(AREA_RANGES.values())).T
    return (areas[:, None] < low) | (areas[:, None] > high)


def _match(pairs: Pairs, turns: NDArray, ignored: NDArray, crowd: NDArray, outcomes: NDArray[np.int8]) -> None:
    """In its turn, each detection takes the free object that it overlaps most, an ignored one only as a last resort.

    Detections with the same turn differ in image or class, so they never compete, and go at once.
    """
    order = np.lexsort((pairs.objects, pairs.overlaps, pairs.detections, turns))
    taken = np.zeros((len(crowd), *outcomes.shape[1:]), np.bool_)
    for rows in np.split(order, np.flatnonzero(np.diff(turns[order])) + 1) if len(order) else []:
        detections, objects, overlaps = pairs.take(rows)
        preference = np.arange(len(rows))[:, None] + len(rows) * ~ignored[objects]  # (P, S)
        available = (overlaps[:, None, None] >= THRESHOLDS) & ~taken[objects]  # (P, S, T)
        firsts = np.unique(detections, return_index=True)[1]
        choices = np.maximum.reduceat(np.where(available, preference[:, :, None], -1), firsts)
        chooser, size, level = np.nonzero(choices >= 0)
        chosen = objects[choices[chooser, size, level] % len(rows)]
        outcome = np.where(ignored[chosen, size], Outcome.UNCOUNTED, Outcome.TRUE)
        outcomes[detections[firsts[chooser]], size, level] = outcome
        taken[chosen, size, level] = ~crowd[chosen]


def _average_precision(ranking: _Ranking, cap: int) -> NDArray[np.float64]:
    """(S, T) the mean, over `RECALLS`, of the best precision at each or beyond."""
    outcomes = ranking.outcomes[ranking.ranks < cap]
    ap = np.full(outcomes.shape[1:], np.nan)
    for size, level in np.ndindex(ap.shape):
        if ranking.objects[size]:
            own = outcomes[:, size, level]
            places = np.flatnonzero(own[own != Outcome.UNCOUNTED.value]) + 1  # of the true ones
            found = np.arange(1, len(places) + 1)
            envelope = np.maximum.accumulate(np.append(found / places, 0)[::-1])[::-1]
            ap[size, level] = envelope[np.searchsorted(found / ranking.objects[size], RECALLS)].mean()
    return ap


def _recall(ranking: _Ranking, cap: int) -> NDArray[np.float64]:
    """(S, T)"""
    found = np.count_nonzero(ranking.outcomes[ranking.ranks < cap] == Outcome.TRUE.value, axis=0)
    return found / np.where(ranking.objects, ranking.objects, np.nan)[:, None]
