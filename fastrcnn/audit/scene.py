"""An image's labels beside the objects that the detector sees in it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from torchvision.ops import nms

from fastrcnn.evaluation.overlap import box_iou
from fastrcnn.structures import Annotations, Boxes, Detections

SAME_OBJECT = 0.5  # IoU
LEAST_OVERLAP = 0.2  # IoU; a label that is further from an object is not that object's
FAINTEST = 0.02  # score of a detection that counts
NONE = -1

Indices = NDArray[np.int64]


@dataclass(frozen=True)
class Scene:
    """A sighting is one of the S objects that the detector sees, whatever their class. The surest comes first."""

    image: Annotations
    boxes: Boxes  # (S, 4)
    scores: NDArray[np.float64]  # (S, K + 1)

    @classmethod
    def of(cls, image: Annotations, found: Detections) -> "Scene":
        found = found.above(FAINTEST)
        boxes = found.boxes[nms(torch.tensor(found.boxes), torch.tensor(found.scores), SAME_OBJECT).numpy()]
        scores = np.zeros((len(boxes), len(found.classes) + 1))
        if len(boxes):  # a detection votes for the best sighting that it overlaps, which is the one that suppressed it
            owners = (box_iou(found.boxes, boxes) >= SAME_OBJECT).argmax(axis=1)
            np.maximum.at(scores, (owners, found.labels), found.scores)
        return cls(image, boxes, scores)

    @cached_property
    def confidences(self) -> NDArray[np.float64]:
        """(S,)"""
        return self.scores.max(axis=1)

    @cached_property
    def classes(self) -> Indices:
        """(S,)"""
        return self.scores.argmax(axis=1)

    @cached_property
    def ious(self) -> NDArray[np.float64]:
        """(S, G)"""
        return box_iou(self.boxes, self.image.boxes)

    @cached_property
    def pairs(self) -> tuple[Indices, Indices]:
        """The labels that have a sighting, and those sightings."""
        sightings, labels = np.nonzero((self.ious >= LEAST_OVERLAP) & ~self.image.crowd)
        # A sure object that a label misses a little is a better match than a faint one that happens to fit it.
        fits = self.ious[sightings, labels] * self.confidences[sightings]
        best_first = np.argsort(-fits, kind="stable")
        sighting_of: dict[int, int] = {}
        taken = set()
        for label, sighting in zip(labels[best_first].tolist(), sightings[best_first].tolist(), strict=True):
            if label not in sighting_of and sighting not in taken:
                sighting_of[label] = sighting
                taken.add(sighting)
        return np.array([*sighting_of], np.int64), np.array([*sighting_of.values()], np.int64)

    @cached_property
    def unpaired(self) -> Indices:
        """The sightings that have no label."""
        return np.setdiff1d(np.arange(len(self.boxes)), self.pairs[1])

    def found_count(self) -> int:
        """Of the labels whose sighting has their box and their class."""
        labels, sightings = self.pairs
        has_class = self.classes[sightings] == self.image.labels[labels]
        return int((has_class & (self.ious[sightings, labels] >= SAME_OBJECT)).sum())
