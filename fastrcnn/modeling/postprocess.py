"""From every RoI's scores and boxes to a short list of detections."""

import numpy as np
import torch
from torch import Tensor
from torchvision.ops import nms

from fastrcnn.ops.boxes import iou, well_formed
from fastrcnn.ops.matching import PAIRS_AT_ONCE

# Without a limit of its own, an image keeps `usual_limit` detections, or twice as many as score `PLAUSIBLE`.
PLAUSIBLE = 0.2
WEAK_CANDIDATES = 5000  # NMS sees the plausible boxes and so many more, which hold far more survivors than are kept
SOFT_CANDIDATES = 4  # times the limit


def select_detections(
    scores: Tensor,
    boxes: Tensor,
    score_threshold: float = 0.05,
    nms_iou: float = 0.3,
    limit: int | None = None,
    soft_sigma: float | None = None,
    voting_iou: float | None = None,
    usual_limit: int = 100,
) -> tuple[Tensor, Tensor, Tensor]:
    """Per-class NMS over scores (R, K + 1) and boxes (R, K + 1, 4). Gives boxes, scores and labels, best first."""
    boxes, scores, labels = _candidates(scores, boxes, score_threshold, limit or usual_limit)
    apart = boxes + (labels * _extent(boxes))[:, None]  # so classes never overlap
    kept = nms(apart, scores, nms_iou)
    kept_scores = scores[kept]
    if soft_sigma:
        kept, kept_scores = _soft_nms(apart, scores, kept, soft_sigma, limit or usual_limit, may_grow=limit is None)
    is_chosen = (_ranks(kept) < (limit or _limit_for(kept_scores, usual_limit))) & (kept_scores >= score_threshold)
    kept, kept_scores = kept[is_chosen], kept_scores[is_chosen]
    kept_boxes = _voted(apart[kept], apart, boxes, scores, voting_iou) if voting_iou else boxes[kept]
    return kept_boxes, kept_scores, labels[kept]


def _candidates(scores: Tensor, boxes: Tensor, threshold: float, limit: int) -> tuple[Tensor, Tensor, Tensor]:
    """One row for each RoI and class that NMS should see."""
    classes = scores.shape[1] - 1
    scores, boxes = scores[:, 1:].flatten(), boxes[:, 1:].flatten(0, 1)
    rows = torch.nonzero((scores >= threshold) & well_formed(boxes))[:, 0]
    rows = rows[scores[rows].argsort(descending=True, stable=True)]
    rows = rows[_ranks(rows) < (scores >= PLAUSIBLE).sum() + WEAK_CANDIDATES + 8 * limit]
    return boxes[rows], scores[rows], rows % classes + 1


def _extent(boxes: Tensor) -> Tensor:
    return torch.cat([boxes.flatten(), boxes.new_zeros(1)]).max() + 1


def _ranks(rows: Tensor) -> Tensor:
    return torch.arange(rows.shape[0], device=rows.device)


def _limit_for(scores: Tensor, usual_limit: int) -> Tensor:
    return (2 * (scores >= PLAUSIBLE).sum()).clamp(min=usual_limit)


def _voted(kept: Tensor, voters: Tensor, boxes: Tensor, scores: Tensor, voting_iou: float) -> Tensor:
    """Box voting: each kept box becomes the mean of those that overlap it. Weights fade in, so that it never jumps."""

    def vote(own: Tensor) -> Tensor:
        weights = (iou(own[:, None], voters) - voting_iou).clamp(min=0) * scores.square()
        return weights @ boxes / weights.sum(dim=1, keepdim=True).clamp(min=1e-30)

    if torch.compiler.is_compiling():
        return vote(kept)
    return torch.cat([vote(part) for part in kept.split(max(1, PAIRS_AT_ONCE // max(1, len(voters))))])


def _soft_nms(
    boxes: Tensor, scores: Tensor, kept: Tensor, sigma: float, limit: int, may_grow: bool
) -> tuple[Tensor, Tensor]:
    """The best of the rows `kept`, in their new order, and their new scores. A crowd takes more rows."""
    while True:
        rows = kept[: SOFT_CANDIDATES * limit]
        softened, order = _softened(boxes[rows], scores[rows], sigma).sort(descending=True, stable=True)
        needed = int(_limit_for(softened, limit))
        if not may_grow or needed == limit or len(rows) == len(kept):
            return rows[order], softened
        limit = needed


def _softened(boxes: Tensor, scores: Tensor, sigma: float) -> Tensor:
    """Gaussian soft-NMS: the best box left keeps its score, and lowers the others' by their overlap with it."""
    corners, pending = boxes.cpu().numpy(), scores.cpu().numpy().copy()
    softened = np.zeros_like(pending)
    for _ in range(len(pending)):
        best = pending.argmax()
        softened[best], pending[best] = pending[best], -np.inf
        near = np.flatnonzero((corners[:, 0] < corners[best, 2]) & (corners[:, 2] > corners[best, 0]) & (pending > 0))
        pending[near] *= np.exp(-(iou(corners[near], corners[best]) ** 2) / sigma)
    return torch.from_numpy(softened).to(scores.device)
