"""The proposal head's loss. Each object is assigned to the cells near its centre that already box it best.

Only those cells are looked at, so the cost grows with the number of objects, not with objects times cells.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from fastrcnn.modeling.proposal_head import BINS, DensePrediction
from fastrcnn.ops.box_losses import giou
from fastrcnn.ops.boxes import centres, iou, sizes
from fastrcnn.ops.matching import Truth, mostly_inside

REACH = 3  # cells from an object's centre, on each level
CELLS_PER_OBJECT = 10
WEIGHTS = {"objectness_loss": 0.5, "box_loss": 2.5, "distribution_loss": 0.5}
LEAST_DIVISOR = 2.0  # so that a batch with hardly an object doesn't outweigh the others


class Assignment(NamedTuple):
    cells: Tensor  # (G, CELLS_PER_OBJECT)
    weights: Tensor  # the same shape: each cell's IoU with the object, or 0 where it isn't assigned after all
    objectness: Tensor  # (P,) what each cell should say


def proposal_losses(
    predictions: Sequence[DensePrediction],
    truths: Sequence[Sequence[Truth]],
    mean_over_processes: Callable[[Tensor], Tensor],
) -> dict[str, Tensor]:
    """Weighted, by name. The `truths` are those of each prediction's images."""
    sums: dict[str, list[Tensor]] = defaultdict(list)
    weights = []
    for prediction, own_truths in zip(predictions, truths, strict=True):
        objects = [truth.boxes for truth in own_truths]
        assigned = assign(prediction, objects)
        cells, own_weights = assigned.cells.flatten(), assigned.weights.flatten()
        gt_boxes = torch.cat(objects)[:, None].expand(-1, assigned.cells.shape[1], -1).flatten(0, 1)
        sums["objectness_loss"].append(_objectness_loss(prediction, assigned.objectness, own_truths))
        sums["box_loss"].append((giou(prediction.boxes(cells), gt_boxes) * own_weights).sum())
        sums["distribution_loss"].append((_distribution_loss(prediction, cells, gt_boxes) * own_weights).sum())
        weights.append(own_weights.sum())
    divisor = mean_over_processes(torch.stack(weights).sum()).clamp(min=LEAST_DIVISOR)
    return {name: WEIGHTS[name] * torch.stack(own).sum() / divisor for name, own in sums.items()}


@torch.no_grad()
def assign(prediction: DensePrediction, objects: Sequence[Tensor]) -> Assignment:
    """Task-aligned assignment (Feng et al., 2021), with a pull towards the centre. A cell serves one object."""
    gt_boxes = torch.cat(list(objects))
    first_cells = [first.expand(len(own)) for first, own in zip(prediction.first_cells(), objects, strict=True)]
    cells, on_the_map = _cells_near(prediction, centres(gt_boxes))
    cells += torch.cat(first_cells)[:, None]
    finest = prediction.levels[0].stride
    halves = sizes(gt_boxes)[:, None] / 2
    offsets = (prediction.points[cells][..., :2] - centres(gt_boxes)[:, None]).abs()
    inside = on_the_map & (offsets <= halves.clamp(min=finest / 2)).all(dim=2)  # the smallest object gets a cell too

    ious = iou(prediction.boxes(cells), gt_boxes[:, None])
    centrality = (-2 * (offsets / halves.clamp(min=finest)).square().sum(dim=2)).exp()
    alignment = prediction.logits[cells].sigmoid().sqrt() * ious**3 * centrality
    best = alignment.where(inside, -1).topk(CELLS_PER_OBJECT, dim=1).indices
    cells, ious = cells.gather(1, best), (ious * inside).gather(1, best)

    objectness = torch.zeros_like(prediction.logits).scatter_reduce(0, cells.flatten(), ious.flatten(), "amax")
    return Assignment(cells, ious * (ious == objectness[cells]), objectness)


def _cells_near(prediction: DensePrediction, points: Tensor) -> tuple[Tensor, Tensor]:
    """(G, M) the first image's cells within reach of each point, and whether each is on its map."""
    steps = torch.arange(-REACH, REACH + 1, device=points.device)
    cells, on_the_map, first = [], [], 0
    for width, height, stride in prediction.levels:
        nearest = (points / stride).long()
        xs, ys = nearest[:, 0, None, None] + steps, nearest[:, 1, None, None] + steps[:, None]
        on_the_map.append(((xs >= 0) & (xs < width) & (ys >= 0) & (ys < height)).flatten(1))
        cells.append((first + ys.clamp(0, height - 1) * width + xs.clamp(0, width - 1)).flatten(1))
        first += width * height
    return torch.cat(cells, dim=1), torch.cat(on_the_map, dim=1)


def _objectness_loss(prediction: DensePrediction, objectness: Tensor, truths: Sequence[Truth]) -> Tensor:
    xy = prediction.points[: len(objectness) // len(truths), :2]
    cells = torch.cat([xy - 0.5, xy + 0.5], dim=1)
    in_ignored = torch.cat([mostly_inside(cells, truth.ignored_regions) for truth in truths])
    counted = (objectness > 0) | ~in_ignored
    return functional.binary_cross_entropy_with_logits(prediction.logits, objectness, counted.float(), reduction="sum")


def _distribution_loss(prediction: DensePrediction, cells: Tensor, gt_boxes: Tensor) -> Tensor:
    """Cross-entropy with the two bins on either side of each true distance."""
    xy, strides = prediction.points[cells].split([2, 1], dim=1)
    distances = (torch.cat([xy - gt_boxes[:, :2], gt_boxes[:, 2:] - xy], dim=1) / strides).clamp(0, BINS - 1)
    bins = torch.arange(BINS, device=cells.device)
    shares = (1 - (distances[:, :, None] - bins).abs()).clamp(min=0)
    return -(prediction.side_logits[cells].log_softmax(dim=2) * shares).sum(dim=2).mean(dim=1)
