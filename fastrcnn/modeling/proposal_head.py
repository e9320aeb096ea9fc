"""Learned proposals: every cell of the shared maps says how well it can box an object, and gives that box."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torchvision.ops import nms

from fastrcnn.modeling.batching import joined
from fastrcnn.modeling.encoded_image import EncodedImage
from fastrcnn.modeling.layers import Float32Linear
from fastrcnn.ops.boxes import clip

BINS = 16  # the distance to each side is a distribution over so many whole cells (Li et al., 2020)
PRIOR = 0.01  # the objectness before training
LEAST_OBJECTNESS = 0.015  # so the number of proposals follows the image's content
FEWEST, MOST = 100, 60_000  # cells that NMS sees
NMS_IOU = 0.8


class Level(NamedTuple):
    width: int
    height: int
    stride: int


class DensePrediction(NamedTuple):
    """For the P cells of one or more images of one size: image by image, level by level, row by row."""

    logits: Tensor  # (P,) of the objectness, which is trained towards the IoU of the cell's box
    side_logits: Tensor  # (P, 4, BINS) left, top, right, bottom
    points: Tensor  # (P, 3) each cell's x, y and stride
    levels: list[Level]
    image_count: int

    def boxes(self, cells: Tensor) -> Tensor:
        """(..., 4) those of the `cells` (...)."""
        bins = torch.arange(BINS, dtype=torch.float32, device=cells.device)
        points = self.points[cells]
        distances = (self.side_logits[cells].softmax(dim=-1) * bins).sum(dim=-1) * points[..., 2:]
        return torch.cat([points[..., :2] - distances[..., :2], points[..., :2] + distances[..., 2:]], dim=-1)

    @torch.no_grad()
    def draw(self, count: int, put: Callable[[Tensor], Tensor], rngs: Sequence[np.random.Generator]) -> Tensor:
        """(images, count, 4) to train the heads on, drawn in proportion to their objectness and without replacement."""
        logits = self.logits.view(self.image_count, -1)
        noise = np.array([rng.gumbel(size=logits.shape[1]) for rng in rngs], np.float32)
        keys = nn.functional.logsigmoid(logits) + put(torch.from_numpy(noise))
        return self.boxes(self.first_cells()[:, None] + keys.topk(min(count, keys.shape[1])).indices)

    def first_cells(self) -> Tensor:
        """(images,) where each one's cells begin."""
        return torch.arange(0, len(self.logits), len(self.logits) // self.image_count, device=self.logits.device)


class ProposalHead(nn.Module):
    """It reads the image's last maps, which have these `channels`. After no convolutions, they need a `tower`."""

    def __init__(self, channels: Sequence[int], tower: int | None = None) -> None:
        super().__init__()
        self.towers = nn.ModuleList(_tower(own, tower) if tower else nn.Identity() for own in channels)
        self.outputs = nn.ModuleList(_output_layer(tower or own) for own in channels)
        self.to(memory_format=torch.channels_last)

    def forward(self, images: Sequence[EncodedImage]) -> DensePrediction:
        """The images are of one size."""
        first = len(images[0].maps) - len(self.outputs)
        rows, levels = [], []
        for index, (tower, output) in enumerate(zip(self.towers, self.outputs, strict=True), first):
            feature_map = tower(joined([image.maps[index] for image in images]))
            rows.append(output(feature_map.flatten(2).mT))
            levels.append(Level(feature_map.shape[3], feature_map.shape[2], images[0].strides[index]))
        logits, side_logits = torch.cat(rows, dim=1).flatten(0, 1).split([1, 4 * BINS], dim=1)
        points = torch.cat([_points(level, logits.device) for level in levels] * len(images))
        return DensePrediction(logits[:, 0], side_logits.unflatten(1, (4, BINS)), points, levels, len(images))

    def propose(self, image: EncodedImage) -> tuple[Tensor, Tensor]:
        """Boxes (N, 4) and their objectness (N,), best first."""
        prediction = self([image])
        objectness, cells = prediction.logits.sigmoid().sort(descending=True)
        ranks = torch.arange(cells.shape[0], device=cells.device)
        chosen = torch.nonzero((ranks < FEWEST) | ((objectness >= LEAST_OBJECTNESS) & (ranks < MOST)))[:, 0]
        boxes, objectness = clip(prediction.boxes(cells[chosen]), image.extent.size), objectness[chosen]
        kept = nms(boxes, objectness, NMS_IOU)
        return boxes[kept], objectness[kept]


def _points(level: Level, device: torch.device) -> Tensor:
    xs = (torch.arange(level.width, device=device) + 0.5) * level.stride
    ys = (torch.arange(level.height, device=device) + 0.5) * level.stride
    ys, xs = torch.meshgrid(ys, xs, indexing="ij")
    return torch.stack([xs, ys, torch.full_like(xs, level.stride)], dim=2).flatten(0, 1)


def _tower(channels: int, width: int) -> nn.Module:
    return nn.Sequential(nn.Conv2d(channels, width, 3, padding=1), nn.ReLU())


@torch.no_grad()
def _output_layer(channels: int) -> nn.Module:
    layer = Float32Linear(channels, 1 + 4 * BINS)
    layer.bias[0] = math.log(PRIOR / (1 - PRIOR))
    layer.bias[1:] = (-0.35 * torch.arange(BINS)).repeat(4)  # boxes begin a few cells wide
    return layer
