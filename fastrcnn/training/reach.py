"""Finds the objects that a config puts out of the detector's reach."""

import numpy as np
from numpy.typing import NDArray

from fastrcnn.config.schema import Config, settled
from fastrcnn.data.framing import frame
from fastrcnn.evaluation.overlap import box_areas
from fastrcnn.structures import LabelledSet, Problem


def too_small(config: Config, train: LabelledSet) -> list[Problem]:
    stride = 4 if config.model.neck == "fpn" else config.model.stride
    sides = resized_object_sides(config, train)
    if not (count := np.count_nonzero(sides < stride)):
        return []
    message = (
        f"{count:,} of {len(sides):,} objects are smaller than the feature stride ({stride} px) after resizing. "
        "To find such objects, raise images.short_sides and images.long_side_limit, or lower model.stride."
    )
    return [Problem("objects smaller than the stride", "data.train", message)]


def over_the_cap(config: Config, val: LabelledSet) -> list[Problem]:
    """The images whose objects can't all be found, because too few detections are kept."""
    cap = settled(config.test.max_detections)
    return [
        Problem(
            "more objects than test.max_detections",
            str(image.path),
            f"It has {len(image.boxes)} objects, but only {cap} detections are kept. Raise test.max_detections.",
        )
        for image in val.images
        if len(image.boxes) > cap
    ]


def resized_object_sides(config: Config, labelled: LabelledSet) -> NDArray[np.floating]:
    """The square root of each object's area, in the pixels that the network sees at test."""
    side, limit = max(config.images.tested_short_sides), config.images.long_side_limit
    zooms = [frame((image.width, image.height), side, limit).size[0] / image.width for image in labelled.images]
    sides = [np.sqrt(box_areas(image.boxes)) * zoom for image, zoom in zip(labelled.images, zooms, strict=True)]
    return np.concatenate(sides)
