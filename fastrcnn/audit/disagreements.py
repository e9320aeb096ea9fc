"""The four ways in which labels and sightings disagree, with the clues that tell which side is right."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastrcnn.audit.scene import FAINTEST, NONE, Indices, Scene
from fastrcnn.ops.boxes import TINY, area, intersection, sizes
from fastrcnn.structures import Boxes

PLAUSIBLE = 0.2  # score of a sighting that is worth a look
WELL_PLACED = 0.7  # IoU
CLEAR_MARGIN = 0.125  # of the object's side; a wider one says little more
MOSTLY = 0.8  # of a box
NEAR_EDGE = 0.01  # of the image's side
OUTWARDS = np.array([-1, -1, 1, 1], np.float32)


class Disagreements(NamedTuple):
    labels: Indices  # (N,) NONE for an object without one
    sightings: Indices  # (N,) NONE for a label without one
    clues: NDArray[np.float64]  # (N, F)


def unlabelled_objects(scene: Scene) -> Disagreements:
    """A sighting that lies within a label or a surer sighting, or around one, is more likely a part or a group."""
    image = scene.image
    sightings = scene.unpaired[scene.confidences[scene.unpaired] >= PLAUSIBLE]
    boxes, classes, confidences = scene.boxes[sightings], scene.classes[sightings], scene.confidences[sightings]
    in_label = _containment(boxes, image.boxes, (classes[:, None] == image.labels) | image.crowd)
    is_surer = (classes[:, None] == scene.classes) & (confidences[:, None] < scene.confidences)
    in_surer = _containment(boxes, scene.boxes, is_surer)
    nearest_label = scene.ious[sightings].max(axis=1, initial=0)
    # One gap in an image that is otherwise labelled with care is a slip, and many are a habit.
    unlabelled, labelled = confidences**2, (scene.confidences[scene.pairs[1]] ** 2).sum()
    other_gaps = (unlabelled.sum() - unlabelled) / (unlabelled.sum() + labelled + TINY)
    other_gaps *= len(image.boxes) > 0  # an image that was skipped is one slip
    clues = [confidences, np.log(confidences), in_label, in_surer, nearest_label, other_gaps]
    clues += _looks(scene, boxes, classes)
    return _where(np.maximum(in_label, in_surer) < MOSTLY, np.full_like(sightings, NONE), sightings, clues)


def other_classes(scene: Scene) -> Disagreements:
    labels, sightings = scene.pairs
    labelled, seen, confidences = scene.image.labels[labels], scene.classes[sightings], scene.confidences[sightings]
    own_scores = scene.scores[sightings, labelled].clip(min=FAINTEST)
    # A rider overlaps the horse, and has a label already.
    labelled_elsewhere = (scene.ious[sightings] * (seen[:, None] == scene.image.labels)).max(axis=1, initial=0)
    clues = [confidences, np.log(own_scores), scene.ious[sightings, labels], labelled_elsewhere]
    clues += _one_hot(scene, labelled)
    return _where((seen != labelled) & (confidences >= PLAUSIBLE), labels, sightings, clues)


def other_boxes(scene: Scene) -> Disagreements:
    """A label with room on every side is loose. One that goes on at one side, or holds more, may be the right one."""
    labels, sightings = scene.pairs
    labelled, seen = scene.image.boxes[labels], scene.boxes[sightings]
    ious, confidences = scene.ious[sightings, labels], scene.confidences[sightings]
    margins = (labelled - seen) * OUTWARDS / np.tile(sizes(seen), 2).clip(min=1)
    room = np.sort(np.tanh(margins / CLEAR_MARGIN), axis=1)
    spare = scene.unpaired
    is_inside = intersection(labelled[:, None], scene.boxes[spare]) > MOSTLY * area(scene.boxes[spare])
    holds_more = (is_inside * scene.confidences[spare]).max(axis=1, initial=0) ** 0.5
    clues = [confidences, np.log(confidences), ious, ious**2, *room.T, holds_more]
    clues += _looks(scene, seen, scene.classes[sightings])
    return _where((ious < WELL_PLACED) & (confidences >= PLAUSIBLE), labels, sightings, clues)


def unseen_labels(scene: Scene) -> Disagreements:
    """Objects that hide one another are hard to see, and NMS leaves only one of them."""
    image, (seen_labels, sightings) = scene.image, scene.pairs
    labels, confidences = np.arange(len(image.boxes)), np.zeros(len(image.boxes))
    confidences[seen_labels] = scene.confidences[sightings]
    hidden = _containment(image.boxes, image.boxes, labels[:, None] != labels)
    clues = [confidences, hidden, *_looks(scene, image.boxes, image.labels)]
    is_unseen = (confidences < PLAUSIBLE) & (hidden < MOSTLY) & ~image.ignored
    return _where(is_unseen, labels, np.full_like(labels, NONE), clues)


def _where(chosen: NDArray[np.bool_], labels: Indices, sightings: Indices, clues: Sequence[NDArray]) -> Disagreements:
    return Disagreements(labels[chosen], sightings[chosen], np.stack(clues, axis=1, dtype=np.float64)[chosen])


def _looks(scene: Scene, boxes: Boxes, classes: Indices) -> list[NDArray]:
    """Labellers and detectors both treat small objects, cut-off ones and some classes differently."""
    size = np.array([scene.image.width, scene.image.height])
    log_share = np.log(area(boxes).clip(min=1) / size.prod())
    is_cut_off = (np.minimum(boxes[:, :2], size - boxes[:, 2:]) < NEAR_EDGE * size).any(axis=1)
    return [log_share, is_cut_off, *_one_hot(scene, classes)]


def _one_hot(scene: Scene, classes: Indices) -> list[NDArray]:
    return [classes == label for label in range(1, scene.scores.shape[1])]


def _containment(boxes: Boxes, others: Boxes, counts: NDArray[np.bool_]) -> NDArray:
    """(N,) the most of the smaller box that each of `boxes` shares with one of `others` that `counts` (N, M) for it."""
    smaller_areas = np.minimum(area(boxes)[:, None], area(others)).clip(min=TINY)
    return (counts * intersection(boxes[:, None], others) / smaller_areas).max(axis=1, initial=0)
