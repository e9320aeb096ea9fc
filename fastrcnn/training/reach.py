"""Finds the objects that a config puts out of the detector's reach, and refuses a run that has no hope."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastrcnn.config.schema import Config, resolved
from fastrcnn.data.resizing import inference_resizings
from fastrcnn.evaluation.recall import best_overlaps, proposal_recall
from fastrcnn.ops.boxes import area
from fastrcnn.proposals.source import ProposalSource
from fastrcnn.structures import Annotations, LabelledSet, Problem
from fastrcnn.system.console import progress
from fastrcnn.system.subsets import evenly_spaced
from fastrcnn.system.threads import map_ahead

RECALL_IMAGES = 500
LOW_RECALL, HOPELESS_RECALL = 0.7, 0.1  # at IoU 0.5
HOPELESS_CELLS = 0.25  # across an object
HOPELESS_SHARE = 0.9  # of the objects
USE_BEST = "Train `best` or `fast`, which take their scale from the objects and learn their own proposals"


def too_small(config: Config, train: LabelledSet) -> list[Problem]:
    stride = {"fpn": 4, "fusion": 8}.get(config.model.neck, resolved(config.model.stride))
    sides = resized_object_sides(config, train)
    if not (count := np.count_nonzero(sides < stride)):
        return []
    hopeless = bool(np.mean(sides < HOPELESS_CELLS * stride) > HOPELESS_SHARE)
    advice = USE_BEST
    if config.proposals.learned:
        advice = "To find more of them, raise images.short_sides and images.long_side_limit"
    outcome = "so none would be found" if hopeless else "so some will be missed"
    message = (
        f"{count:,} of {len(sides):,} objects are under {stride} px, one cell, after resizing, {outcome}. {advice}."
    )
    return [Problem("objects smaller than the stride", "data.train", message, hopeless)]


def measure_recall(source: ProposalSource, labelled: LabelledSet) -> dict[str, Any] | None:
    """On a sample of the images. None where proposals exist only once the network has learned them."""
    sample = evenly_spaced(labelled.images, RECALL_IMAGES)
    if source.of_file(sample[0]) is None:
        return None

    def overlaps_of(image: Annotations) -> NDArray:
        proposals = source.of_file(image)
        assert proposals is not None
        return best_overlaps(image, proposals)

    overlaps = list(progress(map_ahead(overlaps_of, sample), "Recall", len(sample)))
    return {"images": len(sample)} | proposal_recall(replace(labelled, images=sample), overlaps)


def low_recall(recall: dict[str, Any] | None) -> list[Problem]:
    share = recall["recall50"] if recall else None
    if share is None or share >= LOW_RECALL:
        return []
    hopeless = share < HOPELESS_RECALL
    outcome = "so training could not succeed" if hopeless else "and the rest will seldom be found"
    advice = f"{USE_BEST}. If yours come from a file, check that it is for these images"
    message = f"The proposals cover {share:.1%} of the objects at IoU 0.5, {outcome}. {advice}."
    return [Problem("low proposal recall", "data.train", message, hopeless)]


def over_the_cap(config: Config, images: Sequence[Annotations]) -> list[Problem]:
    """The images whose objects can't all be found, because the user has limited the detections."""
    cap = config.test.max_detections
    advice = f"only {cap} detections are kept. Raise test.max_detections, or set it to auto."
    return [
        Problem(
            "more objects than test.max_detections", str(image.path), f"It has {len(image.boxes)} objects, but {advice}"
        )
        for image in images
        if cap != "auto" and len(image.boxes) > cap
    ]


def resized_object_sides(config: Config, labelled: LabelledSet) -> NDArray[np.floating]:
    """The square root of each object's area, in the pixels that the network sees at test."""
    largest = inference_resizings(config.images)[-1]
    sides = []
    for image in labelled.images:
        zoom = largest.size(image.width, image.height)[0] / image.width
        sides.append(np.sqrt(area(image.boxes)) * zoom)
    return np.concatenate(sides)
