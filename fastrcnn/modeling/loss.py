"""The multi-task loss of every stage.

Rows that don't count are masked, not dropped: shapes then never depend on values, and the host never waits for a GPU.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor
from torch.nn import functional

from fastrcnn.modeling.network import FastRCNN
from fastrcnn.modeling.poolers import EncodedImage
from fastrcnn.modeling.stage import Stage
from fastrcnn.ops import box_losses
from fastrcnn.ops.box_coder import well_formed
from fastrcnn.ops.matching import IGNORED, Matches, Truth, match

ALREADY_ON_TARGET = 0.95  # a cascade doesn't pass on RoIs that began this close to their object


@dataclass
class Losses:
    total: Tensor
    figures: dict[str, Tensor] = field(default_factory=dict)  # detached scalars, by name
    ious: list[Tensor] = field(default_factory=list)  # for each stage, of its RoIs; -1 where one didn't count


@dataclass(frozen=True)
class DetectionLoss:
    box_loss: str = "smooth_l1"
    box_weight: float = 1.0
    mean_over_processes: Callable[[Tensor], Tensor] = lambda count: count

    def __call__(
        self, model: FastRCNN, images: Sequence[EncodedImage], rois: Sequence[Tensor], truths: Sequence[Truth]
    ) -> Losses:
        """`rois` holds each image's sampled (R, 4) boxes."""
        losses = Losses(rois[0].new_zeros(()))
        counted = [torch.ones_like(own[:, 0], dtype=torch.bool) for own in rois]
        for index, stage in enumerate(model.stages):
            counts, all_rois, valid = [len(own) for own in rois], torch.cat(list(rois)), torch.cat(counted)
            sizes = torch.cat([image.size.expand(count, 4) for image, count in zip(images, counts, strict=True)])
            matches = Matches(*map(torch.cat, zip(*map(match, rois, truths), strict=True)))
            logits, deltas = stage(torch.cat(list(map(model.pool, images, rois))))

            labels = torch.stack([matches.labels(iou) for iou in stage.ious], dim=1).where(valid[:, None], IGNORED)
            count = self.mean_over_processes((labels[:, 0] != IGNORED).sum().float()).clamp(min=1e-3)
            class_loss = functional.cross_entropy(logits.mT, labels, ignore_index=IGNORED, reduction="sum") / count
            box_loss = self._box_loss(stage, all_rois, deltas, labels[:, 0], matches.gt_boxes, sizes) / count

            losses.total = losses.total + (class_loss + self.box_weight * box_loss) / 2**index
            prefix = f"stage{index + 1}/" if len(model.stages) > 1 else ""
            figures = {"class_loss": class_loss, "box_loss": box_loss} | _accuracy(logits[:, 0], labels[:, 0])
            losses.figures |= {prefix + name: value.detach() for name, value in figures.items()}
            losses.ious.append(matches.ious.where(valid, -1))

            if stage is not model.stages[-1]:
                refined = stage.refine(all_rois, stage.scores(logits.detach()), deltas.detach(), sizes)
                passed = valid & well_formed(refined) & (matches.ious < ALREADY_ON_TARGET)
                rois, counted = _with_ground_truth(refined.split(counts), passed.split(counts), truths)
        losses.figures["loss"] = losses.total.detach()
        return losses

    def _box_loss(
        self, stage: Stage, rois: Tensor, deltas: Tensor, labels: Tensor, gt_boxes: Tensor, sizes: Tensor
    ) -> Tensor:
        """The sum over foreground RoIs, on the deltas of each one's true class."""
        slots = stage.coder.box_classes_of(labels)
        deltas = deltas.gather(1, slots[:, None, None].expand(-1, 1, 4))[:, 0]
        if self.box_loss in box_losses.ON_BOXES:
            each = box_losses.ON_BOXES[self.box_loss](stage.coder.decode(rois, deltas, slots, sizes), gt_boxes)
        else:
            each = box_losses.ON_DELTAS[self.box_loss](deltas, stage.coder.encode(rois, gt_boxes, slots, sizes))
        return each.where(labels > 0, 0).sum()


def _with_ground_truth(
    rois: Sequence[Tensor], counted: Sequence[Tensor], truths: Sequence[Truth]
) -> tuple[list[Tensor], list[Tensor]]:
    return (
        [torch.cat([own, truth.boxes]) for own, truth in zip(rois, truths, strict=True)],
        [torch.cat([own, truth.labels > 0]) for own, truth in zip(counted, truths, strict=True)],
    )


def _accuracy(logits: Tensor, labels: Tensor) -> dict[str, Tensor]:
    foreground, correct = labels > 0, logits.argmax(dim=1) == labels
    positives, count = foreground.sum(), (labels != IGNORED).sum().clamp(min=1)
    return {
        "positives": positives.float(),
        "foreground_share": positives / count,
        "accuracy": correct.sum() / count,
        "foreground_accuracy": (correct & foreground).sum() / positives.clamp(min=1),
    }
