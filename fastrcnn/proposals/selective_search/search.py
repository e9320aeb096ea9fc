"""Selective search (Uijlings et al., 2013): segment in several ways, group each into a hierarchy, rank the boxes."""

import math
from collections.abc import Iterator
from itertools import groupby
from typing import Literal, NamedTuple

import numpy as np
from PIL import Image

from fastrcnn.proposals.selective_search.features import ColourSpace, histogram_bins, hsv, lab, rgb_planes, rgi
from fastrcnn.proposals.selective_search.grouping import Hierarchy, Similarity, group
from fastrcnn.proposals.selective_search.ranking import best_first, duplicate_overlap, nms, objectness
from fastrcnn.proposals.selective_search.regions import describe, find_borders
from fastrcnn.proposals.selective_search.segmentation import edge_weights, lightest_first, segment
from fastrcnn.structures import Boxes

VERSION = 4  # part of the cache key: raise it whenever the same pixels would give other boxes
WORKING_SIDE = 400
MIN_SIDE = 8.0
THINNEST = 32  # shrinking stops here along each axis, so that a long strip keeps some detail across it
PADDING = np.array([-0.75, -0.75, 0.75, 0.75], np.float32)  # in the segmented copy's pixels


class Strategy(NamedTuple):
    """One segmentation, and the ways to group it."""

    scale: float  # of the working side
    colour_space: ColourSpace
    k: float
    min_size: int  # of a segment, in pixels at this scale
    similarities: tuple[Similarity, ...]


ALL = Similarity(colour=1.0, texture=1.0, size=4.0, solidity=1.0, border=1.0)
COLOUR = Similarity(colour=2.0, size=3.0, solidity=0.5)
TEXTURE = Similarity(texture=2.0, size=3.0, solidity=1.0, border=0.3)
BORDER = Similarity(size=3.0, solidity=0.5, border=2.0)
FILL = Similarity(colour=0.5, size=2.0, fill=6.0, solidity=1.0)

STRATEGIES = {
    "fast": [
        Strategy(1.0, hsv, 120, 15, (ALL, FILL, COLOUR)),
        Strategy(0.64, lab, 70, 10, (FILL, BORDER, TEXTURE, COLOUR)),
        Strategy(0.44, rgi, 60, 5, (ALL, FILL, COLOUR)),
        Strategy(0.44, lab, 60, 5, (ALL, FILL)),
        Strategy(0.36, hsv, 60, 5, (FILL, TEXTURE, BORDER)),
    ],
    "quality": [
        Strategy(scale, colour_space, k, min_size, (ALL, COLOUR, TEXTURE, BORDER, FILL))
        for scale, k, min_size in [(1.0, 100, 12), (0.8, 200, 10), (0.64, 70, 10), (0.44, 60, 5)]
        for colour_space in (lab, hsv, rgi)
    ],
}


def selective_search(
    image: Image.Image,
    mode: Literal["fast", "quality"] = "fast",
    limit: int = 2000,
    working_side: int = WORKING_SIDE,
    min_side: float = MIN_SIDE,
) -> Boxes:
    """Between 1 and `limit` nms boxes in an RGB image's pixels, best first.

    The search runs on a copy whose longest side is at most `working_side`, and `min_side` is in that copy's pixels.
    """
    working = _shrunk(image, working_side)
    hierarchies = list(_hierarchies(working, working_side, STRATEGIES[mode]))
    shares = np.concatenate([_padded_shares(hierarchy) for hierarchy in hierarchies])
    scores = np.concatenate([objectness(hierarchy) for hierarchy in hierarchies])
    least_width, least_height = np.minimum(min_side / np.array(working.size), 1)  # the whole image always passes
    large = np.flatnonzero((shares[:, 2] - shares[:, 0] >= least_width) & (shares[:, 3] - shares[:, 1] >= least_height))
    shares = shares.take(large, axis=0)
    boxes = shares.take(best_first(scores[large], shares, working.size), axis=0) * np.array(image.size * 2, np.float32)
    return boxes[nms(boxes, limit, duplicate_overlap(limit, working.size))]


def _shrunk(image: Image.Image, longest_side: float) -> Image.Image:
    scale, thinnest = longest_side / max(image.size), min(THINNEST, math.ceil(longest_side))
    width, height = (min(side, max(thinnest, round(side * scale))) for side in image.size)
    return image.resize((width, height), Image.Resampling.BILINEAR, reducing_gap=2.0)


def _hierarchies(working: Image.Image, working_side: int, strategies: list[Strategy]) -> Iterator[Hierarchy]:
    for scale, same_scale in groupby(strategies, lambda strategy: strategy.scale):
        rgb = rgb_planes(_shrunk(working, scale * working_side))
        for strategy in same_scale:
            planes = strategy.colour_space(rgb)
            weights = edge_weights(planes)
            labels, count = segment(weights, lightest_first(weights), float(strategy.k), strategy.min_size)
            regions, borders = describe(labels, count, histogram_bins(planes)), find_borders(labels, count, weights)
            yield from (group(regions, borders, cues) for cues in strategy.similarities)


def _padded_shares(hierarchy: Hierarchy) -> Boxes:
    """Boxes as shares of the image's sides. They grow, because an object's blurred rim joins other segments."""
    whole_image = hierarchy.boxes[-1]
    return ((hierarchy.boxes + PADDING) / whole_image[[2, 3, 2, 3]]).clip(0, 1)
