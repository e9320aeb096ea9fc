"""What the network is shown of the training images: each one whole, or crops."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from fastrcnn.data.resizing import Resizing
from fastrcnn.data.transforms import Transform
from fastrcnn.ops.matching import Truth
from fastrcnn.structures import Annotations
from fastrcnn.training.order import image_at


class View(NamedTuple):
    """A part of an image at one size: what the frozen layers run on, and the cache keeps."""

    image: Annotations
    transform: Transform
    siblings: tuple[Transform, ...] = ()  # other views that are worth making while the file is decoded
    object_sides: tuple[float, float] = (0, np.inf)  # objects of other sizes belong to another scale


class Sample(NamedTuple):
    view: View
    crop: Transform | None = None  # from the view to the network's input, if they differ

    def extent(self) -> tuple[Tensor, Tensor]:
        """The size of the network's input, and its zoom from the full-size image."""
        transform = self.view.transform
        if self.crop is None:
            return transform.limits(), transform.zoom()
        return self.crop.limits(), transform.zoom() * self.crop.zoom()


class Samples(Protocol):
    def at(self, position: int, batch_size: int, rng: np.random.Generator) -> Sample:
        """It depends on nothing but its arguments."""

    def pixels_per_sample(self) -> float:
        """On average."""

    def pixels_to_encode(self, positions: int) -> float:
        """In the distinct views that so many positions show."""


@dataclass(frozen=True)
class WholeImages(Samples):
    images: Sequence[Annotations]
    resizings: Sequence[Resizing]
    seed: int
    flip: bool = False
    scale_jitter: float = 0.0

    def at(self, position: int, batch_size: int, rng: np.random.Generator) -> Sample:
        index, mirrored = image_at(position, len(self.images), self.seed, batch_size)
        image, resizing = self.images[index], self.resizings[int(rng.integers(len(self.resizings)))]
        resizing = replace(resizing, short_side=resizing.short_side * (1 + self.scale_jitter * rng.uniform(-1, 1)))
        size = resizing.size(image.width, image.height)
        return Sample(View(image, Transform.whole((image.width, image.height), size, mirrored and self.flip)))

    def pixels_per_sample(self) -> float:
        sizes = [resizing.size(image.width, image.height) for image in self.images for resizing in self.resizings]
        return float(np.prod(sizes, axis=1).mean())

    def pixels_to_encode(self, positions: int) -> float:
        distinct = positions if self.scale_jitter else len(self.images) * len(self.resizings) * (1 + self.flip)
        return min(positions, distinct) * self.pixels_per_sample()


def truth_of(image: Annotations, transform: Transform, train_on_difficult: bool) -> Truth:
    """The image's objects, in the transform's pixels."""
    ignored = torch.tensor(image.crowd if train_on_difficult else image.ignored)
    boxes = transform.apply_to_boxes(torch.tensor(image.boxes))
    return Truth(boxes[~ignored], torch.tensor(image.labels)[~ignored], boxes[ignored])
