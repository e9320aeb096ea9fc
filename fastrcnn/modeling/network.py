"""The one network: a backbone, perhaps a proposal head, a RoI extractor and a list of stages."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, cast

import torch
from torch import Tensor, nn

from fastrcnn.modeling.backbone import Backbone
from fastrcnn.modeling.batching import in_one_batch
from fastrcnn.modeling.encoded_image import EncodedImage, Extent
from fastrcnn.modeling.poolers import RoiExtractor
from fastrcnn.modeling.proposal_head import ProposalHead
from fastrcnn.modeling.stage import Stage
from fastrcnn.ops.boxes import clip

OBJECTNESS_SHARE = 0.3  # of a geometric mean with the heads' scores


@dataclass(frozen=True)
class CascadeOptions:
    """How RoIs pass through the stages at test."""

    first_scored: int = 0  # the scores are the mean of the heads from this one to `last`, on `last`'s features
    last: int = -1
    iterations: int = 1  # of the last stage
    regress: bool = True
    prune_below: float = 0.0


class Scored(NamedTuple):
    scores: Tensor  # (R, K + 1)
    boxes: Tensor  # (R, K + 1, 4)


class FastRCNN(nn.Module):
    def __init__(
        self,
        backbone: Backbone,
        pooler: RoiExtractor,
        stages: Sequence[Stage],
        proposal_head: ProposalHead | None = None,
    ) -> None:
        super().__init__()
        self.backbone, self.pooler, self.proposal_head = backbone, pooler, proposal_head
        self.stages = cast(Sequence[Stage], nn.ModuleList(stages))

    def encode(
        self, frozen_maps: Sequence[list[Tensor]], extents: Sequence[Extent], may_pad: bool = False
    ) -> list[EncodedImage]:
        """Finish encoding some images, each from what `Backbone.frozen_maps` gave for it."""
        encoded = in_one_batch(self.backbone, frozen_maps, may_pad)
        return [
            EncodedImage(maps, self.backbone.strides, extent) for maps, extent in zip(encoded, extents, strict=True)
        ]

    def encode_pixels(self, pixels: Tensor) -> EncodedImage:
        """Encode one (3, H, W) image, RGB in 0..255, as it is."""
        size = torch.tensor([pixels.shape[2], pixels.shape[1]] * 2, dtype=torch.float32, device=pixels.device)
        return self.encode([self.backbone.frozen_maps(pixels[None])], [Extent(size, torch.ones_like(size))])[0]

    def forward(
        self,
        image: EncodedImage,
        rois: Tensor,
        options: CascadeOptions = CascadeOptions(),
        objectness: Tensor | None = None,
    ) -> Scored:
        """Pruning leaves fewer rows than `rois`. Learned proposals' `objectness` (R,) is a second opinion."""
        stages = list(self.stages)[: options.last + 1 or None]
        refining = stages[:-1] + stages[-1:] * (options.iterations - 1) if options.regress else []
        for stage in refining:
            scores, rois = self.refine(image, rois, stage)
            if options.prune_below:
                kept = scores[:, 1:].amax(dim=1) >= options.prune_below
                rois, objectness = rois[kept], None if objectness is None else objectness[kept]
        scores, deltas = self.run_heads(image, rois, stages[options.first_scored :])
        if objectness is not None:
            scores = scores ** (1 - OBJECTNESS_SHARE) * objectness[:, None] ** OBJECTNESS_SHARE
        if options.regress:
            labels = torch.arange(scores.shape[1], device=rois.device).expand(rois.shape[0], -1)
            boxes = stages[-1].decode(image.extent, self.origins(image, rois, stages[-1]), deltas, labels)
        else:
            boxes = rois[:, None].expand(-1, scores.shape[1], -1)
        return Scored(scores, clip(boxes, image.extent.size))

    def refine(self, image: EncodedImage, rois: Tensor, stage: Stage) -> tuple[Tensor, Tensor]:
        """One stage's scores (R, K + 1), and the (R, 4) boxes that it passes on."""
        scores, deltas = self.run_heads(image, rois, [stage])
        return scores, stage.refine(image.extent, self.origins(image, rois, stage), scores, deltas)

    def origins(self, image: EncodedImage, rois: Tensor, stage: Stage) -> Tensor:
        """The boxes that `stage` regresses from."""
        return rois if stage.regressor is None else self.pooler.origins(image, rois)

    def run_heads(self, image: EncodedImage, rois: Tensor, stages: Sequence[Stage]) -> tuple[Tensor, Tensor]:
        """The mean scores of `stages`, and the last one's deltas."""

        def run(pooled: Tensor) -> tuple[Tensor, ...]:
            scores = []
            for stage in stages:
                logits, deltas = stage(pooled)
                scores.append(stage.classifier.scores(logits))
            return torch.stack(scores).mean(dim=0), deltas

        scores, deltas = self.map_pooled(run, image, rois)
        return scores, deltas

    def map_pooled(
        self, work: Callable[[Tensor], tuple[Tensor, ...]], image: EncodedImage, rois: Tensor
    ) -> list[Tensor]:
        """Apply `work` to the RoIs' pooled features, in chunks, and once for RoIs whose features are the same."""
        if torch.compiler.is_compiling():  # an exported graph can't loop over a varying number of chunks
            return list(work(self.pooler(image, rois)))
        distinct, rows = self.pooler.distinct(image, rois)
        chunks = [work(self.pooler(image, chunk)) for chunk in distinct.split(self.pooler.rois_per_pass)]
        return [torch.cat(parts)[rows] for parts in zip(*chunks, strict=True)]
