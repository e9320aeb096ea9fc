"""Says which object, if any, each RoI stands for."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from fastrcnn.ops.boxes import area, intersection, iou

IGNORED = -1  # the label of a RoI that counts in no loss
PAIRS_AT_ONCE = 2**21  # bounds the memory that a crowded image takes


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

    @classmethod
    def joined(cls, parts: Sequence["Matches"]) -> "Matches":
        fields = zip(*parts, strict=True)
        return cls(*(torch.cat(field) for field in fields))

    def labels(self, foreground_iou: float) -> Tensor:
        """(R,) the object's class, 0 for background, or IGNORED."""
        return torch.where(self.ious >= foreground_iou, self.gt_labels, self.in_ignored * IGNORED)


def match(rois: Tensor, truth: Truth) -> Matches:
    rois_at_once = max(1, PAIRS_AT_ONCE // max(1, len(truth.boxes)))
    if len(rois) > rois_at_once:
        return Matches.joined([match(part, truth) for part in rois.split(rois_at_once)])
    in_ignored = mostly_inside(rois, truth.ignored_regions)
    if len(truth.boxes) == 0:
        return Matches(rois.new_zeros(len(rois)), rois, truth.labels.new_zeros(len(rois)), in_ignored)
    ious, nearest = iou(truth.boxes[:, None], rois).nan_to_num(0).max(dim=0)
    return Matches(ious, truth.boxes[nearest], truth.labels[nearest], in_ignored)


def mostly_inside(rois: Tensor, regions: Tensor | None) -> Tensor:
    if regions is None or len(regions) == 0:
        return rois.new_zeros(len(rois), dtype=torch.bool)
    return intersection(rois[:, None], regions).amax(dim=1) >= area(rois) / 2
