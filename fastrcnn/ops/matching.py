"""Says which object, if any, each RoI stands for."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torchvision.ops import box_area, box_iou

IGNORED = -1


class Truth(NamedTuple):
    """One image's objects."""

    boxes: Tensor  # (G, 4)
    labels: Tensor  # (G,) in 1..K
    ignored_regions: Tensor | None = None  # (I, 4): crowds and difficult objects

    def map(self, move: Callable[[Tensor], Tensor]) -> "Truth":
        regions = self.ignored_regions
        return Truth(move(self.boxes), move(self.labels), None if regions is None else move(regions))


class Matches(NamedTuple):
    ious: Tensor  # (R,) with the nearest object
    gt_boxes: Tensor  # (R, 4)
    gt_labels: Tensor  # (R,)
    in_ignored: Tensor  # (R,) whether half of the RoI or more lies in an ignored region

    def labels(self, foreground_iou: float) -> Tensor:
        """(R,) the object's class, 0 for background, or IGNORED."""
        return torch.where(self.ious >= foreground_iou, self.gt_labels, self.in_ignored * IGNORED)


def match(rois: Tensor, truth: Truth) -> Matches:
    in_ignored = _mostly_inside(rois, truth.ignored_regions)
    if len(truth.boxes) == 0:
        return Matches(rois.new_zeros(len(rois)), rois, truth.labels.new_zeros(len(rois)), in_ignored)
    ious, nearest = box_iou(truth.boxes, rois).nan_to_num(0).max(dim=0)
    return Matches(ious, truth.boxes[nearest], truth.labels[nearest], in_ignored)


def _mostly_inside(rois: Tensor, regions: Tensor | None) -> Tensor:
    if regions is None or len(regions) == 0:
        return rois.new_zeros(len(rois), dtype=torch.bool)
    sides = rois[:, None, 2:].minimum(regions[:, 2:]) - rois[:, None, :2].maximum(regions[:, :2])
    return sides.clamp(min=0).prod(dim=2).amax(dim=1) >= box_area(rois) / 2
