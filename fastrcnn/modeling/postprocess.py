"""From every RoI's scores and boxes to a short list of detections."""

import numpy as np
import torch
from torch import Tensor
from torchvision.ops import batched_nms, box_iou

from fastrcnn.ops.box_coder import well_formed

SOFT_CANDIDATES = 4  # times the limit


def select_detections(
    scores: Tensor,
    boxes: Tensor,
    score_threshold: float = 0.05,
    nms_iou: float = 0.3,
    limit: int = 100,
    soft_sigma: float | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """Per-class NMS over scores (R, K + 1) and boxes (R, K + 1, 4). Gives boxes, scores and labels, best first."""
    rows, labels = torch.nonzero(scores[:, 1:] >= score_threshold, as_tuple=True)
    labels = labels + 1
    boxes, scores = boxes[rows, labels], scores[rows, labels]
    kept = _survivors(boxes, scores, labels, nms_iou, limit * (SOFT_CANDIDATES if soft_sigma else 1))
    boxes, scores, labels = boxes[kept].cpu(), scores[kept].cpu(), labels[kept].cpu()
    if soft_sigma:
        scores = _softened(boxes, scores, labels, soft_sigma)
    order = scores.argsort(descending=True, stable=True)[:limit]
    order = order[scores[order] >= score_threshold]
    return boxes[order], scores[order], labels[order]


def _survivors(boxes: Tensor, scores: Tensor, labels: Tensor, nms_iou: float, limit: int) -> Tensor:
    order = scores.argsort(descending=True, stable=True)
    order = order[well_formed(boxes[order])]
    # A box can only be suppressed by a better one, so the best few settle the first `limit` survivors exactly.
    considered = 8 * limit
    while True:
        best = order[:considered]
        kept = best[batched_nms(boxes[best], scores[best], labels[best], nms_iou)][:limit]
        if len(kept) == limit or considered >= len(order):
            return kept
        considered *= 3


def _softened(boxes: Tensor, scores: Tensor, labels: Tensor, sigma: float) -> Tensor:
    """Gaussian soft-NMS: the best box left keeps its score, and lowers those of its class by their overlap with it."""
    softened = scores.numpy().copy()
    for label in labels.unique():
        own = torch.nonzero(labels == label)[:, 0]
        decay = (box_iou(boxes[own], boxes[own]).square() / -sigma).exp().numpy()
        rows, pending = own.numpy(), scores[own].numpy()
        for _ in rows:
            best = pending.argmax()
            softened[rows[best]], pending[best] = pending[best], -1
            np.multiply(pending, decay[best], out=pending, where=pending > 0)
    return torch.from_numpy(softened)
