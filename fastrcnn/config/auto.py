"""Derives each `auto` setting from the training labels."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastrcnn.config.loading import as_plain_data, flatten, override
from fastrcnn.config.schema import LONGEST_SIDE, Config, resolved
from fastrcnn.data.mirroring import flips_are_safe
from fastrcnn.data.resizing import LARGEST_OBJECT, training_resizings
from fastrcnn.ops.boxes import sizes
from fastrcnn.proposals.dense import Shapes, fit_shapes
from fastrcnn.structures import LabelledSet

SMALL = 10  # "the small objects" are those at this percentile of the class whose objects are smallest
# Small objects get `AMPLE_PIXELS` across where a short side of `CHEAP_SIDE` gives that, and always `LEAST_PIXELS`.
AMPLE_PIXELS, LEAST_PIXELS = 34, 18
SHORTEST_SIDE, CHEAP_SIDE = 416, 576
LONGEST_WHOLE_SIDE = 896  # without crops, a step's time and memory grow with the image
LARGE_SIDE = 672
LARGEST_ZOOM = 2  # more adds no detail
CROPS_PER_SAMPLE = 4  # an image of up to so many crops counts once in a pass
SCALE_STEP = 3  # between the scales of a set whose objects don't fit in one
OVERSIZED_SHARE = 0.02  # of a class, that calls for another scale
TILE_PIXELS = 2000  # a set that needs a short side this long has objects that only its own resolution shows
LEAST_SPREAD = 0.01  # so that rounding doesn't decide between two spreads of nothing
SEARCH_PIXELS_ACROSS_SMALL_OBJECTS = 16
SEARCH_SIDES = (400, 1000)
DENSE_STRIDE = 0.4  # of a box's own size
DENSE_COUNTS = (1000, 30_000)
ROIS_PER_OBJECT = 8
ROI_COUNTS = (128, 512)
LEARNED_ROIS_PER_OBJECT = 2  # learned proposals lie on objects, so few are wasted
LEARNED_ROI_COUNTS = (32, 56)


@dataclass(frozen=True)
class _Objects:
    """Of the training set."""

    labelled: LabelledSet

    @cached_property
    def sizes(self) -> NDArray:
        """(G, 2)"""
        return sizes(np.concatenate([image.boxes for image in self.labelled.images]))

    @cached_property
    def image_sizes(self) -> NDArray:
        """(G, 2) of the image that each is in."""
        images = self.labelled.images
        return np.repeat([(image.width, image.height) for image in images], [len(image.boxes) for image in images], 0)

    @cached_property
    def sides(self) -> NDArray:
        return np.sqrt(self.sizes.prod(axis=1))

    def by_class(self, values: NDArray) -> list[NDArray]:
        """And of all together. Every class weighs the same in the mean AP, but a handful is too few to go by."""
        labels = np.concatenate([image.labels for image in self.labelled.images])
        return [values, *(values[labels == label] for label in np.flatnonzero(np.bincount(labels) >= 20))]

    def small(self, lengths: NDArray) -> float:
        """The small objects' side, as a share of their images' `lengths`."""
        return float(min(np.percentile(own, SMALL) for own in self.by_class(self.sides / lengths)))


def resolve_auto(config: Config, train: LabelledSet) -> Config:
    """The config with every `auto` that depends on the data replaced by its value. Later ones use the earlier."""
    objects = _Objects(train)
    for key, derive in RULES.items():
        if flatten(as_plain_data(config))[key] == "auto":
            config = override(config, {key: derive(config, objects)})
    return config


def _reference_side(config: Config, objects: _Objects) -> int | None:
    """Set where objects keep their size in pixels, as in aerial photos, rather than their share of a photo."""
    short_sides = objects.image_sizes.min(axis=1)
    in_pixels = np.log(objects.sides).std() + LEAST_SPREAD
    in_shares = np.log(objects.sides / short_sides).std() + LEAST_SPREAD
    needed_side = LEAST_PIXELS / objects.small(short_sides)
    is_tiled = needed_side >= TILE_PIXELS and in_pixels <= 1.05 * in_shares
    return int(np.median(short_sides)) if is_tiled or in_pixels < 0.7 * in_shares else None


def _short_sides(config: Config, objects: _Objects) -> list[int]:
    lengths = resolved(config.images.reference_side) or objects.image_sizes.min(axis=1)
    small = objects.small(np.asarray(lengths))
    side = min(LEAST_PIXELS / small, LARGEST_ZOOM * float(np.median(lengths)), LONGEST_SIDE)
    side = max(side, min(AMPLE_PIXELS / small, CHEAP_SIDE), SHORTEST_SIDE)
    if config.images.crop is None:
        return [_rounded(min(side, LONGEST_WHOLE_SIDE))]
    sides, longest = [side], objects.by_class(objects.sizes.max(axis=1) / lengths)
    largest = max(np.quantile(own, 1 - OVERSIZED_SHARE) for own in longest)
    while min(largest, 1) * sides[0] > LARGEST_OBJECT * config.images.crop:
        sides.insert(0, sides[0] / SCALE_STEP)
    return [_rounded(side) for side in sides]


def _long_side_limit(config: Config, objects: _Objects) -> int:
    if config.images.reference_side:
        return LONGEST_SIDE
    aspects = objects.image_sizes.max(axis=1) / objects.image_sizes.min(axis=1)
    aspect = max(16 / 9, float(np.percentile(aspects, 75)))
    return min(LONGEST_SIDE, _rounded(aspect * max(resolved(config.images.short_sides))))


def _stride(config: Config, objects: _Objects) -> int:
    """Images are large where objects are tiny. Fine maps find those, so a transformer need only give their context."""
    return 32 if max(resolved(config.images.short_sides)) >= LARGE_SIDE else 16


def _steps(config: Config, objects: _Objects) -> int:
    train = config.train
    samples = float(len(objects.labelled.images))
    if config.images.crop:  # a pass over large images takes several crops of each, but only where there are objects
        samples = max(samples, min(len(objects.sides), samples * _crops_per_image(config, objects) / CROPS_PER_SAMPLE))
    steps = math.ceil(train.auto_epochs * samples / train.images_per_step)
    return int(np.clip(steps, *train.auto_steps_range))


def _working_side(config: Config, objects: _Objects) -> int:
    small = objects.small(objects.image_sizes.max(axis=1))
    return round(np.clip(SEARCH_PIXELS_ACROSS_SMALL_OBJECTS / small, *SEARCH_SIDES))


def _min_side(config: Config, objects: _Objects) -> int:
    small = objects.small(objects.image_sizes.max(axis=1))
    return round(np.clip(0.4 * small * resolved(config.proposals.working_side), 2, 16))


def _dense_shapes(config: Config, objects: _Objects) -> Shapes:
    return fit_shapes(objects.sizes / objects.image_sizes.max(axis=1, keepdims=True))


def _dense_count(config: Config, objects: _Objects) -> int:
    aspect = np.median(objects.image_sizes.min(axis=1) / objects.image_sizes.max(axis=1))
    count = sum(aspect / (width * height * DENSE_STRIDE**2) for width, height in _dense_shapes(config, objects))
    return round(np.clip(count, *DENSE_COUNTS))


def _rois_per_image(config: Config, objects: _Objects) -> int:
    images = objects.labelled.images
    per_image = len(objects.sides) / len(images)
    if config.images.crop:
        per_image /= _crops_per_image(config, objects)
    if config.proposals.learned:
        return round(np.clip(LEARNED_ROIS_PER_OBJECT * per_image, *LEARNED_ROI_COUNTS))
    return round(np.clip(ROIS_PER_OBJECT * per_image, *ROI_COUNTS))


def _crops_per_image(config: Config, objects: _Objects) -> float:
    assert config.images.crop
    largest = training_resizings(config.images)[-1]
    pixels = [math.prod(largest.size(image.width, image.height)) for image in objects.labelled.images]
    return max(1, float(np.mean(pixels)) / config.images.crop**2)


def _rounded(side: float) -> int:
    return 32 * max(1, round(side / 32))


RULES: dict[str, Callable[[Config, _Objects], Any]] = {
    "images.flip": lambda _, objects: flips_are_safe(objects.labelled),
    "images.reference_side": _reference_side,
    "images.short_sides": _short_sides,
    "images.long_side_limit": _long_side_limit,
    "model.stride": _stride,
    "proposals.working_side": _working_side,
    "proposals.min_side": _min_side,
    "proposals.dense_shapes": _dense_shapes,
    "proposals.dense_count": _dense_count,
    "sampling.rois_per_image": _rois_per_image,
    "train.steps": _steps,
}
