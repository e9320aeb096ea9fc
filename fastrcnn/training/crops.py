"""Training on crops of one size, cut from views whose frozen features are computed once.

A step then costs the same whatever the photos' size and however many objects they hold. Crops are scaled and mirrored
after the cached layers, so that augmentation doesn't run those again.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch
from numpy.typing import NDArray

from fastrcnn.data.resizing import LARGEST_OBJECT, SMALLEST_OBJECT, Resizing
from fastrcnn.data.transforms import Transform
from fastrcnn.ops.boxes import area, centres, clip, intersection, sizes
from fastrcnn.ops.matching import Truth
from fastrcnn.structures import Annotations
from fastrcnn.training.order import image_at
from fastrcnn.training.views import Sample, Samples, View

LARGEST_WHOLE_VIEW = 4e6  # pixels; a larger image is cut into tiles, and most of its empty ones are left out
TILE_CROPS = 4 / 3  # a tile's side
EMPTY_TILES = 0.25  # for each tile with objects, and at least two an image
ON_AN_OBJECT = 0.7  # the share of crops that are placed on one
BLANK = 0.02  # the share that is one pixel enlarged; a network that never saw a flat colour finds objects in it
VISIBLE_SHARE = 0.25  # an object that a crop shows less of is ignored


@dataclass(frozen=True)
class Crops(Samples):
    views: Sequence[View]
    side: int
    cell: int  # the stride of the frozen maps, which crops are aligned with
    seed: int
    flip: bool = False
    scale_jitter: float = 0.0

    def at(self, position: int, batch_size: int, rng: np.random.Generator) -> Sample:
        index, mirrored = image_at(position, len(self.views), self.seed, batch_size)
        view = self.views[index]
        if self.cell == 1 and rng.random() < BLANK:  # only where crops are cut from nothing but pixels
            x, y = rng.integers(view.transform.size).tolist()
            return Sample(view, Transform((x, y, x + 1, y + 1), (self.side, self.side)))
        zoom = (1 + self.scale_jitter) ** rng.uniform(-1, 1)
        stretch = (1 + self.scale_jitter) ** (rng.uniform(-1, 1) / 3)
        zooms = np.array([zoom * stretch, zoom / stretch])
        sides = self.cell * (self.side / zooms / self.cell).round().astype(int)
        size, objects = np.array(view.transform.size), _object_centres(view.image, view.transform)
        if len(objects) and rng.random() < ON_AN_OBJECT:
            corner = objects[rng.integers(len(objects))] - sides * rng.uniform(0.15, 0.85, 2)
        else:
            corner = rng.uniform(0, size) - sides / 2
        slack = size - sides  # negative where the view is the smaller, and the crop is padded
        corner = corner.clip(np.minimum(slack, 0), np.maximum(slack, 0))
        x, y = (self.cell * round(value / self.cell) for value in corner)
        return Sample(
            view,
            Transform((x, y, x + int(sides[0]), y + int(sides[1])), (self.side, self.side), mirrored and self.flip),
        )

    def pixels_per_sample(self) -> float:
        return self.side**2

    def pixels_to_encode(self, positions: int) -> float:
        return sum(math.prod(view.transform.size) for view in self.views) * min(1, positions / len(self.views))


def plan_views(images: Sequence[Annotations], resizings: Sequence[Resizing], crop_side: int, seed: int) -> list[View]:
    """Every image at every scale, which come smallest first."""
    rng, views = np.random.default_rng([seed, 3]), []
    for image in images:
        for resizing in resizings:
            smallest = 0 if resizing is resizings[-1] else SMALLEST_OBJECT
            largest = np.inf if resizing is resizings[0] else LARGEST_OBJECT * crop_side
            tiles = _tiles(image, resizing, crop_side, rng)
            views += [View(image, tile, tiles, (smallest, largest)) for tile in tiles]
    return views


def cropped_truth(truth: Truth, view: View, crop: Transform) -> Truth:
    """From the view's pixels to the crop's."""
    assert truth.ignored_regions is not None
    smallest, largest = view.object_sides
    longest = sizes(truth.boxes).amax(dim=1)
    shown = torch.tensor(crop.crop).float().clamp(min=0).minimum(view.transform.limits())
    visible = intersection(truth.boxes, shown) / area(truth.boxes)
    at_this_scale = (smallest <= longest) & (longest <= largest)
    kept = at_this_scale & (visible >= VISIBLE_SHARE)
    ignored = torch.cat([truth.ignored_regions, truth.boxes[at_this_scale & ~kept & (visible > 0)]])

    def moved(boxes: torch.Tensor) -> torch.Tensor:
        return clip(crop.apply_to_boxes(clip(boxes, view.transform.limits())), crop.limits())

    return Truth(moved(truth.boxes[kept]), truth.labels[kept], moved(ignored))


def _tiles(image: Annotations, resizing: Resizing, crop_side: int, rng: np.random.Generator) -> tuple[Transform, ...]:
    full_size, size = (image.width, image.height), resizing.size(image.width, image.height)
    if math.prod(size) <= LARGEST_WHOLE_VIEW:
        return (Transform.whole(full_size, size),)
    xs, ys = (_edges(side, TILE_CROPS * crop_side, resizing.multiple) for side in size)
    zoom = np.array(size * 2) / (full_size * 2)
    objects = centres(image.boxes * zoom)
    counts = np.histogram2d(objects[:, 0], objects[:, 1], [xs, ys])[0]
    full: list[Transform] = []
    empty: list[Transform] = []
    for column, (x1, x2) in enumerate(pairwise(xs)):
        for row, (y1, y2) in enumerate(pairwise(ys)):
            crop = (np.array([x1, y1, x2, y2]) / zoom).round().astype(int).tolist()
            (full if counts[column, row] else empty).append(Transform(tuple(crop), (x2 - x1, y2 - y1)))
    chosen = rng.permutation(len(empty))[: max(2, round(EMPTY_TILES * len(full)))]
    return (*full, *(empty[index] for index in chosen))


def _edges(side: int, tile_side: float, multiple: int) -> list[int]:
    count = max(1, min(round(side / tile_side), side // multiple))
    return [multiple * round(index * side / count / multiple) for index in range(count + 1)]


def _object_centres(image: Annotations, transform: Transform) -> NDArray[np.float32]:
    points = centres(transform.apply_to_boxes(torch.tensor(image.boxes[~image.crowd])).numpy())
    return points[((points >= 0) & (points < transform.size)).all(axis=1)]
