"""Turns boxes into regression targets and back."""

import math
from typing import Literal

import torch
from torch import Tensor, nn

TargetKind = Literal["deltas", "absolute", "normalised"]
MAX_LOG_GROWTH = math.log(1000 / 16)  # keeps exp() finite on a wild prediction


class BoxCoder(nn.Module):
    """Targets of one `kind`, standardised by a mean and a std for each of `slots` classes."""

    mean: Tensor
    std: Tensor

    def __init__(self, slots: int, stds: tuple[float, ...] = (0.1, 0.1, 0.2, 0.2), kind: TargetKind = "deltas") -> None:
        super().__init__()
        self.kind = kind
        self.register_buffer("mean", torch.zeros(slots, 4))
        self.register_buffer("std", torch.tensor(stds).repeat(slots, 1))

    def box_classes_of(self, labels: Tensor) -> Tensor:
        """The row that each class uses: its own, or the only one where boxes are class-agnostic."""
        return labels.clamp(0, len(self.mean) - 1)

    def raw_targets(self, rois: Tensor, boxes: Tensor, image_size: Tensor) -> Tensor:
        """What moves `rois` (..., 4) onto `boxes`. `image_size` (..., 4) is width, height, width, height."""
        if self.kind != "deltas":
            return (boxes - rois) / (image_size if self.kind == "normalised" else 1)
        (roi_centres, roi_sizes), (centres, sizes) = centres_and_sizes(rois), centres_and_sizes(boxes)
        return torch.cat([(centres - roi_centres) / roi_sizes, (sizes / roi_sizes).log()], dim=-1)

    def encode(self, rois: Tensor, boxes: Tensor, slots: Tensor, image_size: Tensor) -> Tensor:
        return (self.raw_targets(rois, boxes, image_size) - self.mean[slots]) / self.std[slots]

    def decode(self, rois: Tensor, deltas: Tensor, slots: Tensor, image_size: Tensor) -> Tensor:
        raw = deltas * self.std[slots] + self.mean[slots]
        if self.kind != "deltas":
            return rois + raw * (image_size if self.kind == "normalised" else 1)
        centres, sizes = centres_and_sizes(rois)
        centres = centres + raw[..., :2] * sizes
        halves = sizes * raw[..., 2:].clamp(max=MAX_LOG_GROWTH).exp() / 2
        return torch.cat([centres - halves, centres + halves], dim=-1)

    def measure(self, raw_targets: Tensor, labels: Tensor, prior_count: int = 20) -> None:
        """Set the statistics from examples. A rare class leans on those of all classes, so one box is enough."""
        overall_mean, overall_variance = raw_targets.mean(0), raw_targets.var(0, correction=0)
        for slot in range(len(self.mean)):
            own = raw_targets[self.box_classes_of(labels) == slot]
            count = len(own) + prior_count
            self.mean[slot] = mean = (own.sum(0) + prior_count * overall_mean) / count
            variance = ((own - mean).square().sum(0) + prior_count * overall_variance) / count
            self.std[slot] = variance.sqrt().clamp(min=1e-3)


def centres_and_sizes(boxes: Tensor) -> tuple[Tensor, Tensor]:
    # The floor keeps the targets of a collapsed box finite.
    return (boxes[..., :2] + boxes[..., 2:]) / 2, (boxes[..., 2:] - boxes[..., :2]).clamp(min=1e-3)


def grow(boxes: Tensor, fraction: float) -> Tensor:
    if not fraction:
        return boxes
    margins = (boxes[..., 2:] - boxes[..., :2]) * (fraction / 2)
    return torch.cat([boxes[..., :2] - margins, boxes[..., 2:] + margins], dim=-1)


def clip(boxes: Tensor, image_size: Tensor) -> Tensor:
    return boxes.clamp(min=0).minimum(image_size)


def well_formed(boxes: Tensor) -> Tensor:
    return (boxes[..., 2:] > boxes[..., :2]).all(dim=-1)
