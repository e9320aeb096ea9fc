"""The ranked list of labels that are likely to be wrong."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from fastrcnn.audit.faults import FAULTS, Fault, Kind
from fastrcnn.audit.rehearsal import fault_scores
from fastrcnn.audit.scene import NONE, Scene
from fastrcnn.structures import Annotations, Boxes, Detections, LabelledSet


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


class _Place(NamedTuple):
    """The positions of an image in its set, and of a label and a sighting in the image."""

    scene: int
    label: int
    sighting: int


def find_suspects(labelled: LabelledSet, detections: Sequence[Detections]) -> list[Suspect]:
    """Likeliest first. A label or an object is listed once at most, with its likeliest fault."""
    scenes = list(map(Scene.of, labelled.images, detections))
    scored = [(score, place, fault.kind) for fault in FAULTS for place, score in _scored_places(fault, scenes)]
    suspects: dict[_Place, Suspect] = {}
    ahead: Counter[Kind] = Counter()
    for score, place, kind in sorted(scored, reverse=True):
        if place not in suspects:
            scene = scenes[place.scene]
            score = max(score, _least_score(scene, place, ahead[kind]))
            suspects[place] = _suspect(scene, place, kind, score, labelled.classes)
            ahead[kind] += 1
    return sorted(suspects.values(), key=lambda suspect: -suspect.score)


def found_share(labelled: LabelledSet, detections: Sequence[Detections]) -> float:
    found = sum(scene.found_count() for scene in map(Scene.of, labelled.images, detections))
    return found / max(1, sum(int((~image.crowd).sum()) for image in labelled.images))


def _scored_places(fault: Fault, scenes: Sequence[Scene]) -> Iterator[tuple[_Place, float]]:
    found = [fault.find(scene) for scene in scenes]
    places = [
        _Place(index, label, sighting)
        for index, own in enumerate(found)
        for label, sighting in zip(own.labels.tolist(), own.sightings.tolist(), strict=True)
    ]
    if places:
        scores = fault_scores(fault, scenes, np.vstack([own.clues for own in found]))
        yield from zip(places, scores.tolist(), strict=True)


def _least_score(scene: Scene, place: _Place, ahead: int) -> float:
    """A fault that the set is full of passes for a habit, and scores low. Its first few are to be seen all the same."""
    return 0.0 if place.sighting == NONE else float(scene.confidences[place.sighting]) / (1 + ahead / 2)


def _suspect(scene: Scene, place: _Place, kind: Kind, score: float, classes: Sequence[str]) -> Suspect:
    image, label, suggestion = scene.image, None, None
    if place.label != NONE:
        label = NamedBox(classes[image.labels[place.label] - 1], _rounded(image.boxes[place.label]))
    if place.sighting != NONE:
        suggestion = NamedBox(classes[scene.classes[place.sighting] - 1], _rounded(scene.boxes[place.sighting]))
    return Suspect(image, kind, score, label, suggestion)


def _rounded(box: Boxes) -> list[float]:
    return [round(corner, 2) for corner in box.tolist()]
