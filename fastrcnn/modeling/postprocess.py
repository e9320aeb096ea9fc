"""From every RoI's scores and boxes to a short list of detections."""

import torch
from torch import Tensor
from torchvision.ops import batched_nms

from fastrcnn.ops.box_coder import well_formed


def select_detections(
    scores: Tensor, boxes: Tensor, score_threshold: float = 0.05, nms_iou: float = 0.3, limit: int = 100
) -> tuple[Tensor, Tensor, Tensor]:
    """Per-class NMS over scores (R, K + 1) and boxes (R, K + 1, 4). Gives boxes, scores and labels, best first."""
    rows, labels = torch.nonzero(scores[:, 1:] >= score_threshold, as_tuple=True)
    labels = labels + 1
    scores, boxes = scores[rows, labels], boxes[rows, labels]
    order = scores.argsort(descending=True, stable=True)
    order = order[well_formed(boxes[order])]
    # A box can only be suppressed by a better one, so the best few settle the first `limit` survivors exactly.
    considered = 8 * limit
    while True:
        best = order[:considered]
        kept = best[batched_nms(boxes[best], scores[best], labels[best], nms_iou)][:limit]
        if len(kept) == limit or considered >= len(order):
            return boxes[kept], scores[kept], labels[kept]
        considered *= 3
