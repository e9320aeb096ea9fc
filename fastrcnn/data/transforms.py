"""From an image and its boxes to the network's input, and back."""

from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional

from fastrcnn.system.tracing import traced_size

# From (H, W, 3) uint8 pixels and a width and height to (1, 3, height, width) in 0..255.
Resize = Callable[[Tensor, tuple[int, int]], Tensor]
MOST_SAMPLES = 4  # along each side of a shrunk pixel


class Transform(NamedTuple):
    """Crop, scale, then flip."""

    crop: tuple[int, int, int, int]  # x1, y1, x2, y2 of the source
    size: tuple[int, int]  # the result's width and height
    mirrored: bool = False

    @classmethod
    def whole(cls, source_size: tuple[int, int], size: tuple[int, int], mirrored: bool = False) -> Self:
        return cls((0, 0, *source_size), size, mirrored)

    def limits(self) -> Tensor:
        """(4,) the result's width, height, width, height."""
        return torch.tensor([*self.size, *self.size], dtype=torch.float32)

    def zoom(self) -> Tensor:
        """(4,) the result's pixels for each of the source's."""
        x1, y1, x2, y2 = self.crop
        return self.limits() / torch.tensor([x2 - x1, y2 - y1] * 2, dtype=torch.float32)

    def apply_to_boxes(self, boxes: Tensor) -> Tensor:
        return self._flipped((boxes - self._origin().to(boxes.device)) * self.zoom().to(boxes.device))

    def invert_boxes(self, boxes: Tensor) -> Tensor:
        return self._flipped(boxes) / self.zoom().to(boxes.device) + self._origin().to(boxes.device)

    def apply_to_pixels(self, pixels: Tensor, resize: Resize) -> Tensor:
        """The crop must lie within the (H, W, 3) `pixels`."""
        x1, y1, x2, y2 = self.crop
        cropped = pixels[y1:y2, x1:x2]
        return resize(cropped.flip(1) if self.mirrored else cropped, self.size)

    def apply_to_map(self, feature_map: Tensor, stride: int) -> Tensor:
        """For a (1, C, H, W) map of the source. Where the crop reaches past it, the result is zero."""
        x1, y1, x2, y2 = (corner // stride for corner in self.crop)
        height, width = feature_map.shape[2:]
        cropped = feature_map[:, :, max(y1, 0) : y2, max(x1, 0) : x2]
        margins = (max(-x1, 0), max(x2 - width, 0), max(-y1, 0), max(y2 - height, 0))
        if any(margins):
            cropped = functional.pad(cropped, margins)
        cells = (self.size[1] // stride, self.size[0] // stride)
        if cropped.shape[2:] != cells:
            layout = torch.contiguous_format if stride == 1 else torch.preserve_format  # three channels don't vectorise
            cropped = functional.interpolate(cropped.to(torch.float32, memory_format=layout), cells, mode="bilinear")
        return cropped.flip(3) if self.mirrored else cropped

    def _origin(self) -> Tensor:
        return torch.tensor(self.crop[:2] * 2, dtype=torch.float32)

    def _flipped(self, boxes: Tensor) -> Tensor:
        if not self.mirrored:
            return boxes
        x1, y1, x2, y2 = boxes.unbind(-1)
        return torch.stack([self.size[0] - x2, y1, self.size[0] - x1, y2], dim=-1)


def as_pixels(image: Image.Image) -> Tensor:
    """(H, W, 3) uint8."""
    return torch.from_numpy(np.array(image))


def antialiased_resize(pixels: Tensor, size: tuple[int, int]) -> Tensor:
    """Bilinear, as Pillow does it."""
    width, height = size
    factor = min(pixels.shape[1] // width, pixels.shape[0] // height) // 2
    if factor > 1:
        pixels = as_pixels(Image.fromarray(pixels.numpy()).reduce(factor))
    return functional.interpolate(pixels[None].permute(0, 3, 1, 2), (height, width), mode="bilinear", antialias=True)


def portable_resize(pixels: Tensor, size: tuple[int, int]) -> Tensor:
    """The mean of a few bilinear samples for each new pixel. Unlike antialiasing, every ONNX runtime gets it right."""
    width, height = size
    samples = traced_size(min(MOST_SAMPLES, max(1, (2 * pixels.shape[1] + width) // (2 * width))))
    planes = pixels[None].float().permute(0, 3, 1, 2)
    sampled = functional.interpolate(planes, (height * samples, width * samples), mode="bilinear")
    if torch.compiler.is_compiling():  # ONNX's pooling takes only a fixed size
        weights = torch.ones(1, samples) / samples  # as products, the means take a tenth of ReduceMean's time
        rows = weights @ sampled.reshape(3 * height, samples, width * samples)
        return (weights @ rows.reshape(3 * height * width, samples).T).reshape(1, 3, height, width)
    return sampled if samples == 1 else functional.avg_pool2d(sampled, samples)
