"""Pixels of any depth, with or without transparency, as the 8-bit RGB that the network sees."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageStat

from fastrcnn.errors import UserError

_NO_DATA = (-9999, -32768)  # what maps are filled with where nothing was measured; so are huge numbers
_HUGE = 1e30
_USUAL_WHITES = (1, 255, 65535)
_OVERSHOOT = 0.05  # of white; resampling and sharpening leave values a little outside their scale
_VISIBLE_SPAN = 0.25  # of white; all of a 14-bit camera's range is just less
_LIGHT_INK = 192


def array_to_rgb(pixels: NDArray) -> Image.Image:
    """An (H, W) or (H, W, C) array of grey, grey and alpha, RGB or RGBA, by the same rules as an image file."""
    if pixels.ndim == 2:
        pixels = pixels[:, :, None]
    if pixels.ndim != 3 or pixels.size == 0 or pixels.shape[2] > 4:
        raise UserError(f"An image is an (H, W) array, or (H, W, C) with 1 to 4 channels, not {pixels.shape}.")
    if pixels.dtype.kind not in "buif":
        raise UserError(f"An image is an array of real numbers, not of {pixels.dtype}.")
    if pixels.dtype != np.uint8:
        colours = 1 if pixels.shape[2] < 3 else 3
        alpha = np.nan_to_num(pixels[:, :, colours:])
        alpha = _scaled(alpha, 0, float(alpha.max(initial=0)) or 1)
        pixels = np.dstack([_to_eight_bits(pixels[:, :, :colours]), alpha])
    return without_transparency(Image.fromarray(pixels[:, :, 0] if pixels.shape[2] == 1 else pixels))


def without_transparency(image: Image.Image) -> Image.Image:
    """An 8-bit image as RGB on a white ground, or on a black one if what it shows is nearly white."""
    if not image.has_transparency_data:
        return image if image.mode == "RGB" else image.convert("RGB")
    image = image.convert("RGBA")
    alpha = image.getchannel("A")
    if alpha.getextrema() in ((0, 0), (255, 255)):  # some programs leave an unused alpha channel at zero
        return image.convert("RGB")
    is_light = ImageStat.Stat(image.convert("L"), alpha).mean[0] > _LIGHT_INK
    ground = Image.new("RGB", image.size, "black" if is_light else "white")
    ground.paste(image, mask=alpha)
    return ground


def _to_eight_bits(pixels: NDArray) -> NDArray[np.uint8]:
    values = pixels.astype(np.result_type(pixels.dtype, np.float32))
    measured = (np.abs(values) < _HUGE) & ~np.isin(values, _NO_DATA)
    if not measured.all():
        values[~measured] = values[measured].min() if measured.any() else 0
    own_white = 1 if pixels.dtype.kind in "bf" else 65535
    black, white = (0, own_white) if _is_widened_eight_bits(values, own_white) else _black_and_white(values)
    return _scaled(values, black, white) * measured


def _black_and_white(values: NDArray) -> tuple[float, float]:
    """Those of a usual scale if the values fill enough of one to be seen, and otherwise the ends of their range."""
    low, high = _value_range(values)
    for white in _USUAL_WHITES:
        fits = low >= -_OVERSHOOT * white and high <= (1 + _OVERSHOOT) * white
        if fits and (high - low > _VISIBLE_SPAN * white or high == low):
            return 0, white
    return low, high if high > low else low + abs(low)


def _is_widened_eight_bits(values: NDArray, white: float) -> bool:
    """Such as `ToTensor` gives. However dark the photo is, it must come back as it was."""
    if values.min() < 0 or not white / 256 < values.max() <= white:
        return False
    levels = values * (255 / white)
    return bool(np.abs(levels - levels.round()).max() < 1e-3)


def _value_range(values: NDArray) -> tuple[float, float]:
    """The darkest and brightest values, without lone hot or dead pixels and without small glints."""
    left, right = values[:, :-1], values[:, 1:]
    low = float(np.maximum(left, right).min(initial=values.max()))
    high = float(np.minimum(left, right).max(initial=values.min()))
    if low >= high:
        return float(values.min()), float(values.max())
    step = max(1, max(values.shape) // 512)
    bulk_low, bulk_high = np.percentile(values[::step, ::step], (0.1, 99.9)).tolist()
    if margin := 2 * (bulk_high - bulk_low):
        return max(low, bulk_low - margin), min(high, bulk_high + margin)
    return low, high


def _scaled(values: NDArray, black: float, white: float) -> NDArray[np.uint8]:
    return ((values - black) * (255 / (white - black))).round().clip(0, 255).astype(np.uint8)
