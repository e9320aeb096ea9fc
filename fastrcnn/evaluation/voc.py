"""The PASCAL VOC protocol: matching at IoU 0.5, precision-recall curves and their two kinds of AP."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fastrcnn.evaluation.overlap import Pairs, overlapping_pairs
from fastrcnn.structures import Boxes, Detections, LabelledSet

MATCH_IOU = 0.5
NEAR_IOU = 0.1  # a box that overlaps no object this much is on background


@dataclass(frozen=True)
class FiledDetections(Detections):
    """Detections read from a results file, whose order settles equal scores."""

    rows: NDArray[np.int64]  # (D,) each one's place in the file


@dataclass(frozen=True)
class VocMatches:
    """A whole set's detections, best first, without those that fell on a difficult object or a crowd.

    Objects are numbered through the set, image after image, and -1 stands for none within `NEAR_IOU`.
    """

    images: NDArray[np.int64]  # (D,) the index of the image
    boxes: Boxes  # (D, 4)
    labels: NDArray[np.int64]  # (D,)
    scores: NDArray[np.float64]  # (D,)
    true: NDArray[np.bool_]  # (D,)
    nearest: NDArray[np.int64]  # (D, 2) the object overlapped most: of the same class, and of any other
    overlaps: NDArray[np.float64]  # (D, 2) the IoU with those two
    object_images: NDArray[np.int64]  # (G,)
    object_labels: NDArray[np.int64]  # (G,)
    counted: NDArray[np.bool_]  # (G,) neither difficult nor a crowd

    def object_count(self, label: int) -> int:
        return int(np.count_nonzero(self.counted & (self.object_labels == label)))

    def curve(self, label: int) -> "Curve":
        own = self.labels == label
        return Curve.of(self.scores[own], self.true[own], self.object_count(label))

    def pooled_curve(self) -> "Curve":
        """Of all the classes together."""
        return Curve.of(self.scores, self.true, int(self.counted.sum()))


@dataclass(frozen=True)
class Curve:
    """Precision and recall after each detection, best first."""

    scores: NDArray[np.float64]
    precision: NDArray[np.float64]
    recall: NDArray[np.float64]

    @classmethod
    def of(cls, scores: NDArray[np.float64], true: NDArray[np.bool_], objects: int) -> "Curve":
        found = np.cumsum(true)
        return cls(scores, found / np.arange(1, len(found) + 1), found / max(objects, 1))

    @property
    def envelope(self) -> NDArray[np.float64]:
        """The best precision at each recall or beyond."""
        return np.maximum.accumulate(self.precision[::-1])[::-1]

    @property
    def eleven_point_ap(self) -> float:
        tenths = np.arange(11) / 10  # stepping by 0.1 would land just above 0.3, 0.6 and 0.7
        return float(np.append(self.envelope, 0)[np.searchsorted(self.recall, tenths)].mean())

    @property
    def area_ap(self) -> float:
        return float(np.sum(self.envelope * np.diff(self.recall, prepend=0)))


def match_detections(labelled: LabelledSet, detections: Sequence[Detections]) -> VocMatches:
    """Each detection takes the object of its class that it overlaps most, and is true if it is the first to."""
    sizes = [len(image.labels) for image in labelled.images]
    labels = np.concatenate([found.labels for found in detections])
    object_labels = np.concatenate([image.labels for image in labelled.images])
    nearest, overlaps = _nearest_objects(
        overlapping_pairs(labelled.images, detections, NEAR_IOU), labels, object_labels
    )
    counted = ~np.concatenate([image.ignored for image in labelled.images])
    scores = np.concatenate([found.scores for found in detections], dtype=np.float64)

    hit = overlaps[:, 0] >= MATCH_IOU
    order = np.lexsort((np.concatenate([_tie_order(found) for found in detections]), -scores))
    on_ignored = hit & np.isin(nearest[:, 0], np.flatnonzero(~counted))
    order = order[~on_ignored[order]]
    first_claims = np.unique(np.where(hit, nearest[:, 0], -1)[order], return_index=True)[1]
    return VocMatches(
        images=np.repeat(np.arange(len(sizes)), [len(found) for found in detections])[order],
        boxes=np.concatenate([found.boxes for found in detections])[order],
        labels=labels[order],
        scores=scores[order],
        true=hit[order] & np.isin(np.arange(len(order)), first_claims),
        nearest=nearest[order],
        overlaps=overlaps[order],
        object_images=np.repeat(np.arange(len(sizes)), sizes),
        object_labels=object_labels,
        counted=counted,
    )


def _tie_order(found: Detections) -> NDArray[np.int64]:
    return found.rows if isinstance(found, FiledDetections) else np.zeros(len(found), np.int64)


def _nearest_objects(pairs: Pairs, labels: NDArray, object_labels: NDArray) -> tuple[NDArray, NDArray]:
    """`VocMatches.nearest` and `VocMatches.overlaps`. Of two objects that are as near, the first wins."""
    pairs = pairs.take(np.lexsort((pairs.objects, -pairs.overlaps)))
    is_other = labels[pairs.detections] != object_labels[pairs.objects]
    cells, best = np.unique(2 * pairs.detections + is_other, return_index=True)
    nearest, overlaps = np.full((len(labels), 2), -1), np.zeros((len(labels), 2))
    nearest.flat[cells], overlaps.flat[cells] = pairs.objects[best], pairs.overlaps[best]
    return nearest, overlaps
