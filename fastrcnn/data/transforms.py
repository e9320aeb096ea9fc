"""Resizing and mirroring. Boxes are never resized: the network takes them in the full-size image's pixels."""

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional

from fastrcnn.data.framing import Framing
from fastrcnn.structures import Boxes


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
