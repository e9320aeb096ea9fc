"""Where labels and out-of-fold detections disagree, and how likely it is that the label is the one at fault.

Every score is the detector's confidence that it sees an object (or none) times the size of the disagreement, both
measured against what is usual in the set. So scores compare across kinds and across detectors.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torchvision.ops import nms

from fastrcnn.evaluation.overlap import box_iou
from fastrcnn.ops.boxes import TINY, area, intersection
from fastrcnn.structures import Annotations, Boxes, Detections, LabelledSet

SAME_OBJECT = 0.5  # IoU
LEAST_OVERLAP = 0.2  # IoU; a label that is further from an object is not that object's
FAINTEST = 0.02  # score of a detection that counts
LOOSE = 2.5  # times the usual 1 − IoU, where a box is as likely loose as not
LOOSE_RANGE = (0.2, 0.55)  # of that 1 − IoU
SMALL_SIDE = 24  # pixels; the boxes of objects this small disagree twice as much as those of large ones
TOO_TIGHT = 0.6  # the weight of a label smaller than its object, for which the detector may have joined two
ON_NOTHING = 0.7  # its weight, since seeing nothing says less than seeing something
LEAST_SCORE = 0.2  # of a suspect that is listed
FLOOD = 20  # suspects of a kind, after which another counts half


class Kind(StrEnum):
    MISSING = "missing box"
    WRONG_CLASS = "wrong class"
    LOOSE = "loose box"
    ON_NOTHING = "box on nothing"


class NamedBox(NamedTuple):
    name: str
    box: list[float]


@dataclass(frozen=True)
class Suspect:
    image: Annotations
    kind: Kind
    score: float
    label: NamedBox | None  # none for a missing box
    suggestion: NamedBox | None  # none for a box on nothing

    @property
    def box(self) -> list[float]:
        return next(each.box for each in (self.label, self.suggestion) if each)

    def as_row(self) -> dict[str, Any]:
        return {
            "image": str(self.image.path),
            "kind": str(self.kind),
            "box": self.box,
            "score": round(self.score, 4),
            "label": self.label and self.label.name,
            "suggestion": self.suggestion and {"label": self.suggestion.name, "box": self.suggestion.box},
        }


class _Sightings(NamedTuple):
    """The S objects that the detector sees in an image, whatever their class, and the labels that are theirs."""

    image: Annotations
    boxes: Boxes  # (S, 4)
    scores: NDArray[np.float64]  # (S, K + 1)
    ious: NDArray[np.float64]  # (S, G)
    of_label: dict[int, int]

    def gap(self, label: int, sighting: int) -> float:
        """1 − IoU, less the share of it that a small object's size explains."""
        side = float(area(self.boxes[sighting])) ** 0.5
        return float(1 - self.ious[sighting, label]) * side / (side + SMALL_SIDE)

    def agreeing(self) -> list[tuple[int, int]]:
        """Pairs of a label and its sighting, with one class and one box."""
        return [
            (label, sighting)
            for label, sighting in self.of_label.items()
            if self.ious[sighting, label] >= SAME_OBJECT and self.scores[sighting].argmax() == self.image.labels[label]
        ]


class _Usual(NamedTuple):
    score: float  # of a labelled object
    loose_gap: float  # the 1 − IoU from which a box is loose
    recall: NDArray[np.float64]  # (K + 1,)

    def confidence(self, score: float) -> float:
        """A half at half the usual score."""
        return _soft_step(score, self.score / 2, sharpness=3)


def find_suspects(labelled: LabelledSet, detections: Sequence[Detections]) -> list[Suspect]:
    """Likeliest first. A label or an object is listed once at most."""
    sightings = list(map(_sightings, labelled.images, detections))
    usual = _usual(sightings, len(labelled.classes))
    suspects: list[Suspect] = []
    for seen in sightings:
        suspects += _suspect_labels(seen, usual, labelled.classes)
        suspects += _missing_boxes(seen, usual, labelled.classes)
    return _likeliest_first(_without_floods([each for each in suspects if each.score >= LEAST_SCORE]))


def found_share(labelled: LabelledSet, detections: Sequence[Detections]) -> float:
    agreeing = sum(len(seen.agreeing()) for seen in map(_sightings, labelled.images, detections))
    return agreeing / max(1, sum(int((~image.crowd).sum()) for image in labelled.images))


def _likeliest_first(suspects: Iterable[Suspect]) -> list[Suspect]:
    return sorted(suspects, key=lambda each: -each.score)


def _without_floods(suspects: Sequence[Suspect]) -> Iterator[Suspect]:
    """What the set is full of is a habit of its labellers or the detector, and must not bury the rare slips."""
    ahead: Counter[Kind] = Counter()
    for suspect in _likeliest_first(suspects):
        yield replace(suspect, score=suspect.score / (1 + ahead[suspect.kind] / FLOOD))
        ahead[suspect.kind] += 1


def _sightings(image: Annotations, found: Detections) -> _Sightings:
    found = found.above(FAINTEST)
    boxes = found.boxes[nms(torch.tensor(found.boxes), torch.tensor(found.scores), SAME_OBJECT).numpy()]
    scores = np.zeros((len(boxes), len(found.classes) + 1))
    if len(boxes):  # a detection votes for the best sighting that it overlaps, which is the one that suppressed it
        owners = (box_iou(found.boxes, boxes) >= SAME_OBJECT).argmax(axis=1)
        np.maximum.at(scores, (owners, found.labels), found.scores)
    ious = box_iou(boxes, image.boxes)
    # A sure object that a label misses a little is a better match than a faint one that happens to fit it.
    fits = ious * scores.max(axis=1, keepdims=True)
    sighting_of, label_of = np.nonzero((ious >= LEAST_OVERLAP) & ~image.crowd)
    of_label: dict[int, int] = {}
    taken = set()
    for pair in np.argsort(-fits[sighting_of, label_of], kind="stable"):
        label, sighting = int(label_of[pair]), int(sighting_of[pair])
        if label not in of_label and sighting not in taken:
            of_label[label] = sighting
            taken.add(sighting)
    return _Sightings(image, boxes, scores, ious, of_label)


def _usual(sightings: Sequence[_Sightings], classes: int) -> _Usual:
    scores, gaps, found, labelled = [], [], np.zeros(classes + 1), np.zeros(classes + 1)
    for seen in sightings:
        np.add.at(labelled, seen.image.labels[~seen.image.crowd], 1)
        for label, sighting in seen.agreeing():
            scores.append(seen.scores[sighting].max())
            gaps.append(seen.gap(label, sighting))
            found[seen.image.labels[label]] += 1
    loose_gap = np.clip(LOOSE * np.median(gaps or [1.0]), *LOOSE_RANGE)
    return _Usual(float(np.median(scores or [1.0])), float(loose_gap), found / (labelled + 1))


def _suspect_labels(seen: _Sightings, usual: _Usual, classes: Sequence[str]) -> Iterator[Suspect]:
    """Each label's likeliest fault."""
    image = seen.image
    for index in np.flatnonzero(~image.crowd).tolist():
        own = image.labels[index]
        label = NamedBox(classes[own - 1], _rounded(image.boxes[index]))
        # Failing to see an object, or seeing another class, says little if the detector often misses this class.
        trust = float(usual.recall[own])
        sighting = seen.of_label.get(index)
        scores = np.zeros(len(classes) + 1) if sighting is None else seen.scores[sighting]
        confidence, faults = usual.confidence(scores.max()), []
        if not image.difficult[index]:
            # Objects that hide one another are hard to see, and NMS leaves only one of them.
            in_the_open = 1 - _containment(image.boxes[index], np.delete(image.boxes, index, axis=0))
            unseen = (1 - confidence) * in_the_open * trust**2
            faults.append(Suspect(image, Kind.ON_NOTHING, ON_NOTHING * unseen, label, None))
        if sighting is not None:
            best, box = int(scores.argmax()), _rounded(seen.boxes[sighting])
            looseness = _soft_step(seen.gap(index, sighting), usual.loose_gap, sharpness=4)
            if area(image.boxes[index]) < area(seen.boxes[sighting]):
                looseness *= TOO_TIGHT
            faults.append(Suspect(image, Kind.LOOSE, confidence * looseness, label, NamedBox(label.name, box)))
            if best != own:
                margin = 1 - float(scores[own] / scores[best]) ** 2
                suggestion = NamedBox(classes[best - 1], box)
                faults.append(Suspect(image, Kind.WRONG_CLASS, confidence * margin * trust**0.5, label, suggestion))
        if faults:
            yield max(faults, key=lambda fault: fault.score)


def _missing_boxes(seen: _Sightings, usual: _Usual, classes: Sequence[str]) -> Iterator[Suspect]:
    """A sighting that lies within a label or a surer sighting, or around one, is more likely a part or a group."""
    image, matched = seen.image, set(seen.of_label.values())
    for sighting, scores in enumerate(seen.scores):
        confidence = usual.confidence(scores.max())
        if sighting in matched or confidence < LEAST_SCORE:
            continue
        box, best = seen.boxes[sighting], int(scores.argmax())
        alike = image.boxes[(image.labels == best) | image.crowd]
        surer = seen.boxes[:sighting][seen.scores[:sighting].argmax(axis=1) == best]
        explained = max(_containment(box, np.vstack([alike, surer])), seen.ious[sighting].max(initial=0))
        suggestion = NamedBox(classes[best - 1], _rounded(box))
        yield Suspect(image, Kind.MISSING, confidence * (1 - float(explained) ** 2), None, suggestion)


def _containment(box: Boxes, others: Boxes) -> float:
    """The most of the smaller box that `box` shares with one of `others`."""
    smaller_areas = np.minimum(area(box), area(others)).clip(min=TINY)
    return float((intersection(box, others) / smaller_areas).max(initial=0))


def _soft_step(value: float, middle: float, sharpness: float) -> float:
    """From 0 to 1, and a half at `middle`."""
    odds = float(value / middle) ** sharpness
    return odds / (1 + odds)


def _rounded(box: Boxes) -> list[float]:
    return [round(corner, 2) for corner in box.tolist()]
