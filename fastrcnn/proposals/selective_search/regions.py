"""Segments as a graph: what each one looks like, and which ones touch."""

from typing import NamedTuple

import numpy as np
from numba import njit
from numpy.typing import NDArray

from fastrcnn.proposals.selective_search.features import BINS
from fastrcnn.proposals.selective_search.segmentation import STEPS, Indices, Weights
from fastrcnn.structures import Boxes

Floats = NDArray[np.float32]

END = 0  # of a list of borders, so border 0 is never used
LENGTH, CONTRAST = 0, 1


class Regions(NamedTuple):
    """Rows for S segments, then room for the S − 1 regions that merging them makes."""

    boxes: Boxes
    sizes: Floats  # in pixels
    histograms: Floats  # (2S − 1, BINS), in shares of the region's pixels


class Borders(NamedTuple):
    """A linked list of borders for each region. Two lists join without copying, so merging allocates nothing."""

    first: Indices  # by region; the rest are by border
    following: Indices
    neighbours: Indices
    totals: Floats  # (B, 2): the LENGTH in pixels, and the CONTRAST summed along it


def describe(labels: Indices, count: int, bins: NDArray[np.uint8]) -> Regions:
    rows = 2 * count - 1
    regions = Regions(np.zeros((rows, 4), np.float32), np.zeros(rows, np.float32), np.zeros((rows, BINS), np.float32))
    regions.boxes[:, :2] = np.inf
    _add_pixels(labels, bins, *regions)
    regions.histograms[:count] /= regions.sizes[:count, None]
    return regions


@njit(nogil=True, cache=True)
def _add_pixels(labels: Indices, bins: NDArray[np.uint8], boxes: Boxes, sizes: Floats, histograms: Floats) -> None:
    height, width = labels.shape
    for y in range(height):
        start = 0
        for x in range(width):
            label = labels[y, x]
            for channel in range(4):
                histograms[label, bins[channel, y, x]] += np.float32(1)
            if x + 1 == width or labels[y, x + 1] != label:
                sizes[label] += x + 1 - start
                boxes[label, 0], boxes[label, 1] = min(boxes[label, 0], start), min(boxes[label, 1], y)
                boxes[label, 2], boxes[label, 3] = max(boxes[label, 2], x + 1), y + 1
                start = x + 1


def find_borders(labels: Indices, count: int, weights: Weights) -> Borders:
    room = 6 * count + 2  # a planar graph has under 3 edges a node, and each is listed from both sides
    first, following, neighbours = (np.zeros(length, np.uint32) for length in (2 * count - 1, room, room))
    borders = Borders(first, following, neighbours, np.zeros((room, 2), np.float32))
    _add_borders(labels, weights, *borders)
    return borders


@njit(nogil=True, cache=True)
def _add_borders(
    labels: Indices, weights: Weights, first: Indices, following: Indices, neighbours: Indices, totals: Floats
) -> None:
    """Borders `2i` and `2i + 1` are one border's two sides. The later segment has the shorter list to search."""
    height = len(labels)
    used = 2
    for y in range(height):
        for down in range(2 if y + 1 < height else 1):
            here, there = labels[y], labels[y + down, 1 - down :]
            for x in range(len(there)):
                if here[x] == there[x]:
                    continue
                earlier, later = min(here[x], there[x]), max(here[x], there[x])
                border = first[later]
                while border != END and neighbours[border] != earlier:
                    border = following[border]
                if border == END:
                    border = np.uint32(used)
                    following[border], neighbours[border], neighbours[border + 1] = first[later], earlier, later
                    first[later] = border
                    used += 2
                totals[border, LENGTH] += np.float32(1)
                totals[border, CONTRAST] += np.sqrt(np.float32(weights[y, x, down]) * np.float32(1 / STEPS))
    for border in range(2, used, 2):
        earlier = neighbours[border]
        following[border + 1], first[earlier] = first[earlier], border + 1
        totals[border + 1, LENGTH], totals[border + 1, CONTRAST] = totals[border, LENGTH], totals[border, CONTRAST]
