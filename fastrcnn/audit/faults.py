"""The mistakes that labellers make: how each one shows, and how to make it on purpose in a copy of the labels."""

from collections.abc import Callable
from dataclasses import replace
from enum import StrEnum
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from fastrcnn.audit.disagreements import (
    OUTWARDS,
    Disagreements,
    other_boxes,
    other_classes,
    unlabelled_objects,
    unseen_labels,
)
from fastrcnn.audit.scene import Indices, Scene
from fastrcnn.ops.boxes import clip, sizes
from fastrcnn.structures import Annotations

# As shares of the object's side:
ROOM = (0.05, 0.45)  # that a loose box leaves at each side
CUT = (0.05, 0.3)  # that a tight box cuts off each side
SHIFT = 0.4  # the furthest that a box slides


class Kind(StrEnum):
    MISSING = "missing box"
    WRONG_CLASS = "wrong class"
    LOOSE = "loose box"
    ON_NOTHING = "box on nothing"


class Fault(NamedTuple):
    kind: Kind
    find: Callable[[Scene], Disagreements]
    plant: Callable[[Scene, Indices, Generator], Annotations]  # in the labels at these positions
    expected: float  # how many a set is taken to hold, before its labels are seen


def _forget(scene: Scene, chosen: Indices, rng: Generator) -> Annotations:
    image = scene.image
    per_label = ("boxes", "labels", "difficult", "crowd", "areas")
    return replace(image, **{name: np.delete(getattr(image, name), chosen, axis=0) for name in per_label})


def _rename(scene: Scene, chosen: Indices, rng: Generator) -> Annotations:
    labels, classes = scene.image.labels.copy(), scene.scores.shape[1] - 1
    labels[chosen] = (labels[chosen] + rng.integers(classes - 1, size=len(chosen))) % classes + 1
    return replace(scene.image, labels=labels)


def _loosen(scene: Scene, chosen: Indices, rng: Generator) -> Annotations:
    return _with_sides_moved(scene.image, chosen, rng.uniform(*ROOM, (len(chosen), 4)))


def _tighten(scene: Scene, chosen: Indices, rng: Generator) -> Annotations:
    return _with_sides_moved(scene.image, chosen, -rng.uniform(*CUT, (len(chosen), 4)))


def _shift(scene: Scene, chosen: Indices, rng: Generator) -> Annotations:
    shifts = rng.uniform(-SHIFT, SHIFT, (len(chosen), 2))
    return _with_sides_moved(scene.image, chosen, np.hstack([-shifts, shifts]))


def _stray(scene: Scene, chosen: Indices, rng: Generator) -> Annotations:
    image = scene.image
    own_sizes = sizes(image.boxes[chosen])
    corners = rng.random(own_sizes.shape) * ([image.width, image.height] - own_sizes)
    return _with_boxes(image, chosen, np.hstack([corners, corners + own_sizes]))


def _with_sides_moved(image: Annotations, chosen: Indices, shares: NDArray[np.float64]) -> Annotations:
    boxes = image.boxes[chosen]
    return _with_boxes(image, chosen, boxes + shares * OUTWARDS * np.tile(sizes(boxes), 2))


def _with_boxes(image: Annotations, chosen: Indices, new: NDArray[np.floating]) -> Annotations:
    boxes = image.boxes.copy()
    boxes[chosen] = clip(new, np.array([image.width, image.height] * 2))
    return replace(image, boxes=boxes)


FAULTS = (
    Fault(Kind.MISSING, unlabelled_objects, _forget, expected=10),
    Fault(Kind.WRONG_CLASS, other_classes, _rename, expected=10),
    Fault(Kind.LOOSE, other_boxes, _loosen, expected=10),
    Fault(Kind.LOOSE, other_boxes, _tighten, expected=5),
    Fault(Kind.LOOSE, other_boxes, _shift, expected=5),
    Fault(Kind.ON_NOTHING, unseen_labels, _stray, expected=5),
)
