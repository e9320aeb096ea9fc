"""Hierarchical grouping: merge the two most similar neighbours until one region is left."""

import heapq
from typing import NamedTuple

import numpy as np
from numba import njit

from fastrcnn.proposals.selective_search.features import BINS, TEXTURE_START
from fastrcnn.proposals.selective_search.regions import CONTRAST, END, LENGTH, Borders, Floats, Regions
from fastrcnn.proposals.selective_search.segmentation import Indices, find_root
from fastrcnn.structures import Boxes

MANY_NEIGHBOURS = 64
NEAR_TIE = 0.05

# Without reference counts (`_nrt`), passing a tuple of arrays costs nothing. Such a kernel cannot allocate.
inner_kernel = njit(nogil=True, cache=True, fastmath=True, error_model="numpy", _nrt=False)  # type: ignore[call-overload]


class Similarity(NamedTuple):
    """How much each cue counts."""

    colour: float = 0.0  # intersection of the colour histograms
    texture: float = 0.0  # the same for gradients
    size: float = 0.0  # small pairs first
    fill: float = 0.0  # pairs that leave little of the image empty inside their joint box
    solidity: float = 0.0  # pairs that cover much of their joint box
    border: float = 0.0  # pairs with little contrast along their border


class Hierarchy(NamedTuple):
    """Every region that grouping met: the segments, then the merged ones in order, ending with the whole image."""

    boxes: Boxes
    sizes: Floats
    outlines: Floats  # (R, 2): the LENGTH and CONTRAST of all of a region's borders


class _Search(NamedTuple):
    parents: Indices  # a region that is its own parent has not been merged yet
    border_to: Indices  # by neighbour, while one region's borders are being tidied
    similarities: Floats  # by border
    cues: Similarity
    image_size: float


def group(regions: Regions, borders: Borders, cues: Similarity) -> Hierarchy:
    """The segments' rows and borders stay as they were, so that they can be grouped again by other cues."""
    rows = len(regions.sizes)
    image_size = float(regions.sizes[: (rows + 1) // 2].sum())
    similarities = np.zeros(len(borders.following), np.float32)
    search = _Search(np.arange(rows, dtype=np.uint32), np.zeros(rows, np.uint32), similarities, cues, image_size)
    regions = regions._replace(boxes=regions.boxes.copy(), sizes=regions.sizes.copy())
    hierarchy = Hierarchy(regions.boxes, regions.sizes, np.zeros((rows, 2), np.float32))
    _merge_all(regions, Borders._make(array.copy() for array in borders), search, hierarchy.outlines)
    return hierarchy


@njit(nogil=True, cache=True)
def _merge_all(regions: Regions, borders: Borders, search: _Search, outlines: Floats) -> None:
    """The heap holds one entry a region, for its most similar older neighbour. A stale entry is renewed when popped."""
    rows = len(regions.sizes)
    made = (rows + 1) // 2
    heap = [(np.float32(-np.inf), np.uint32(0), np.uint32(0))]
    heap.pop()
    for segment in range(made):
        _compare_with_neighbours(regions, borders, search, outlines, np.uint32(segment))
        heapq.heappush(heap, _best_pair(borders, search, np.uint32(segment)))
    while made < rows:
        cost, region, other = heapq.heappop(heap)
        if search.parents[region] != region or region == other:
            continue
        if search.parents[other] == other:
            _merge(regions, borders, search, region, other, np.uint32(made))
            region = np.uint32(made)
            if _compare_with_neighbours(regions, borders, search, outlines, region) > MANY_NEIGHBOURS:
                region = _absorb_neighbours(regions, borders, search, outlines, region, -cost - NEAR_TIE)
            made = int(region) + 1
        heapq.heappush(heap, _best_pair(borders, search, region))


@inner_kernel
def _best_pair(borders: Borders, search: _Search, region: np.uint32) -> tuple[np.float32, np.uint32, np.uint32]:
    """A heap entry. A region with no older neighbour left is paired with itself."""
    best, partner = np.float32(-1e30), region
    border = borders.first[region]
    while border != END:
        other = borders.neighbours[border]
        if other < region and search.parents[other] == other and search.similarities[border] > best:
            best, partner = search.similarities[border], other
        border = borders.following[border]
    return -best, region, partner


@inner_kernel
def _merge(regions: Regions, borders: Borders, search: _Search, a: np.uint32, b: np.uint32, merged: np.uint32) -> None:
    boxes, sizes, histograms = regions
    search.parents[a] = search.parents[b] = merged
    sizes[merged] = sizes[a] + sizes[b]
    share_a, share_b = sizes[a] / sizes[merged], sizes[b] / sizes[merged]
    for index in range(BINS):
        histograms[merged, index] = share_a * histograms[a, index] + share_b * histograms[b, index]
    for axis in range(2):
        boxes[merged, axis] = min(boxes[a, axis], boxes[b, axis])
        boxes[merged, axis + 2] = max(boxes[a, axis + 2], boxes[b, axis + 2])
    last = borders.first[merged] = borders.first[b]
    while borders.following[last] != END:
        last = borders.following[last]
    borders.following[last] = borders.first[a]


@inner_kernel
def _absorb_neighbours(
    regions: Regions, borders: Borders, search: _Search, outlines: Floats, newest: np.uint32, least_similarity: float
) -> np.uint32:
    """Merge several at once. A background that compared all its islands again after each would take quadratic time."""
    border, region = borders.first[newest], newest
    while border != END:
        if search.similarities[border] >= least_similarity:
            _merge(regions, borders, search, region, borders.neighbours[border], np.uint32(region + 1))
            region = np.uint32(region + 1)
        border = borders.following[border]
    if region != newest:
        _compare_with_neighbours(regions, borders, search, outlines, region)
    return region


@inner_kernel
def _tidy_borders(borders: Borders, search: _Search, region: np.uint32) -> None:
    """Point a region's borders at today's neighbours, one border each, and drop those now inside it."""
    border, kept = borders.first[region], np.uint32(END)
    while border != END:
        following = borders.following[border]
        other = find_root(search.parents, borders.neighbours[border])
        twin = search.border_to[other]
        if twin != END:
            borders.totals[twin, LENGTH] += borders.totals[border, LENGTH]
            borders.totals[twin, CONTRAST] += borders.totals[border, CONTRAST]
        elif other != region:
            borders.neighbours[border], borders.following[border] = other, kept
            search.border_to[other] = kept = border
        border = following
    borders.first[region] = kept


@inner_kernel
def _compare_with_neighbours(
    regions: Regions, borders: Borders, search: _Search, outlines: Floats, region: np.uint32
) -> int:
    """Fill in a region's outline and similarities, and count its neighbours."""
    _tidy_borders(borders, search, region)
    border, count = borders.first[region], 0
    while border != END:
        count += 1
        other = borders.neighbours[border]
        search.border_to[other] = END
        length, contrast = borders.totals[border, LENGTH], borders.totals[border, CONTRAST]
        outlines[region, LENGTH] += length
        outlines[region, CONTRAST] += contrast
        if other < region:
            search.similarities[border] = _similarity(regions, search, region, other, contrast / length)
        border = borders.following[border]
    return count


@inner_kernel
def _similarity(regions: Regions, search: _Search, a: np.uint32, b: np.uint32, contrast: float) -> float:
    boxes, sizes, histograms = regions
    colour = texture = np.float32(0)
    for index in range(TEXTURE_START):
        colour += min(histograms[a, index], histograms[b, index])
    for index in range(TEXTURE_START, BINS):
        texture += min(histograms[a, index], histograms[b, index])
    width = max(boxes[a, 2], boxes[b, 2]) - min(boxes[a, 0], boxes[b, 0])
    height = max(boxes[a, 3], boxes[b, 3]) - min(boxes[a, 1], boxes[b, 1])
    size, cues = sizes[a] + sizes[b], search.cues
    return (
        cues.colour * colour / 3
        + cues.texture * texture
        - cues.size * np.log(size) / 10
        - cues.fill * np.sqrt(max(width * height - size, 0) / search.image_size)
        + cues.solidity * size / (width * height)
        - cues.border * contrast / 4
    )
