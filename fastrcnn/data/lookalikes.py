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
AT_ONCE = 128


class Lookalikes(NamedTuple):
    thumbnail: int
    others: NDArray[np.intp]  # (M,)
    warps: NDArray[np.float32]  # (M, 3, 3) roughly, from this thumbnail to each of the others


def find_lookalikes(
    greys: NDArray[np.uint8], objects: NDArray[np.bool_], among: NDArray[np.uint8]
) -> Iterator[Lookalikes]:
    """For each of `greys`, whose `objects` are masks. Where `among` is `greys`, none is its own lookalike."""
    coarse, fine = COARSE.read(among), cache(lambda: FINE.read(among))
    signatures = COARSE.signatures(coarse)
    own_signatures = signatures if among is greys else COARSE.signatures(COARSE.read(greys))
    for index, shortlist in _shortlists(own_signatures, signatures):
        if among is greys:
            shortlist = shortlist[shortlist != index]
        correlations = coarse[shortlist[:COARSE_SHORTLIST]] @ COARSE.read_in_every_pose(greys[index]).T
        best = correlations.max(axis=1)
        rows = _ranked(best, COARSE_RANKS)
        rows = rows[best[rows] >= LEAST_CORRELATION]
        warps = COARSE.warps[correlations[rows].argmax(axis=1)]
        if np.count_nonzero(best >= SAME_VIEW) > len(FINE_RANKS):
            # Among many shots of one view, only the objects tell which are copies of this one.
            weights = np.where(objects[index], 1, 0.2).astype(np.float32)
            correlations = fine()[shortlist] @ FINE.read_in_every_pose(greys[index], weights).T
            fine_rows = _ranked(correlations.max(axis=1), FINE_RANKS)
            rows = np.concatenate([rows, fine_rows])
            warps = np.concatenate([warps, FINE.warps[correlations[fine_rows].argmax(axis=1)]])
        yield Lookalikes(index, shortlist[rows], warps)


def _ranked(correlations: NDArray[np.float32], ranks: tuple[int, ...]) -> NDArray[np.intp]:
    return np.argsort(-correlations, kind="stable")[[rank for rank in ranks if rank < len(correlations)]]


def _shortlists(own: NDArray[np.float32], others: NDArray[np.float32]) -> Iterator[tuple[int, NDArray[np.intp]]]:
    """The nearest signatures, nearest first, among those close by on the axis along which they vary most."""
    centred = others - others.mean(axis=0)
    axis = np.linalg.eigh(centred.T @ centred)[1][:, -1]
    own_order, order = np.argsort(own @ axis), np.argsort(others @ axis)
    places = np.searchsorted(others[order] @ axis, own[own_order] @ axis)
    # Signatures that share a window are compared in one product.
    starts = np.clip(places - WINDOW // 2, 0, max(0, len(others) - WINDOW)) // AT_ONCE * AT_ONCE
    for start in np.unique(starts):
        window, sharing = order[start : start + WINDOW + AT_ONCE], own_order[starts == start]
        count = min(FINE_SHORTLIST, len(window))
        for batch in np.array_split(sharing, len(sharing) // AT_ONCE + 1):
            distances = -own[batch] @ others[window].T
            for index, row, nearest in zip(batch, distances, np.argpartition(distances, count - 1), strict=True):
                nearest = nearest[:count]
                yield int(index), window[nearest[np.argsort(row[nearest])]]
