"""Resizing and mirroring. Boxes are never resized: the network takes them in the full-size image's pixels."""

from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional

from fastrcnn.structures import Boxes

SHORTEST_SIDE = 32  # so that a sliver of an image still gives a feature map


class Framing(NamedTuple):
    """How one image is shown to the network. Sizes are width, height."""

    full_size: tuple[int, int]
    size: tuple[int, int]
    mirrored: bool = False


def frame(
    full_size: tuple[int, int], short_side: float, long_side_limit: int, multiple: int = 1, mirrored: bool = False
) -> Framing:
    zoom = min(short_side / min(full_size), long_side_limit / max(full_size))
    width, height = (round(max(side * zoom, SHORTEST_SIDE) / multiple) * multiple for side in full_size)
    return Framing(full_size, (width, height), mirrored)


def framed_pixels(image: Image.Image, framing: Framing) -> Tensor:
    """(1, 3, H, W) uint8, channels last."""
    width, height = framing.size
    factor = min(image.width // width, image.height // height) // 2
    if factor > 1:  # a huge photo is first shrunk without being copied
        image = image.reduce(factor)
    if framing.mirrored:
        image = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
    pixels = torch.from_numpy(np.array(image))[None].permute(0, 3, 1, 2)
    return functional.interpolate(pixels, (height, width), mode="bilinear", antialias=True)


def framed_boxes(boxes: Boxes, framing: Framing) -> Tensor:
    framed = np.array(boxes, dtype=np.float32)
    if framing.mirrored:
        framed[:, [0, 2]] = framing.full_size[0] - framed[:, [2, 0]]
    return torch.from_numpy(framed)
