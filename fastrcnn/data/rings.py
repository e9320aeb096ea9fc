"""A thumbnail read on rings around its centre, so that turning or mirroring it only reorders the readings."""

from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np
from numpy.typing import NDArray

from fastrcnn.data.alignment import Band, band_pass, sample

HARMONICS = 7
AT_ONCE = 256  # thumbnails


@dataclass(frozen=True)
class Rings:
    """A pose is a crop (a zoom and a shift along each axis), a mirroring and a turn by a whole number of steps."""

    band: Band
    radii: tuple[float, ...]
    steps: int  # around a ring
    zooms: tuple[float, ...] = (1,)
    shifts: tuple[float, ...] = (0,)

    def read(self, greys: NDArray[np.uint8]) -> NDArray[np.float32]:
        """(thumbnails, points), scaled so that the product of two rows is their correlation."""
        batches = np.array_split(greys, len(greys) // AT_ONCE + 1)
        readings = [_standardised(sample(band_pass(batch, self.band), self._points[None])) for batch in batches]
        return np.concatenate(readings)

    def read_crops(self, grey: NDArray[np.uint8], weights: NDArray | float = 1) -> NDArray[np.float32]:
        """(crops, points), the uncropped reading first."""
        points = (self._crops @ self._points).transpose(1, 0, 2).reshape(3, -1)
        readings = sample(band_pass(grey[None], self.band) * weights, points[None])
        return _standardised(readings.reshape(len(self._crops), -1))

    def in_every_pose(self, crops: NDArray[np.float32]) -> NDArray[np.float32]:
        """(poses, points), in the order of `warps`."""
        return crops.take(self._reorderings, axis=1).reshape(-1, crops.shape[1])

    def signatures(self, readings: NDArray[np.float32]) -> NDArray[np.float32]:
        """What no turn or mirroring changes: for each harmonic, how the rings vary together."""
        spectra = np.fft.rfft(readings.reshape(len(readings), len(self.radii), self.steps))[..., :HARMONICS]
        inner, outer = np.triu_indices(len(self.radii))
        products = (spectra[:, inner] * spectra[:, outer].conj()).real.reshape(len(readings), -1)
        return _standardised(np.sign(products) * np.sqrt(np.abs(products)))

    @cached_property
    def warps(self) -> NDArray[np.float32]:
        """(poses, 3, 3) from a thumbnail to one that reads as it does in that pose."""
        orientations = [
            [[cos, -mirror * sin, 0], [sin, mirror * cos, 0], [0, 0, 1]]
            for mirror in (1, -1)
            for cos, sin in zip(np.cos(self._angles), np.sin(self._angles), strict=True)
        ]
        return np.linalg.inv(self._crops[:, None] @ np.array(orientations, np.float32)).reshape(-1, 3, 3)

    @cached_property
    def _reorderings(self) -> NDArray[np.intp]:
        """For each mirroring and turn, the point on which each point lands."""
        steps = np.arange(self.steps)
        landed = np.array([(turn + mirror * steps) % self.steps for mirror in (1, -1) for turn in steps])
        return np.hstack([ring * self.steps + landed for ring in range(len(self.radii))])

    @cached_property
    def _angles(self) -> NDArray[np.floating]:
        return np.linspace(0, 2 * np.pi, self.steps, endpoint=False)

    @cached_property
    def _points(self) -> NDArray[np.float32]:
        x, y = np.outer(self.radii, np.cos(self._angles)).ravel(), np.outer(self.radii, np.sin(self._angles)).ravel()
        return np.array([x, y, np.ones_like(x)], np.float32)

    @cached_property
    def _crops(self) -> NDArray[np.float32]:
        crops = product(self.zooms, self.shifts, self.shifts)
        return np.array([[[zoom, 0, x], [0, zoom, y], [0, 0, 1]] for zoom, x, y in crops], np.float32)


def _standardised(rows: NDArray) -> NDArray[np.float32]:
    centred = rows - rows.mean(axis=1, keepdims=True)
    return (centred / (np.linalg.norm(centred, axis=1, keepdims=True) + 1e-3)).astype(np.float32)
