"""From every RoI's scores and boxes to a short list of detections."""

import torch
from torch import Tensor
from torchvision.ops import batched_nms, box_iou

from fastrcnn.ops.box_coder import well_formed


def select_detections(
    scores: Tensor,
    boxes: Tensor,
    score_threshold: float = 0.05,
    nms_iou: float = 0.3,
    limit: int = 100,
    vote_iou: float | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """Per-class NMS over scores (R, K + 1) and boxes (R, K + 1, 4). Gives boxes, scores and labels, best first."""
    rows, labels = torch.nonzero(scores[:, 1:] >= score_threshold, as_tuple=True)
    candidates, confidences = boxes[rows, labels + 1], scores[rows, labels + 1]
    kept = _survivors(candidates, confidences, labels, nms_iou, limit)
    found, labels = candidates[kept], labels[kept] + 1
    return found if vote_iou is None else _vote(found, labels, scores, boxes, vote_iou), confidences[kept], labels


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


def _vote(found: Tensor, labels: Tensor, scores: Tensor, boxes: Tensor, vote_iou: float) -> Tensor:
    """Move each box to the score-weighted mean of its class's boxes that overlap it."""
    voted = torch.empty_like(found)
    for label in labels.unique().tolist():
        own = labels == label
        weights = (box_iou(found[own], boxes[:, label]) >= vote_iou) * scores[:, label].clamp(min=1e-12)
        voted[own] = weights @ boxes[:, label] / weights.sum(dim=1, keepdim=True)
    return voted
