"""Runs layers on parts of a large image, so that time is linear in its pixels and memory stays bounded."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

from fastrcnn.system.tracing import traced_size

WINDOWS_AT_ONCE = 4
PIXELS_AT_ONCE = 4e6
HALO = 192  # pixels of context above and below each band


class Windowed(nn.Module):
    """A transformer on equal windows of at most `window` cells a side, whose maps are put together again.

    Each `stride` pixels of the image become one `patch`, so that its cells line up with a convolutional network's.
    """

    def __init__(self, layers: nn.Module, window: int, patch: int, stride: int) -> None:
        super().__init__()
        self.layers, self.window, self.patch, self.stride = layers, window, patch, stride

    def forward(self, maps: list[Tensor]) -> list[Tensor]:
        images = maps[0]
        rows, columns = images.shape[2] // self.stride, images.shape[3] // self.stride
        down, across = _parts(rows, self.window), _parts(columns, self.window)
        height, width = _parts(rows, down) * self.patch, _parts(columns, across) * self.patch
        if self.stride >= 2 * self.patch:
            images = functional.avg_pool2d(images, 2)
        images = functional.interpolate(images, (rows * self.patch, columns * self.patch), mode="bilinear")
        images = functional.pad(images, (0, across * width - images.shape[3], 0, down * height - images.shape[2]))
        windows = images.reshape(-1, 3, down, height, across, width).permute(0, 2, 4, 1, 3, 5).flatten(0, 2)
        parts = [windows] if torch.compiler.is_compiling() else windows.split(WINDOWS_AT_ONCE)
        cells = torch.cat([stored(self.layers([part])[0]).permute(0, 2, 3, 1) for part in parts])
        cells = cells.reshape(-1, down, across, *cells.shape[1:]).transpose(2, 3).flatten(3, 4).flatten(1, 2)
        return [cells.narrow(1, 0, rows).narrow(2, 0, columns).permute(0, 3, 1, 2)]


def stored(feature_map: Tensor) -> Tensor:
    """Frozen maps wait for the neck in half precision, which halves what the cache and a large photo take."""
    if feature_map.requires_grad or torch.compiler.is_compiling():
        return feature_map
    device = feature_map.device.type
    return feature_map.to(torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else torch.float16)


def in_bands(layers: Callable[[list[Tensor]], list[Tensor]], maps: list[Tensor], stride: int) -> list[Tensor]:
    """Convolutional `layers` on overlapping bands of an image's `maps`, the first of which has this `stride`."""
    height, width = maps[0].shape[2] * stride, maps[0].shape[3] * stride
    if torch.compiler.is_compiling() or height * width <= PIXELS_AT_ONCE:
        return layers(maps)
    band = 64 * max(2 * HALO // 64, round(PIXELS_AT_ONCE / width / 64))
    bands = []
    for top in range(0, height, band):
        start, stop = max(0, top - HALO), min(height, top + band + HALO)
        outputs = layers([_rows(own, start, stop, height) for own in maps])
        bands.append([_rows(own, top - start, top + band - start, stop - start).clone() for own in outputs])
    return [torch.cat(parts, dim=2) for parts in zip(*bands, strict=True)]


def _rows(feature_map: Tensor, start: int, stop: int, height: int) -> Tensor:
    """Those between two rows of pixels, of which the map covers `height`."""
    stride = height // feature_map.shape[2]
    return feature_map[:, :, start // stride : stop // stride]


def _parts(total: int, each: int) -> int:
    return traced_size((total + each - 1) // each)
