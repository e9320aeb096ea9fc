"""Finds the few thumbnails that may be copies of a given one, at a cost that does not grow with their number."""

from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastrcnn.data.alignment import DETAIL, LAYOUT
from fastrcnn.data.rings import Rings

COARSE = Rings(LAYOUT, (0.22, 0.41, 0.6, 0.79), steps=24, zooms=(1, 0.85, 1.18), shifts=(0, -0.13, 0.13, -0.26, 0.26))
FINE = Rings(DETAIL, tuple(np.linspace(0.15, 0.87, 10)), steps=96)

WINDOW = 8192  # thumbnails whose signatures are compared with each one's
FINE_SHORTLIST = 512  # of those, the ones tried in every pose of each kind
COARSE_SHORTLIST = 128
COARSE_RANKS = (0, 1, 2, 3, 4, 5, 9, 19, 49)  # of those, the ones returned; far ones join the still stretches of a clip
FINE_RANKS = (0, 1, 2, 3)
LEAST_CORRELATION = 0.55
SAME_VIEW = 0.8  # a correlation


class Lookalikes(NamedTuple):
    thumbnail: int
    others: NDArray[np.intp]  # (M,)
    warps: NDArray[np.float32]  # (M, 3, 3) roughly, from this thumbnail to each of the others


def find_lookalikes(
    greys: NDArray[np.uint8], objects: NDArray[np.bool_], among: NDArray[np.uint8]
) -> Iterator[Lookalikes]:
    """For each of `greys`, whose `objects` are masks. Where `among` is `greys`, none is its own lookalike."""
    coarse, fine = COARSE.read(among), cache(lambda: FINE.read(among))
    search = _SignatureSearch(COARSE.signatures(coarse))
    for index, grey in enumerate(greys):
        crops = COARSE.read_crops(grey)
        shortlist = search.nearest(COARSE.signatures(crops))
        if among is greys:
            shortlist = shortlist[shortlist != index]
        correlations = coarse[shortlist[:COARSE_SHORTLIST]] @ COARSE.in_every_pose(crops).T
        best = correlations.max(axis=1)
        rows = _ranked(best, COARSE_RANKS)
        rows = rows[best[rows] >= LEAST_CORRELATION]
        warps = COARSE.warps[correlations[rows].argmax(axis=1)]
        if np.count_nonzero(best >= SAME_VIEW) > len(FINE_RANKS):
            # Among many shots of one view, only the objects tell which are copies of this one.
            weights = np.where(objects[index], 1, 0.2).astype(np.float32)
            correlations = fine()[shortlist] @ FINE.in_every_pose(FINE.read_crops(grey, weights)).T
            fine_rows = _ranked(correlations.max(axis=1), FINE_RANKS)
            rows = np.concatenate([rows, fine_rows])
            warps = np.concatenate([warps, FINE.warps[correlations[fine_rows].argmax(axis=1)]])
        yield Lookalikes(index, shortlist[rows], warps)


def _ranked(correlations: NDArray[np.float32], ranks: tuple[int, ...]) -> NDArray[np.intp]:
    return np.argsort(-correlations, kind="stable")[[rank for rank in ranks if rank < len(correlations)]]


class _SignatureSearch:
    """Signatures in order along the axis on which they vary most, so that a search need only look at a window."""

    def __init__(self, signatures: NDArray[np.float32]) -> None:
        centred = signatures - signatures.mean(axis=0)
        self.axis = np.linalg.eigh(centred.T @ centred)[1][:, -1]
        self.order = np.argsort(signatures @ self.axis, kind="stable")
        self.signatures = signatures[self.order]
        self.places = self.signatures @ self.axis

    def nearest(self, crops: NDArray[np.float32]) -> NDArray[np.intp]:
        """The indices of the signatures nearest to that of any of an image's crops, nearest first."""
        middle = int(np.searchsorted(self.places, crops[0] @ self.axis))
        start = max(0, min(middle - WINDOW // 2, len(self.order) - WINDOW))
        distances = -(crops @ self.signatures[start : start + WINDOW].T).max(axis=0)
        nearest = np.argpartition(distances, min(FINE_SHORTLIST, len(distances)) - 1)[:FINE_SHORTLIST]
        return self.order[start + nearest[np.argsort(distances[nearest])]]
