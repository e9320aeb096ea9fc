"""Selective search (Uijlings et al., 2013): segment in several ways, group each into a hierarchy, rank the boxes."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np
from PIL import Image

from fastrcnn.proposals.features import ColourSpace, histogram_bins, hsv, lab, rgi, smoothed
from fastrcnn.proposals.grouping import Hierarchy, Similarity, group
from fastrcnn.proposals.ranking import distinct, objectness
from fastrcnn.proposals.regions import describe, find_borders
from fastrcnn.proposals.segmentation import edge_weights, lightest_first, segment
from fastrcnn.structures import Boxes

VERSION = 1  # part of the cache key: raise it whenever the same pixels would give other boxes
WORKING_SIDE = 500
MIN_SIDE = 10.0


class Strategy(NamedTuple):
    """One segmentation, and the ways to group it."""

    scale: float  # of the working size
    colour_space: ColourSpace
    k: float
    min_size: int  # of a segment, in pixels at this scale
    similarities: tuple[Similarity, ...]


ALL_CUES = Similarity(colour=1.0, texture=1.0, size=1.0, fill=1.0, border=1.0)
NO_COLOUR = Similarity(colour=0.0, texture=1.0, size=1.0, fill=1.0, border=0.5)
BOTH = ALL_CUES, NO_COLOUR

STRATEGIES = {
    "fast": [Strategy(1.0, lab, 50, 40, BOTH), Strategy(0.6, hsv, 50, 20, BOTH), Strategy(0.5, rgi, 50, 20, BOTH)],
    "quality": [Strategy(s, space, 50, 30, BOTH) for s in (1.0, 0.7, 0.5) for space in (lab, hsv, rgi)],
}
MAX_OVERLAP = {"fast": 0.85, "quality": 0.9}


def selective_search(
    image: Image.Image,
    mode: Literal["fast", "quality"] = "fast",
    limit: int = 2000,
    working_side: int = WORKING_SIDE,
    min_side: float = MIN_SIDE,
) -> Boxes:
    """Between 1 and `limit` distinct boxes in an RGB image's pixels, best first.

    The search runs on a copy whose longest side is at most `working_side`, and `min_side` is in that copy's pixels.
    """
    working = _resized(image, min(1.0, working_side / max(image.size)))
    shortest = np.minimum(min_side, working.size) / working.size  # as a share, so that a thin strip keeps its boxes
    found, scores = [], []
    for strategy in STRATEGIES[mode]:
        for hierarchy in _hierarchies(working, strategy):
            shares = hierarchy.boxes / np.tile(hierarchy.boxes[-1, 2:], 2).astype(float)  # the last is the whole image
            large = (shares[:, 2:] - shares[:, :2] >= shortest - 1e-9).all(axis=1)
            found.append(shares[large])
            scores.append(objectness(hierarchy)[large])
    order = np.argsort(-np.concatenate(scores), kind="stable")
    boxes = (np.concatenate(found)[order] * np.tile(image.size, 2)).astype(np.float32)
    return boxes[distinct(boxes, limit, MAX_OVERLAP[mode])]


def _resized(image: Image.Image, scale: float) -> Image.Image:
    size = max(1, round(image.width * scale)), max(1, round(image.height * scale))
    return image.resize(size, Image.Resampling.BILINEAR, reducing_gap=2.0)


def _hierarchies(working: Image.Image, strategy: Strategy) -> Iterator[Hierarchy]:
    planes = strategy.colour_space(smoothed(np.asarray(_resized(working, strategy.scale))))
    weights = edge_weights(planes)
    labels, count = segment(weights, lightest_first(weights), float(strategy.k), strategy.min_size)
    regions, borders = describe(labels, count, histogram_bins(planes)), find_borders(labels, count, weights)
    for cues in strategy.similarities:
        yield group(regions, borders, cues)
