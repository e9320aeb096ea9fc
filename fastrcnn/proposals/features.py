"""What selective search sees at each pixel: smoothed colour channels, and the histogram bins that the pixel falls in."""

from collections.abc import Callable

import numpy as np
from numba import njit
from numpy.typing import NDArray

from fastrcnn.structures import Pixels

Planes = NDArray[np.float32]  # (3, H, W), each within 0..255

COLOUR_BINS = 24  # a channel
ORIENTATIONS, STRENGTHS = 8, 3
TEXTURE_START = 3 * COLOUR_BINS
BINS = TEXTURE_START + ORIENTATIONS * STRENGTHS


def smoothed(pixels: Pixels) -> Planes:
    """The red, green and blue planes under a 3×3 binomial blur (a Gaussian of sigma 0.7)."""
    return _blur(np.ascontiguousarray(pixels.transpose(2, 0, 1)))


@njit(nogil=True, cache=True)
def _blur(planes: NDArray[np.uint8]) -> Planes:
    _, height, width = planes.shape
    blurred = np.empty(planes.shape, np.float32)
    row = np.empty(width + 2, np.float32)
    for c in range(3):
        for y in range(height):
            above, here, below = planes[c, max(y - 1, 0)], planes[c, y], planes[c, min(y + 1, height - 1)]
            for x in range(width):
                row[x + 1] = np.float32(above[x]) + np.float32(here[x]) * np.float32(2) + np.float32(below[x])
            row[0], row[width + 1] = row[1], row[width]
            for x in range(width):
                blurred[c, y, x] = (row[x] + row[x + 1] * np.float32(2) + row[x + 2]) * np.float32(1 / 16)
    return blurred


def lab(rgb: Planes) -> Planes:
    """CIE Lab with a gamma of 2. Its chroma is doubled, because shadows change lightness and objects change colour."""
    red, green, blue = rgb * rgb * (1 / 255**2)
    x = np.cbrt(0.434 * red + 0.376 * green + 0.190 * blue + 0.004)
    y = np.cbrt(0.213 * red + 0.715 * green + 0.072 * blue + 0.004)
    z = np.cbrt(0.018 * red + 0.109 * green + 0.873 * blue + 0.004)
    return np.stack([300 * y - 47, 1000 * (x - y) + 128, 400 * (y - z) + 128]).clip(0, 255)


def hsv(rgb: Planes) -> Planes:
    """Value, then hue and saturation as a point on the colour wheel, where red has no seam and grey no hue."""
    red, green, blue = rgb
    value = rgb.max(axis=0)
    gain = 200 / (value + 20)
    return np.stack([value, (red - 0.5 * (green + blue)) * gain + 128, 0.87 * (green - blue) * gain + 128]).clip(0, 255)


def rgi(rgb: Planes) -> Planes:
    """Intensity, and the shares of red and green, which shading leaves alone."""
    total = rgb.sum(axis=0)
    gain = 765 / (total + 30)
    return np.stack([total * (1 / 6), (rgb[0] + 10) * gain - 127, (rgb[1] + 10) * gain - 127]).clip(0, 255)


ColourSpace = Callable[[Planes], Planes]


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
