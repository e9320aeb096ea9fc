"""Turns boxes into regression targets and back."""

import math

import torch
from torch import Tensor, nn

from fastrcnn.ops.boxes import centres, sizes

MAX_LOG_GROWTH = math.log(1000 / 16)  # keeps exp() finite on a wild prediction
SMALLEST_SIDE = 1e-3  # keeps the targets of a collapsed box finite


class BoxCoder(nn.Module):
    """R-CNN's deltas, standardised by a mean and a std for each of `box_classes`: K + 1, or 1 for all classes."""

    mean: Tensor
    std: Tensor

    def __init__(self, box_classes: int, stds: tuple[float, ...] = (0.1, 0.1, 0.2, 0.2)) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(box_classes, 4))
        self.register_buffer("std", torch.tensor([stds] * box_classes))

    def box_classes_of(self, labels: Tensor) -> Tensor:
        """The row that each class uses: its own, or the only one where boxes are class-agnostic."""
        return labels.clamp(0, len(self.mean) - 1)

    def encode(self, rois: Tensor, boxes: Tensor, box_classes: Tensor) -> Tensor:
        return (self.raw_targets(rois, boxes) - self.mean[box_classes]) / self.std[box_classes]

    def decode(self, rois: Tensor, deltas: Tensor, box_classes: Tensor) -> Tensor:
        return self.moved(rois, deltas * self.std[box_classes] + self.mean[box_classes])

    def raw_targets(self, rois: Tensor, boxes: Tensor) -> Tensor:
        """What moves `rois` (..., 4) onto `boxes`."""
        roi_sizes = sizes(rois).clamp(min=SMALLEST_SIDE)
        shifts = (centres(boxes) - centres(rois)) / roi_sizes
        growths = sizes(boxes).clamp(min=SMALLEST_SIDE) / roi_sizes
        return torch.cat([shifts, growths.log()], dim=-1)

    def moved(self, rois: Tensor, raw_targets: Tensor) -> Tensor:
        roi_sizes = sizes(rois).clamp(min=SMALLEST_SIDE)
        new_centres = centres(rois) + raw_targets[..., :2] * roi_sizes
        halves = roi_sizes * raw_targets[..., 2:].clamp(max=MAX_LOG_GROWTH).exp() / 2
        return torch.cat([new_centres - halves, new_centres + halves], dim=-1)

    def measure(self, raw_targets: Tensor, labels: Tensor, prior_count: int = 20) -> None:
        """Set the statistics from examples. A rare class leans on those of all classes, so one box is enough."""
        overall_mean, overall_variance = raw_targets.mean(0), raw_targets.var(0, correction=0)
        for box_class in range(len(self.mean)):
            own = raw_targets[self.box_classes_of(labels) == box_class]
            count = len(own) + prior_count
            mean = (own.sum(0) + prior_count * overall_mean) / count
            variance = ((own - mean).square().sum(0) + prior_count * overall_variance) / count
            self.mean[box_class] = mean
            self.std[box_class] = variance.sqrt().clamp(min=1e-3)
