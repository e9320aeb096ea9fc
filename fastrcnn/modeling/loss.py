"""The multi-task loss of every stage.

Rows that don't count are masked, not dropped: shapes then never depend on values, and the host never waits for a GPU.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from fastrcnn.modeling.encoded_image import EncodedImage, Extent
from fastrcnn.modeling.network import FastRCNN
from fastrcnn.modeling.stage import Stage
from fastrcnn.ops import box_losses
from fastrcnn.ops.boxes import iou, well_formed
from fastrcnn.ops.matching import IGNORED, Matches, Truth, match

ALREADY_ON_TARGET = 0.95  # a cascade doesn't pass on RoIs that began this close to their object


@dataclass
class Losses:
    total: Tensor
    figures: dict[str, Tensor] = field(default_factory=dict)  # detached scalars, by name
    rois: Sequence[Tensor] = ()  # each image's, as the first stage got them
    ious: list[Tensor] = field(default_factory=list)  # for each stage, of its RoIs; -1 where one didn't count


class _Rois(NamedTuple):
    """A batch's RoIs, one image's after another's."""

    boxes: Tensor  # (R, 4)
    counted: Tensor  # (R,)
    counts: list[int]  # for each image


@dataclass(frozen=True)
class DetectionLoss:
    """With `iou_scores`, a RoI's class is to get the IoU of its refined box as its score, and background the rest."""

    box_loss: str = "smooth_l1"
    box_weight: float = 1.0
    iou_scores: bool = False
    add_ground_truth: bool = True  # to a later stage's RoIs, since searched proposals leave it few good ones
    mean_over_processes: Callable[[Tensor], Tensor] = lambda count: count

    def __call__(
        self, model: FastRCNN, images: Sequence[EncodedImage], rois: Sequence[Tensor], truths: Sequence[Truth]
    ) -> Losses:
        """`rois` holds each image's sampled (R, 4) boxes."""
        boxes = torch.cat(list(rois))
        batch = _Rois(boxes, torch.ones_like(boxes[:, 0], dtype=torch.bool), [len(own) for own in rois])
        losses = Losses(boxes.new_zeros(()), rois=rois)
        for index, stage in enumerate(model.stages):
            rois = batch.boxes.split(batch.counts)
            matches = Matches.joined([match(own, truth) for own, truth in zip(rois, truths, strict=True)])
            labels = torch.stack([matches.labels(threshold) for threshold in stage.ious], dim=1)
            labels = labels.where(batch.counted[:, None], IGNORED)  # (R, classifiers)
            origins = [model.origins(image, own, stage) for image, own in zip(images, rois, strict=True)]
            pooled = [model.pooler(image, own) for image, own in zip(images, rois, strict=True)]
            logits, deltas = stage(torch.cat(pooled))

            extents = _extent_per_roi(images, batch.counts)
            figures = self._stage_losses(stage, extents, torch.cat(origins), logits, deltas, labels, matches.gt_boxes)
            losses.total = losses.total + (figures["class_loss"] + self.box_weight * figures["box_loss"]) / 2**index
            figures |= _accuracy(logits[:, 0], labels[:, 0])
            prefix = f"stage{index + 1}/" if len(model.stages) > 1 else ""
            losses.figures |= {prefix + name: value.detach() for name, value in figures.items()}
            losses.ious.append(matches.ious.where(batch.counted, -1))

            if stage is not model.stages[-1]:
                scores = stage.classifier.scores(logits.detach())
                refined = stage.refine(extents, torch.cat(origins), scores, deltas.detach())
                passed = batch.counted & well_formed(refined) & (matches.ious < ALREADY_ON_TARGET)
                batch = _Rois(refined, passed, batch.counts)
                if self.add_ground_truth:
                    batch = _with_ground_truth(batch, truths)
        losses.figures["loss"] = losses.total.detach()
        return losses

    def _stage_losses(
        self,
        stage: Stage,
        extents: Extent,
        origins: Tensor,
        logits: Tensor,
        deltas: Tensor,
        labels: Tensor,
        gt_boxes: Tensor,
    ) -> dict[str, Tensor]:
        """Both are divided by the number of RoIs. The box loss is on each foreground RoI's true class."""
        first_labels = labels[:, 0]
        if self.box_loss in box_losses.ON_BOXES or self.iou_scores:
            boxes = stage.decode(extents, origins, deltas, labels[:, :1])[:, 0]
        if self.box_loss in box_losses.ON_BOXES:
            box_loss = box_losses.ON_BOXES[self.box_loss](boxes, gt_boxes)
        else:
            targets = stage.encode(extents, origins, gt_boxes, first_labels)
            box_loss = box_losses.ON_DELTAS[self.box_loss](stage.deltas_of(deltas, labels[:, :1])[:, 0], targets)

        class_loss = _cross_entropy(logits, labels)
        if self.iou_scores:
            as_background = _cross_entropy(logits, labels.clamp(max=0))
            class_loss = torch.lerp(as_background, class_loss, iou(boxes.detach(), gt_boxes))

        count = self.mean_over_processes((first_labels != IGNORED).sum().float()).clamp(min=1e-3)
        return {"class_loss": class_loss.sum() / count, "box_loss": box_loss.where(first_labels > 0, 0).sum() / count}


def _cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    """(R,), summed over the classifiers."""
    return functional.cross_entropy(logits.mT, labels, ignore_index=IGNORED, reduction="none").sum(dim=1)


def _extent_per_roi(images: Sequence[EncodedImage], counts: Sequence[int]) -> Extent:
    """So that a batch's boxes decode together."""
    pairs = list(zip(images, counts, strict=True))
    sizes = torch.cat([image.extent.size.expand(count, 4) for image, count in pairs])
    zooms = torch.cat([image.extent.zoom.expand(count, 4) for image, count in pairs])
    return Extent(sizes, zooms)


def _with_ground_truth(batch: _Rois, truths: Sequence[Truth]) -> _Rois:
    boxes, counted, counts = [], [], []
    by_image = zip(batch.boxes.split(batch.counts), batch.counted.split(batch.counts), truths, strict=True)
    for own_boxes, own_counted, truth in by_image:
        boxes += [own_boxes, truth.boxes]
        counted += [own_counted, truth.labels > 0]
        counts.append(len(own_boxes) + len(truth.boxes))
    return _Rois(torch.cat(boxes), torch.cat(counted), counts)


def _accuracy(logits: Tensor, labels: Tensor) -> dict[str, Tensor]:
    foreground, correct = labels > 0, logits.argmax(dim=1) == labels
    positives, count = foreground.sum(), (labels != IGNORED).sum().clamp(min=1)
    return {
        "positives": positives.float(),
        "foreground_share": positives / count,
        "accuracy": correct.sum() / count,
        "foreground_accuracy": (correct & foreground).sum() / positives.clamp(min=1),
    }
