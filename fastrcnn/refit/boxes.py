"""Refits one stage's box regressors: R-CNN's ridge regression, or Fast R-CNN's stage-wise box layer."""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from fastrcnn.modeling.backbones.fast_layers import Float32Linear
from fastrcnn.modeling.poolers import EncodedImage
from fastrcnn.modeling.stage import Stage
from fastrcnn.ops.matching import match
from fastrcnn.refit.linear import Affine
from fastrcnn.refit.regression import fit_ridge, fit_smooth_l1
from fastrcnn.refit.samples import ClassSamples, rows_that_fit
from fastrcnn.refit.stage_examples import Candidates, StageExamples
from fastrcnn.system.console import say

RIDGE_IOU = 0.6
RIDGE_PAIRS, BOX_LAYER_PAIRS = 4096, 20_000  # the most for a class; ridge's time grows with their square
WITHIN_REACH = 0.3  # earlier stages seldom bring a proposal of lower IoU onto an object


def refit_ridge(stage: Stage, examples: StageExamples) -> None:
    model = examples.predictor.model
    width, iou = model.pooler.bins * model.backbone.channels, max(RIDGE_IOU, stage.ious[0])
    _refit(stage, examples, _pairs(stage, examples, examples.pooled, width, iou, RIDGE_PAIRS), fit_ridge)
    stage.kinds = replace(stage.kinds, regressor="ridge")


def refit_box_layer(stage: Stage, examples: StageExamples) -> None:
    pairs = _pairs(stage, examples, examples.hidden, stage.classifier.in_features, stage.ious[0], BOX_LAYER_PAIRS)
    _refit(stage, examples, pairs, fit_smooth_l1)
    stage.kinds = replace(stage.kinds, regressor="learned")


def _pairs(
    stage: Stage,
    examples: StageExamples,
    features_of: Callable[[EncodedImage, Tensor], Tensor],
    width: int,
    iou: float,
    at_most: int,
) -> ClassSamples:
    """For each of the coder's slots, the features and standardised targets of RoIs that overlap an object by `iou`."""

    def near_objects(candidates: Candidates) -> Tensor:
        ious = match(candidates.proposals, candidates.truth).ious
        return candidates.proposals[ious >= (WITHIN_REACH if examples.index else iou)]

    count = len(stage.coder.mean)
    pairs = ClassSamples(count, width, rows_that_fit(count, width, at_most), examples.predictor.config.seed)
    for image, rois, truth in examples.each(near_objects, "Box pairs"):
        rois = torch.cat([truth.boxes, rois[match(rois, truth).ious >= iou]])
        if len(rois):
            matches = match(rois, truth)
            slots = stage.coder.box_classes_of(matches.gt_labels)
            pairs.add(slots, features_of(image, rois), stage.coder.encode(rois, matches.gt_boxes, slots, image.size))
    return pairs


def _refit(stage: Stage, examples: StageExamples, pairs: ClassSamples, fit: Callable[[Tensor, Tensor], Affine]) -> None:
    coder = stage.coder
    layer = Float32Linear(pairs.features(0).shape[1], coder.std.numel(), device=coder.std.device)
    weights, biases = layer.weight.zero_().unflatten(0, (-1, 4)), layer.bias.view(-1, 4)
    biases.copy_(-coder.mean / coder.std)  # which decodes to no move at all
    for slot, seen in enumerate(pairs.seen):
        if seen:
            weights[slot], biases[slot] = fit(pairs.features(slot), pairs.targets(slot))
        elif slot:
            say(f"Note: data.train has no {examples.predictor.classes[slot - 1]}, so its boxes stay unmoved.")
    stage.regressor = layer
