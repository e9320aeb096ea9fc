"""Picks the RoIs that one image gives to a minibatch."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from fastrcnn.ops.boxes import sizes
from fastrcnn.ops.matching import Truth, match


@dataclass(frozen=True)
class RoiSampler:
    rois_per_image: int = 64
    foreground_fraction: float = 0.25
    foreground_iou: float = 0.5
    background_iou: float = 0.1
    far_background_fraction: float = 0.0

    def __call__(self, proposals: Tensor, truth: Truth, rng: np.random.Generator) -> Tensor:
        """(R, 4), foreground first, without replacement. Background fills in for missing foreground."""
        candidates = torch.cat([truth.boxes, proposals])
        matches = match(candidates, truth)
        labels = matches.labels(self.foreground_iou).numpy()
        is_near = matches.ious.numpy() >= self.background_iou
        foreground, near, far = (
            rng.permutation(np.flatnonzero(mask))
            for mask in (labels > 0, (labels == 0) & is_near, (labels == 0) & ~is_near)
        )
        foreground = foreground[: max(1, round(self.rois_per_image * self.foreground_fraction))]
        room = self.rois_per_image - len(foreground)
        if self.far_background_fraction or len(truth.boxes) == 0:
            far = far[: max(round(room * self.far_background_fraction), room - len(near))]
        else:
            far = far[:0]
        return candidates[np.concatenate([foreground, near[: room - len(far)], far])]


def jittered_boxes(gt_boxes: Tensor, count: int, rng: np.random.Generator) -> Tensor:
    """`count` objects drawn at random, with each side moved by about a tenth of the box. None if there are none."""
    if len(gt_boxes) == 0:
        return gt_boxes
    boxes = gt_boxes[rng.integers(len(gt_boxes), size=count)]
    shifts = rng.normal(0, 0.1, (count, 4)).clip(-0.3, 0.3).astype(np.float32)
    return boxes + sizes(boxes).repeat(1, 2) * torch.from_numpy(shifts)
