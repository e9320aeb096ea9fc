"""The one network: a backbone, a pooler and a list of stages.

Boxes stay in the pixels of the full-size image throughout; only the pooler sees the resized image's cells.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from fastrcnn.modeling.backbone import Backbone
from fastrcnn.modeling.poolers import EncodedImage, Pooler
from fastrcnn.modeling.stage import Stage
from fastrcnn.ops.box_coder import clip, grow


@dataclass(frozen=True)
class CascadeOptions:
    """How RoIs pass through the stages at test."""

    first_scored: int = 0  # the scores are the mean of the heads from this one to `last`, on `last`'s features
    last: int = -1
    iterations: int = 1  # of the last stage
    regress: bool = True
    prune_below: float = 0.0


class FastRCNN(nn.Module):
    rois_per_pass = 1024  # bounds the memory of pooled features

    def __init__(self, backbone: Backbone, pooler: Pooler, stages: Sequence[Stage]) -> None:
        super().__init__()
        self.backbone, self.pooler = backbone, pooler
        self.stages = cast(Sequence[Stage], nn.ModuleList(stages))

    def frozen_maps(self, pixels: Tensor) -> list[Tensor]:
        """The part of encoding that training never changes. `pixels` is (1, 3, H, W) RGB in 0..255."""
        return self.backbone.frozen_maps(pixels)

    def trained_maps(self, frozen_maps: list[Tensor]) -> list[Tensor]:
        return self.backbone(frozen_maps)

    @property
    def strides(self) -> list[int]:
        return self.backbone.strides

    def encode(
        self, frozen: Sequence[list[Tensor]], zooms: Sequence[Tensor], sizes: Sequence[Tensor]
    ) -> list[EncodedImage]:
        """Finish encoding some images. Each `zoom` (4,) is its resized size over its full `size` (4,)."""
        if len(frozen) > 1 and len({maps[0].shape for maps in frozen}) == 1:
            batched = self.trained_maps([torch.cat(level) for level in zip(*frozen, strict=True)])
            encoded = [list(maps) for maps in zip(*(level.split(1) for level in batched), strict=True)]
        else:  # one at a time, rather than spend time on padding
            encoded = [self.trained_maps(maps) for maps in frozen]
        return [
            EncodedImage(maps, torch.stack([zoom / stride for stride in self.strides]), size)
            for maps, zoom, size in zip(encoded, zooms, sizes, strict=True)
        ]

    def encode_pixels(self, pixels: Tensor) -> EncodedImage:
        """Encode one (3, H, W) image as it is, so that boxes are in its own pixels."""
        size = torch.tensor([pixels.shape[2], pixels.shape[1]] * 2, dtype=torch.float32, device=pixels.device)
        return self.encode([self.frozen_maps(pixels[None])], [torch.ones_like(size)], [size])[0]

    def pool(self, image: EncodedImage, rois: Tensor) -> Tensor:
        return self.pooler(image, rois)

    def forward(
        self, image: EncodedImage, rois: Tensor, route: CascadeOptions = CascadeOptions()
    ) -> tuple[Tensor, Tensor]:
        """Scores (R, K + 1) and boxes (R, K + 1, 4). Pruning leaves fewer rows than `rois`."""
        stages = list(self.stages)[: route.last + 1 or None]
        for stage in stages[:-1] + stages[-1:] * (route.iterations - 1):
            scores, deltas = self.run_heads(image, rois, [stage])
            rois = stage.refine(rois, scores, deltas, image.size)
            if route.prune_below:
                rois = rois[scores[:, 1:].amax(dim=1) >= route.prune_below]
        scores, deltas = self.run_heads(image, rois, stages[route.first_scored :])
        if not route.regress:
            return scores, clip(rois, image.size)[:, None].expand(-1, scores.shape[1], -1)
        labels = torch.arange(scores.shape[1], device=rois.device).expand(rois.shape[0], -1)
        return scores, stages[-1].boxes(rois, deltas, labels, image.size)

    def run_heads(self, image: EncodedImage, rois: Tensor, stages: Sequence[Stage]) -> tuple[Tensor, Tensor]:
        """The mean scores of `stages`, and the last one's deltas."""

        def run(pooled: Tensor) -> tuple[Tensor, ...]:
            outputs = [stage(pooled) for stage in stages]
            scores = [stage.scores(logits) for stage, (logits, _) in zip(stages, outputs, strict=True)]
            return torch.stack(scores).mean(dim=0), outputs[-1][1]

        scores, deltas = self.map_pooled(run, image, rois)
        return scores, deltas

    def map_pooled(
        self, work: Callable[[Tensor], tuple[Tensor, ...]], image: EncodedImage, rois: Tensor
    ) -> list[Tensor]:
        """Apply `work` to the RoIs' pooled features, in chunks, and once for RoIs whose features are the same."""
        if torch.compiler.is_compiling():  # an exported graph can't loop over a varying number of chunks
            return list(work(self.pool(image, rois)))
        distinct, rows = self._distinct(image, rois) or (rois, slice(None))
        chunks = [work(self.pool(image, chunk)) for chunk in distinct.split(self.rois_per_pass)]
        return [torch.cat(parts)[rows] for parts in zip(*chunks, strict=True)]

    def _distinct(self, image: EncodedImage, rois: Tensor) -> tuple[Tensor, Tensor] | None:
        return self.pooler.distinct(image, rois)


class WarpedRCNN(FastRCNN):
    """R-CNN: the backbone runs on a warped crop for each RoI, so the encoded image is only its normalised pixels."""

    rois_per_pass = 64

    def __init__(self, backbone: Backbone, pooler: Pooler, stages: Sequence[Stage], side: int) -> None:
        super().__init__(backbone, pooler, stages)
        self.side = side - side % backbone.size_multiple

    def frozen_maps(self, pixels: Tensor) -> list[Tensor]:
        return [self.backbone.normalise(pixels)]

    def trained_maps(self, frozen_maps: list[Tensor]) -> list[Tensor]:
        return frozen_maps

    @property
    def strides(self) -> list[int]:
        return [1]

    def pool(self, image: EncodedImage, rois: Tensor) -> Tensor:
        crops = warp(image.maps[0], grow(rois, self.pooler.context) * image.cells_per_pixel[0], self.side)
        feature_map = self.backbone(self.backbone.frozen([crops]))[-1]
        return functional.adaptive_max_pool2d(feature_map, self.pooler.grids[0]).permute(0, 2, 3, 1).flatten(1)

    def _distinct(self, image: EncodedImage, rois: Tensor) -> None:
        return None


def warp(normalised: Tensor, boxes: Tensor, side: int) -> Tensor:
    """(R, 3, side, side) bilinear crops. Outside the image they are zero, which is the mean colour."""
    normalised = normalised.float()  # after `expand`, autocast would copy the image for every box
    steps = (torch.arange(side, device=boxes.device) + 0.5) / side
    xs = torch.lerp(boxes[:, 0:1], boxes[:, 2:3], steps) / normalised.shape[3]
    ys = torch.lerp(boxes[:, 1:2], boxes[:, 3:4], steps) / normalised.shape[2]
    grid = torch.stack(torch.broadcast_tensors(xs[:, None, :], ys[:, :, None]), dim=3) * 2 - 1
    if torch.compiler.is_compiling():  # in ONNX, `expand` would copy the image for every box
        strip = functional.grid_sample(normalised, grid.flatten(0, 1)[None], align_corners=False)
        return strip[0].unflatten(1, (boxes.shape[0], side)).transpose(0, 1)
    crops = functional.grid_sample(normalised.expand(boxes.shape[0], -1, -1, -1), grid, align_corners=False)
    return crops.contiguous(memory_format=torch.channels_last)
