"""How alike two thumbnails are, once one is laid over the other.

Points are `x, y, 1`, with x and y from -1 to 1 across a thumbnail, and a warp is the 3×3 affine map between two.
Shape letters: M thumbnails compared with one, P points.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

SIDE = 48
STEPS = 5  # of Lucas-Kanade, on each band
RADIUS = 0.92  # the corners are left out, since rotation cuts them off or fills them
LEAST_OVERLAP = 0.55
FAINT = 2.0  # grey levels; less contrast than this is noise, and is not amplified


class Band(NamedTuple):
    """The features between two sizes, given as Gaussian widths in pixels."""

    finest: float
    coarsest: float
    stride: int  # between the pixels that are compared


LAYOUT = Band(1.8, 7.0, stride=2)
DETAIL = Band(0.7, 2.5, stride=1)


class Fit(NamedTuple):
    warps: NDArray[np.float32]  # (M, 3, 3)
    scene: NDArray[np.float32]  # (M,) the correlation over all that the two have in view
    objects: NDArray[np.float32]  # (M,) the same, where the first has objects


def band_pass(greys: NDArray, band: Band) -> NDArray[np.float32]:
    """Contrast is evened out, so that neither the lighting nor one strong edge decides a comparison."""
    greys = greys.astype(np.float32)
    features = _blur(greys, band.finest) - _blur(greys, band.coarsest)
    return features / np.sqrt(_blur(features**2, 1.5 * band.coarsest) + FAINT**2)


def sample(maps: NDArray[np.float32], points: NDArray[np.float32]) -> NDArray[np.float32]:
    """(M, P) bilinear values of (M, SIDE, SIDE) maps, each at its own of the (M, 3, P) points."""
    pixels = np.clip((points[:, :2] + 1) * (SIDE / 2) - 0.5, 0, SIDE - 1.001)
    whole = np.floor(pixels)
    right, down = (pixels - whole).transpose(1, 0, 2)
    corner = (whole[:, 1] * SIDE + whole[:, 0]).astype(np.intp) + np.arange(len(maps))[:, None] * SIDE**2
    flat = maps.ravel()
    upper = flat[corner] * (1 - right) + flat[1:][corner] * right
    lower = flat[SIDE:][corner] * (1 - right) + flat[SIDE + 1 :][corner] * right
    return upper * (1 - down) + lower * down


def align(grey: NDArray, objects: NDArray[np.bool_], others: NDArray, warps: NDArray[np.float32], band: Band) -> Fit:
    """Refine the `warps` from `grey` to each of `others` by inverse compositional Lucas-Kanade, and compare them."""
    own, maps = band_pass(grey, band), band_pass(others, band)
    pixels, points = _disc(band.stride)
    template = own.ravel()[pixels]
    down, right = np.gradient(own, 2 / SIDE)
    slopes = np.stack([right, down]).reshape(2, -1)[:, pixels]
    jacobian = (slopes[:, None] * points).reshape(6, -1)
    solver = np.linalg.inv(jacobian @ jacobian.T + np.eye(6, dtype=np.float32)) @ jacobian
    for _ in range(STEPS):
        values, in_view = _overlay(maps, warps @ points)
        change = 1.5 * ((values - template) * in_view) @ solver.T  # plain steps fall short where the two differ
        undo = np.tile(np.eye(3, dtype=np.float32), (len(maps), 1, 1))
        undo[:, :2] -= change.reshape(-1, 2, 3).clip(-0.1, 0.1)
        warps = warps @ undo
    values, in_view = _overlay(maps, warps @ points)
    scene = _correlation(template, values, in_view) * (in_view.mean(axis=1) >= LEAST_OVERLAP)
    on_objects = in_view & objects.ravel()[pixels]
    return Fit(warps, scene, np.where(on_objects.any(axis=1), _correlation(template, values, on_objects), scene))


def _overlay(maps: NDArray[np.float32], points: NDArray[np.float32]) -> tuple[NDArray[np.float32], NDArray[np.bool_]]:
    return sample(maps, points), points[:, 0] ** 2 + points[:, 1] ** 2 <= 1


def _correlation(template: NDArray, values: NDArray, counted: NDArray[np.bool_]) -> NDArray[np.float32]:
    values = values * counted
    return values @ template / np.sqrt((values**2).sum(axis=1) * (counted @ template**2) + 1e-6)


def _blur(maps: NDArray[np.float32], width: float) -> NDArray[np.float32]:
    return _gaussian(width) @ maps @ _gaussian(width).T


@cache
def _gaussian(width: float) -> NDArray[np.float32]:
    distances = np.arange(SIDE)[:, None] - np.arange(SIDE)
    weights = np.exp(-0.5 * (distances / width) ** 2).round(6)  # the far tails would be slow subnormal numbers
    return (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)


@cache
def _disc(stride: int) -> tuple[NDArray[np.intp], NDArray[np.float32]]:
    """The pixels that are compared: their (P,) flat indices and (3, P) points."""
    rows, columns = np.mgrid[:SIDE:stride, :SIDE:stride].reshape(2, -1)
    x, y = (columns + 0.5) * 2 / SIDE - 1, (rows + 0.5) * 2 / SIDE - 1
    inside = np.hypot(x, y) <= RADIUS
    return (rows * SIDE + columns)[inside], np.array([x, y, np.ones_like(x)], np.float32)[:, inside]
