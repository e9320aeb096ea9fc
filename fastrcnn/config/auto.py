"""Derives each `auto` setting from the training labels."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastrcnn.config.loading import as_plain_data, flatten, override
from fastrcnn.config.schema import Config
from fastrcnn.proposals.dense import fit_shapes
from fastrcnn.structures import Annotations, LabelledSet

SMALL = 10  # "the small objects" are those at this percentile of the class whose objects are smallest
CELLS_ACROSS_SMALL_OBJECTS = 2
SHORT_SIDES = (416, 896)
PIXELS_IN_ALL = 300e6  # a large set gets smaller images, so that its frozen features still fit in memory
SEARCH_PIXELS_ACROSS_SMALL_OBJECTS = 16
SEARCH_SIDES = (400, 1000)
DENSE_STRIDE = 0.4  # of a box's own size
DENSE_COUNTS = (1000, 30_000)
ROIS_PER_OBJECT = 8
ROI_COUNTS = (128, 512)


def resolve_auto(config: Config, train: LabelledSet, val: LabelledSet | None = None) -> Config:
    """The config with every `auto` that depends on the data replaced by its value."""
    sizes, image_sizes, labels = _objects(train)
    sides = np.sqrt(sizes.prod(axis=1))
    short_side = CELLS_ACROSS_SMALL_OBJECTS * config.model.stride / _small(sides / image_sizes.min(axis=1), labels)
    aspect = np.median(image_sizes.min(axis=1) / image_sizes.max(axis=1))
    short_side = min(short_side, math.sqrt(PIXELS_IN_ALL * aspect / len(train.images)))
    small = _small(sides / image_sizes.max(axis=1), labels)
    search_side = config.proposals.working_side
    if search_side == "auto":
        search_side = round(np.clip(SEARCH_PIXELS_ACROSS_SMALL_OBJECTS / small, *SEARCH_SIDES))
    steps = math.ceil(config.train.auto_epochs * len(train.images) / config.train.images_per_step)
    shapes = fit_shapes(sizes / image_sizes.max(axis=1, keepdims=True))
    dense_count = sum(aspect / (width * height * DENSE_STRIDE**2) for width, height in shapes)
    derived: dict[str, Any] = {
        "train.steps": int(np.clip(steps, *config.train.auto_steps_range)),
        "images.short_sides": [32 * round(np.clip(short_side, *SHORT_SIDES) / 32)],
        "proposals.working_side": search_side,
        "proposals.min_side": round(np.clip(0.4 * small * search_side, 2, 16)),
        "proposals.dense_shapes": shapes,
        "proposals.dense_count": round(np.clip(dense_count, *DENSE_COUNTS)),
        "sampling.rois_per_image": round(np.clip(ROIS_PER_OBJECT * len(labels) / len(train.images), *ROI_COUNTS)),
        "test.max_detections": detections_to_keep(train.images + (val.images if val else [])),
    }
    flat = flatten(as_plain_data(config))
    return override(config, {key: derived[key] for key in derived if flat[key] == "auto"})


def detections_to_keep(images: Sequence[Annotations]) -> int:
    """Room for every object of the fullest image."""
    return max(100, 2 * max(len(image.boxes) for image in images))


def _objects(labelled: LabelledSet) -> tuple[NDArray, NDArray, NDArray]:
    """The sizes (G, 2), images' sizes (G, 2) and labels of all objects."""
    images = labelled.images
    boxes = np.concatenate([image.boxes for image in images])
    image_sizes = np.repeat(
        [(image.width, image.height) for image in images], [len(image.boxes) for image in images], 0
    )
    return boxes[:, 2:] - boxes[:, :2], image_sizes, np.concatenate([image.labels for image in images])


def _small(sides: NDArray, labels: NDArray) -> float:
    """Every class weighs the same in the mean AP, but a handful of boxes is too few to go by."""
    groups = [sides[labels == label] for label in np.flatnonzero(np.bincount(labels) >= 20)]
    return float(min(np.percentile(group, SMALL) for group in [sides, *groups]))
