"""The kernels against slow, literal versions of the same algorithms."""

import numpy as np
import pytest

from fastrcnn.proposals.selective_search.features import BINS, TEXTURE_START, histogram_bins
from fastrcnn.proposals.selective_search.grouping import Similarity, group
from fastrcnn.proposals.selective_search.regions import describe, find_borders
from fastrcnn.proposals.selective_search.segmentation import STEPS, edge_weights, lightest_first, segment

HEIGHT, WIDTH = 14, 17
EDGES = [
    ((y, x), other)
    for y, x in np.ndindex(HEIGHT, WIDTH)
    for other in [(y, x + 1), (y + 1, x)]
    if other[0] < HEIGHT and other[1] < WIDTH
]


@pytest.fixture(params=range(3))
def planes(request):
    return np.random.default_rng(request.param).uniform(0, 100, (3, HEIGHT, WIDTH)).astype(np.float32)


def distance(planes, p, q):
    return int(np.linalg.norm(planes[:, *p] - planes[:, *q]) * STEPS) / STEPS


def literal_segments(planes, k, min_size):
    labels, inner = np.arange(HEIGHT * WIDTH).reshape(HEIGHT, WIDTH), np.zeros(HEIGHT * WIDTH)
    edges = sorted(EDGES, key=lambda edge: distance(planes, *edge))
    for p, q in edges:
        a, b, weight = labels[p], labels[q], distance(planes, p, q)
        if a != b and all(weight <= inner[label] + k / (labels == label).sum() for label in (a, b)):
            labels[labels == b], inner[a] = a, weight
    for p, q in edges:
        if min((labels == labels[p]).sum(), (labels == labels[q]).sum()) < min_size:
            labels[labels == labels[q]] = labels[p]
    return labels


def box_of(mask):
    ys, xs = np.nonzero(mask)
    return [xs.min(), ys.min(), xs.max() + 1, ys.max() + 1]


def literal_similarity(a, b, contrasts, bins, cues):
    shared = np.minimum(*(np.bincount(bins[:, mask].ravel(), minlength=BINS) / mask.sum() for mask in (a, b)))
    x1, y1, x2, y2 = box_of(a | b)
    size, area = (a | b).sum(), (x2 - x1) * (y2 - y1)
    colour, texture = shared[:TEXTURE_START].sum() / 3, shared[TEXTURE_START:].sum()
    terms = colour, texture, -np.log(size) / 10, -np.sqrt((area - size) / a.size), size / area, -np.mean(contrasts) / 4
    return np.dot(cues, terms)


def literal_merges(planes, labels, cues):
    labels, bins = labels.copy(), histogram_bins(planes)
    while True:
        touching = {}
        for p, q in EDGES:
            if labels[p] != labels[q]:
                touching.setdefault(frozenset([labels[p], labels[q]]), []).append(distance(planes, p, q) ** 0.5)
        if not touching:
            return
        a, b = max(touching, key=lambda t: literal_similarity(*(labels == i for i in t), touching[t], bins, cues))
        labels[labels == b] = a
        yield box_of(labels == a)


@pytest.mark.parametrize(("k", "min_size"), [(60.0, 1), (40.0, 5), (100.0, 3)])
def test_segments_are_felzenszwalbs(planes, k, min_size):
    weights = edge_weights(planes)
    labels, count = segment(weights, lightest_first(weights), k, min_size)
    expected = literal_segments(planes, k, min_size)
    assert 1 < count == len(np.unique(expected)) == len(set(zip(labels.flat, expected.flat, strict=True)))
    assert np.unique(labels).tolist() == list(range(count))


def test_the_most_similar_neighbours_merge_first_in_each_grouping(planes):
    weights = edge_weights(planes)
    labels, count = segment(weights, lightest_first(weights), 40.0, 4)
    regions, borders = describe(labels, count, histogram_bins(planes)), find_borders(labels, count, weights)
    segments = [box_of(labels == label) for label in range(count)]
    for cues in [Similarity(1.0, 0.7, 3.0, 2.0, 0.5, 1.5), Similarity(size=2.0, border=1.0)]:
        assert group(regions, borders, cues).boxes.tolist() == [*segments, *literal_merges(planes, labels, cues)]


def test_a_background_absorbs_its_many_islands_together():
    planes = np.zeros((3, 80, 80), np.float32)
    planes[:, 1::4, 1::4] = 200
    weights = edge_weights(planes)
    labels, count = segment(weights, lightest_first(weights), 10.0, 1)
    regions, borders = describe(labels, count, histogram_bins(planes)), find_borders(labels, count, weights)
    hierarchy = group(regions, borders, Similarity(colour=1.0, size=1.0))
    assert hierarchy.sizes[count:].tolist() == list(range(80 * 80 - 399, 80 * 80 + 1))
    assert np.count_nonzero(hierarchy.outlines[count:, 0]) == 1  # it compared its neighbours once, not 400 times
