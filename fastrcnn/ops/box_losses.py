"""The box losses. Each compares (R, 4) predictions with (R, 4) targets and gives (R,)."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from fastrcnn.ops.box_coder import centres_and_sizes

BoxLoss = Callable[[Tensor, Tensor], Tensor]


def smooth_l1(deltas: Tensor, targets: Tensor) -> Tensor:
    return functional.smooth_l1_loss(deltas, targets, reduction="none").sum(1)


def l2(deltas: Tensor, targets: Tensor) -> Tensor:
    return (deltas - targets).square().sum(1) / 2


def iou(boxes: Tensor, gt_boxes: Tensor) -> Tensor:
    intersection, union = _intersection_and_union(boxes, gt_boxes)
    return -(intersection / union).clamp(min=1e-6).log()


def giou(boxes: Tensor, gt_boxes: Tensor) -> Tensor:
    # torchvision's version indexes by a mask, which makes the host wait for the GPU.
    intersection, union = _intersection_and_union(boxes, gt_boxes)
    hull = _area(torch.cat([boxes[:, :2].minimum(gt_boxes[:, :2]), boxes[:, 2:].maximum(gt_boxes[:, 2:])], dim=1))
    return 2 - intersection / union - union / hull


def _area(boxes: Tensor) -> Tensor:
    sizes = centres_and_sizes(boxes)[1]
    return sizes[:, 0] * sizes[:, 1]


def _intersection_and_union(boxes: Tensor, others: Tensor) -> tuple[Tensor, Tensor]:
    sides = (boxes[:, 2:].minimum(others[:, 2:]) - boxes[:, :2].maximum(others[:, :2])).clamp(min=0)
    intersection = sides[:, 0] * sides[:, 1]
    return intersection, _area(boxes) + _area(others) - intersection


ON_DELTAS: dict[str, BoxLoss] = {"smooth_l1": smooth_l1, "l2": l2}
ON_BOXES: dict[str, BoxLoss] = {"iou": iou, "giou": giou}
