"""Felzenszwalb and Huttenlocher's graph segmentation, on the 4-connected pixel grid.

Edge `2p` joins pixel `p` to its right neighbour and edge `2p + 1` to the one below. Indices are unsigned, which spares
numba its check for negative ones.
"""

import numpy as np
from numba import njit
from numpy.typing import NDArray

from fastrcnn.proposals.selective_search.features import Planes

Indices = NDArray[np.uint32]
Weights = NDArray[np.uint16]  # (H, W, 2)

STEPS = 4  # weights are whole quarters of a grey level, so that a counting sort orders them
NO_EDGE = 442 * STEPS  # above any distance between two colours


@njit(nogil=True, cache=True)
def edge_weights(planes: Planes) -> Weights:
    """The colour distance across each edge."""
    _, height, width = planes.shape
    weights = np.empty((height, width, 2), np.uint16)
    a, b, c = planes[0], planes[1], planes[2]
    for y in range(height):
        for down in range(2):
            row, right = min(y + down, height - 1), 1 - down
            next_a, next_b, next_c = a[row, right:], b[row, right:], c[row, right:]
            for x in range(width - right):
                da, db, dc = a[y, x] - next_a[x], b[y, x] - next_b[x], c[y, x] - next_c[x]
                weights[y, x, down] = np.int32(np.sqrt(da * da + db * db + dc * dc) * np.float32(STEPS))
        weights[y, width - 1, 0] = NO_EDGE
    for x in range(width):
        weights[height - 1, x, 1] = NO_EDGE
    return weights


@njit(nogil=True, cache=True)
def lightest_first(weights: Weights) -> Indices:
    flat = weights.reshape(weights.size)
    starts = np.zeros(NO_EDGE + 2, np.uint32)
    for edge in range(len(flat)):
        starts[flat[edge] + 1] += 1
    for weight in range(NO_EDGE):
        starts[weight + 1] += starts[weight]
    edge_count = starts[NO_EDGE]
    order = np.empty(len(flat), np.uint32)
    for edge in range(len(flat)):
        place = starts[flat[edge]]
        starts[flat[edge]] = place + 1
        order[place] = edge
    return order[:edge_count]


@njit(nogil=True, cache=True)
def find_root(parents: Indices, node: np.uint32) -> np.uint32:
    parent = parents[node]
    while parents[parent] != parent:
        parent = parents[parent]
    parents[node] = parent
    return parent


@njit(nogil=True, cache=True)
def segment(weights: Weights, order: Indices, k: float, min_size: int) -> tuple[Indices, int]:
    """(H, W) segment numbers, and how many there are. A larger `k` gives larger segments."""
    height, width, _ = weights.shape
    flat, slack = weights.reshape(weights.size), np.float32(k * STEPS)
    parents, sizes = np.empty(height * width, np.uint32), np.empty(height * width, np.uint32)
    tolerances = np.empty(height * width, np.float32)
    for pixel in range(height * width):
        parents[pixel], sizes[pixel], tolerances[pixel] = pixel, 1, slack
    edges, refused = order, np.empty(len(order), np.uint32)
    for absorbing_small in range(2):  # the second pass needs only the edges that the first refused
        refused_count = 0
        for edge in edges:
            start = np.uint32(edge >> 1)
            a, b = find_root(parents, start), find_root(parents, np.uint32(start + 1 + (edge & 1) * (width - 1)))
            if a == b:
                continue
            small = min(sizes[a], sizes[b]) < min_size
            if small if absorbing_small else flat[edge] <= min(tolerances[a], tolerances[b]):
                root, child = (a, b) if sizes[a] >= sizes[b] else (b, a)
                parents[child] = root
                sizes[root] += sizes[child]
                tolerances[root] = np.float32(flat[edge]) + slack / np.float32(sizes[root])
            else:
                refused[refused_count] = edge
                refused_count += small
        edges = refused[:refused_count]
    labels, count = _number_roots(parents)
    return labels.reshape(height, width), count


@njit(nogil=True, cache=True)
def _number_roots(parents: Indices) -> tuple[Indices, int]:
    """Number the trees in the order of their first pixels."""
    labels, numbers = np.empty(len(parents), np.uint32), np.zeros(len(parents), np.uint32)
    count = 0
    for pixel in range(len(parents)):
        root = find_root(parents, np.uint32(pixel))
        if numbers[root] == 0:
            count += 1
            numbers[root] = count
        labels[pixel] = numbers[root] - 1
    return labels, count
