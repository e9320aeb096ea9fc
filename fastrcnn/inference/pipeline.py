"""The one path from pixels to detections. `predict`, `eval`, validation and the exported graph all run it."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from fastrcnn.data.resizing import SHORTEST_SIDE, Resizing
from fastrcnn.data.transforms import Resize, Transform
from fastrcnn.modeling.encoded_image import EncodedImage, Extent
from fastrcnn.modeling.network import CascadeOptions, FastRCNN
from fastrcnn.ops.boxes import area, clip
from fastrcnn.structures import Annotations, Detections
from fastrcnn.system.devices import Runtime
from fastrcnn.system.tracing import traced_size

IDEAL_ROI_SIDE = 224  # among several scales, a given RoI takes the one that brings it nearest to this
PIXELS_LOADED_AHEAD = 50_000_000

# From scores (R, K + 1), boxes (R, K + 1, 4) and a threshold to boxes, scores and labels.
Select = Callable[[Tensor, Tensor, float], tuple[Tensor, Tensor, Tensor]]


class Scale(NamedTuple):
    """An image at one of the test scales."""

    transform: Transform
    image: EncodedImage


class Found(NamedTuple):
    """Best first. Boxes are in the full-size image's pixels."""

    boxes: Tensor  # (D, 4)
    scores: Tensor  # (D,)
    labels: Tensor  # (D,) in 1..K
    proposals: Tensor  # (N, 4) that they were refined from

    def as_detections(self, classes: tuple[str, ...]) -> Detections:
        return Detections(self.boxes.cpu().numpy(), self.scores.cpu().numpy(), self.labels.cpu().numpy(), classes)


class Pipeline(nn.Module):
    """`forward` is the whole path. Validation calls its steps one by one, to keep what the frozen layers give."""

    def __init__(
        self,
        model: FastRCNN,
        runtime: Runtime,
        resizings: Sequence[Resizing],
        resize: Resize,
        cascade: CascadeOptions,
        select: Select,
        threshold: float,
    ) -> None:
        super().__init__()
        self.model, self.runtime, self.resizings, self.resize = model, runtime, resizings, resize
        self.cascade, self.select, self.threshold = cascade, select, threshold

    def forward(self, pixels: Tensor, proposals: Tensor | None = None, threshold: float | None = None) -> Found:
        """`pixels` is (H, W, 3) uint8 RGB. Without (N, 4) `proposals`, the network's proposal head makes them."""
        scales = []
        for transform in self.transforms(pixels.shape[1], pixels.shape[0]):
            frozen_maps = self.frozen_maps(self.resize(pixels, transform.size))
            scales.append(self.encode(transform, frozen_maps))
        return self.detect(scales, proposals, threshold)

    def transforms(self, width: int, height: int) -> list[Transform]:
        return [Transform.whole((width, height), _size(resizing, width, height)) for resizing in self.resizings]

    def pixels_in(self, image: Annotations) -> int:
        """At all the test scales."""
        return sum(math.prod(transform.size) for transform in self.transforms(image.width, image.height))

    def loader_threads(self, images: Sequence[Annotations]) -> int:
        """Each holds about two images ready, so large ones get fewer."""
        largest = max(map(self.pixels_in, images), default=1)
        return min(self.runtime.loader_threads, PIXELS_LOADED_AHEAD // (2 * largest))

    @torch.no_grad()
    def frozen_maps(self, resized: Tensor) -> list[Tensor]:
        with self.runtime.autocast():
            return self.model.backbone.frozen_maps(self.runtime.put(resized))

    @torch.no_grad()
    def encode(self, transform: Transform, frozen_maps: list[Tensor]) -> Scale:
        extent = Extent(self.runtime.put(transform.limits()), self.runtime.put(transform.zoom()))
        with self.runtime.autocast():
            return Scale(transform, self.model.encode([frozen_maps], [extent])[0])

    @torch.no_grad()
    def detect(self, scales: Sequence[Scale], proposals: Tensor | None = None, threshold: float | None = None) -> Found:
        scores, boxes, used = [], [], []
        for index, (transform, image) in enumerate(scales):
            with self.runtime.autocast():
                if proposals is None:
                    assert self.model.proposal_head
                    rois, objectness = self.model.proposal_head.propose(image)
                else:
                    own = _rois_for_scale(self.runtime.put(proposals), scales, index)
                    rois, objectness = transform.apply_to_boxes(own), None
                scored = self.model(image, rois, self.cascade, objectness)
            scores.append(scored.scores)
            boxes.append(transform.invert_boxes(scored.boxes))
            used.append(transform.invert_boxes(rois))
        lowest = self.threshold if threshold is None else threshold
        found, found_scores, labels = self.select(torch.cat(scores), torch.cat(boxes), lowest)
        full_size = torch.tensor(scales[0].transform.crop[2:] * 2, dtype=torch.float32).to(found.device)
        return Found(clip(found, full_size), found_scores, labels, torch.cat(used))


def _size(resizing: Resizing, width: int, height: int) -> tuple[int, int]:
    """A tracer has to be told that the sides divide evenly, and are never tiny."""
    multiple = resizing.multiple
    least = max(1, SHORTEST_SIDE // multiple)
    width, height = (traced_size(side // multiple, least) * multiple for side in resizing.size(width, height))
    return width, height


def _rois_for_scale(proposals: Tensor, scales: Sequence[Scale], index: int) -> Tensor:
    if len(scales) == 1:
        return proposals
    areas = torch.stack([area(scale.transform.apply_to_boxes(proposals)) for scale in scales], dim=1)
    return proposals[(areas - IDEAL_ROI_SIDE**2).abs().argmin(dim=1) == index]
