"""What the backbone hands to the rest of the network. Inside it, boxes are in the pixels of its input."""

from typing import NamedTuple

from torch import Tensor


class Extent(NamedTuple):
    """Of the network's input. Each is (4,) for x1, y1, x2, y2, or (R, 4) for RoIs of several images."""

    size: Tensor  # its width, height, width, height
    zoom: Tensor  # its pixels for each of the full-size image's


class EncodedImage(NamedTuple):
    """One image at one scale."""

    maps: list[Tensor]  # each (1, C, H, W): one, or a pyramid's levels, finest first
    strides: list[int]  # the pixels between each map's cells
    extent: Extent
