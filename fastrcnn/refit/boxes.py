"""Refits one stage's box regressors: R-CNN's ridge regression, or Fast R-CNN's stage-wise box layer."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from fastrcnn.modeling.encoded_image import EncodedImage
from fastrcnn.modeling.stage import Regressor, Stage
from fastrcnn.modeling.variants.refitted_layers import RidgeRegressor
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
    width = next(stage.fc6.parameters()).shape[1]
    pairs = _pairs(stage, examples, examples.pooled, width, max(RIDGE_IOU, stage.ious[0]), RIDGE_PAIRS)
    _refit(stage, RidgeRegressor(width, stage.coder.std.numel()), pairs, fit_ridge, examples.classes)


def refit_box_layer(stage: Stage, examples: StageExamples) -> None:
    width = stage.classifier.in_features
    pairs = _pairs(stage, examples, examples.hidden, width, stage.ious[0], BOX_LAYER_PAIRS)
    _refit(stage, Regressor(width, stage.coder.std.numel()), pairs, fit_smooth_l1, examples.classes)


def _pairs(
    stage: Stage,
    examples: StageExamples,
    features_of: Callable[[EncodedImage, Tensor], Tensor],
    width: int,
    iou: float,
    at_most: int,
) -> ClassSamples:
    """For each box class, the features and standardised targets of RoIs that overlap an object by `iou`."""

    def near_objects(candidates: Candidates) -> Tensor:
        ious = match(candidates.proposals, candidates.truth).ious
        return candidates.proposals[ious >= (WITHIN_REACH if examples.index else iou)]

    count = len(stage.coder.mean)
    pairs = ClassSamples(count, width, rows_that_fit(count, width, at_most), examples.seed)
    for image, rois, truth in examples.each(near_objects, "Box pairs"):
        rois = torch.cat([truth.boxes, rois[match(rois, truth).ious >= iou]])
        if len(rois):
            matches = match(rois, truth)
            origins = examples.pipeline.model.pooler.origins(image, rois)
            targets = stage.encode(image.extent, origins, matches.gt_boxes, matches.gt_labels)
            pairs.add(stage.coder.box_classes_of(matches.gt_labels), features_of(image, rois), targets)
    return pairs


def _refit(
    stage: Stage, layer: Regressor, pairs: ClassSamples, fit: Callable[[Tensor, Tensor], Affine], classes: Sequence[str]
) -> None:
    coder = stage.coder
    layer.to(coder.std.device)
    weights, biases = layer.weight.zero_().unflatten(0, (-1, 4)), layer.bias.view(-1, 4)
    biases.copy_(-coder.mean / coder.std)  # which decodes to no move at all
    for box_class, seen in enumerate(pairs.seen):
        if seen:
            weights[box_class], biases[box_class] = fit(pairs.features(box_class), pairs.targets(box_class))
        elif box_class:
            say(f"Note: data.train has no {classes[box_class - 1]}, so its boxes stay unmoved.")
    stage.regressor = layer
