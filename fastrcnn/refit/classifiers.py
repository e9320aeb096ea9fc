"""Replaces one stage's softmax with R-CNN's SVMs."""

import torch
from torch import Tensor

from fastrcnn.modeling.stage import Stage
from fastrcnn.modeling.variants.refitted_layers import SvmClassifier
from fastrcnn.ops.matching import IGNORED, Truth, match
from fastrcnn.refit.linear import feature_scale
from fastrcnn.refit.samples import ClassSamples, rows_that_fit
from fastrcnn.refit.stage_examples import StageExamples
from fastrcnn.refit.svm import MinedSvm, fit_sigmoid
from fastrcnn.system.console import say

NEGATIVE_IOU = 0.3
POSITIVES, NEGATIVES, CALIBRATION_ROIS = 5000, 20_000, 5000  # the most for a class
NEVER = -30.0  # the logit of a class without examples


def refit_svms(stage: Stage, examples: StageExamples) -> None:
    classes, width = examples.classes, stage.classifier.in_features
    positives, minibatches = _positives_and_minibatches(stage, examples)
    labels = range(len(classes) + 1)
    scale = feature_scale(torch.cat([minibatches.features(label).norm(dim=1) for label in labels]))
    room = rows_that_fit(2 * len(classes), width, NEGATIVES)
    svms = {label: MinedSvm(positives.features(label), scale, room) for label in labels if positives.seen[label]}
    _mine(svms, examples)

    # Each of the integral loss's classifiers gets the same SVMs.
    classifier = SvmClassifier(width, stage.classifier.out_features).to(stage.classifier.weight.device)
    weights = classifier.weight.zero_().view(-1, len(labels), width)
    biases = classifier.bias.fill_(NEVER).view(-1, len(labels))
    for label, name in enumerate(classes, start=1):
        if svm := svms.get(label):
            slope, offset = _calibrate(svm, label, minibatches)
            weights[:, label], biases[:, label] = slope * svm.weight, slope * svm.bias + offset
        else:
            say(f"Note: data.train has no {name}, so it will not be detected.")
    stage.classifier = classifier


def _positives_and_minibatches(stage: Stage, examples: StageExamples) -> tuple[ClassSamples, ClassSamples]:
    """By class: the features of the objects themselves, and of RoIs such as the softmax was trained on."""
    count, width = len(examples.classes) + 1, stage.classifier.in_features
    positives, minibatches = (
        ClassSamples(count, width, rows_that_fit(4 * count, width, at_most), examples.seed)
        for at_most in (POSITIVES, CALIBRATION_ROIS)
    )
    for image, rois, truth in examples.each(lambda candidates: candidates.minibatch, "Positives"):
        labels = match(rois, truth).labels(stage.ious[0])
        features = examples.hidden(image, torch.cat([truth.boxes, rois[labels != IGNORED]]))
        positives.add(truth.labels, features[: len(truth.boxes)])
        minibatches.add(labels[labels != IGNORED], features[len(truth.boxes) :])
    return positives, minibatches


def _mine(svms: dict[int, MinedSvm], examples: StageExamples) -> None:
    for image, rois, truth in examples.each(lambda candidates: candidates.proposals, "Hard negatives"):
        features = examples.hidden(image, rois).float().cpu()
        for label, svm in svms.items():
            svm.mine(features, _is_negative(rois, truth, label).cpu())
    for svm in svms.values():
        svm.fit()


def _is_negative(rois: Tensor, truth: Truth, label: int) -> Tensor:
    own = truth.labels == label
    return match(rois, Truth(truth.boxes[own], truth.labels[own], truth.ignored_regions)).labels(NEGATIVE_IOU) == 0


def _calibrate(svm: MinedSvm, label: int, minibatches: ClassSamples) -> tuple[float, float]:
    """On the softmax's own mix of RoIs, so that a score threshold means what it did."""
    margins = [svm.margins(minibatches.features(other)) for other in range(len(minibatches.seen))]
    kept = torch.tensor([len(own) for own in margins])
    labels = torch.repeat_interleave(kept)
    return fit_sigmoid(torch.cat(margins), labels == label, (torch.tensor(minibatches.seen) / kept)[labels])
