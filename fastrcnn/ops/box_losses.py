"""The box losses. Each compares (R, 4) predictions with (R, 4) targets and gives (R,)."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from fastrcnn.ops.boxes import TINY, area, intersection, iou

BoxLoss = Callable[[Tensor, Tensor], Tensor]


def smooth_l1(deltas: Tensor, targets: Tensor) -> Tensor:
    return functional.smooth_l1_loss(deltas, targets, reduction="none").sum(1)


def l2(deltas: Tensor, targets: Tensor) -> Tensor:
    return (deltas - targets).square().sum(1) / 2


def log_iou(boxes: Tensor, gt_boxes: Tensor) -> Tensor:
    return -iou(boxes, gt_boxes).clamp(min=1e-6).log()


def giou(boxes: Tensor, gt_boxes: Tensor) -> Tensor:
    # torchvision's version indexes by a mask, which makes the host wait for the GPU.
    shared = intersection(boxes, gt_boxes)
    union = (area(boxes) + area(gt_boxes) - shared).clamp(min=TINY)
    hulls = torch.cat([boxes[:, :2].minimum(gt_boxes[:, :2]), boxes[:, 2:].maximum(gt_boxes[:, 2:])], dim=1)
    return 2 - shared / union - union / area(hulls).clamp(min=TINY)


ON_DELTAS: dict[str, BoxLoss] = {"smooth_l1": smooth_l1, "l2": l2}
ON_BOXES: dict[str, BoxLoss] = {"iou": log_iou, "giou": giou}
