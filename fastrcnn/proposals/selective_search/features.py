"""What selective search sees at each pixel: colour channels, and the histogram bins that the pixel falls in."""

from collections.abc import Callable

import numpy as np
from numba import njit
from numpy.typing import NDArray
from PIL import Image

Planes = NDArray[np.float32]  # (3, H, W), each within 0..255
ColourSpace = Callable[[Planes], Planes]

RGB_TO_XYZ = np.array([[0.434, 0.376, 0.190], [0.213, 0.715, 0.072], [0.018, 0.109, 0.873]], np.float32) / 255**2

COLOUR_BINS = 24  # a channel
ORIENTATIONS, STRENGTHS = 8, 3
TEXTURE_START = 3 * COLOUR_BINS
BINS = TEXTURE_START + ORIENTATIONS * STRENGTHS


def rgb_planes(image: Image.Image) -> Planes:
    return np.array([np.asarray(band) for band in image.split()], np.float32)


def lab(rgb: Planes) -> Planes:
    """CIE Lab with a gamma of 2. Its chroma is doubled, because shadows change lightness and objects change colour."""
    xyz = np.einsum("ij,jhw->ihw", RGB_TO_XYZ, np.square(rgb))
    xyz += 0.004  # keeps the cube root from magnifying noise in the dark
    np.log(xyz, out=xyz)
    xyz *= 1 / 3
    x, y, z = np.exp(xyz, out=xyz)  # several times faster than np.cbrt
    return _planes(300 * y - 47, 1000 * (x - y) + 128, 400 * (y - z) + 128)


def hsv(rgb: Planes) -> Planes:
    """Value, then hue and saturation as a point on the colour wheel, where red has no seam and grey no hue."""
    red, green, blue = rgb
    value = rgb.max(axis=0)
    gain = 200 / (value + 20)
    return _planes(value, (red - 0.5 * (green + blue)) * gain + 128, 0.87 * (green - blue) * gain + 128)


def rgi(rgb: Planes) -> Planes:
    """Intensity, and the shares of red and green, which shading leaves alone."""
    total = rgb.sum(axis=0)
    gain = 765 / (total + 30)
    return _planes(total * (1 / 6), (rgb[0] + 10) * gain - 127, (rgb[1] + 10) * gain - 127)


def _planes(*channels: NDArray[np.floating]) -> Planes:
    planes = np.array(channels, np.float32)
    return planes.clip(0, 255, out=planes)


@njit(nogil=True, cache=True)
def histogram_bins(planes: Planes) -> NDArray[np.uint8]:
    """(4, H, W): a bin for each channel's value, and one for the first channel's gradient direction and strength."""
    _, height, width = planes.shape
    bins = np.empty((4, height, width), np.uint8)
    for y in range(height):
        for c in range(3):
            for x in range(width):
                bins[c, y, x] = c * COLOUR_BINS + np.int32(planes[c, y, x] * np.float32(COLOUR_BINS / 256))
        above, here, below = planes[0, max(y - 1, 0)], planes[0, y], planes[0, min(y + 1, height - 1)]
        bins[3, y, 0] = bins[3, y, width - 1] = TEXTURE_START
        for x in range(width - 2):
            dx, dy = here[x + 2] - here[x], below[x + 1] - above[x + 1]
            orientation = 4 * (dx > 0) + 2 * (dy > 0) + (abs(dx) > abs(dy))
            energy = dx * dx + dy * dy
            bins[3, y, x + 1] = TEXTURE_START + STRENGTHS * orientation + (energy > 5**2) + (energy > 20**2)
    return bins
