"""Replaces one stage's softmax with R-CNN's SVMs."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain, zip_longest

import numpy as np
import torch
from torch import Tensor

from fastrcnn.modeling.stage import Stage
from fastrcnn.modeling.variants.refitted_layers import SvmClassifier
from fastrcnn.ops.matching import IGNORED, Truth, match
from fastrcnn.refit.linear import feature_scale
from fastrcnn.refit.samples import ClassSamples, rows_that_fit
from fastrcnn.refit.stage_examples import StageExamples
from fastrcnn.refit.svm import MinedSvm, fit_sigmoid
from fastrcnn.structures import Annotations
from fastrcnn.system.console import say

NEGATIVE_IOU = 0.3
POSITIVES, NEGATIVES, CALIBRATION_ROIS = 5000, 20_000, 5000  # the most for a class
FEWEST_MINED_IMAGES, MINED_IMAGES_A_CLASS = 500, 40
NEVER = -30.0  # the logit of a class without examples


def refit_svms(stage: Stage, examples: StageExamples) -> None:
    classes, width = examples.classes, stage.classifier.in_features
    images = _classes_in_turn(examples.images, examples.seed)
    mined = images[: max(FEWEST_MINED_IMAGES, MINED_IMAGES_A_CLASS * len(classes))]
    examples = replace(examples, images=images)  # the mined ones come first, so they are the ones cached
    positives, minibatches = _positives_and_minibatches(stage, examples)
    labels = range(len(classes) + 1)
    scale = feature_scale(torch.cat([minibatches.features(label).norm(dim=1) for label in labels]))
    room = rows_that_fit(2 * len(classes), width, NEGATIVES)
    svms = {
        label: MinedSvm(positives.features(label), scale, room, negative_weight=len(images) / len(mined))
        for label in labels
        if positives.seen[label]
    }
    _mine(svms, replace(examples, images=mined))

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


def _classes_in_turn(images: Sequence[Annotations], seed: int) -> list[Annotations]:
    """Shuffled so that the first few hold every class, and images without objects."""
    by_class = defaultdict(list)
    for index in np.random.default_rng(seed).permutation(len(images)).tolist():
        for label in np.unique(images[index].labels).tolist() or [0]:
            by_class[label].append(index)
    in_turn = dict.fromkeys(chain.from_iterable(zip_longest(*by_class.values())))
    return [images[index] for index in in_turn if index is not None]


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
        # No object has label 0, so its negatives are those of every class that the image lacks.
        negatives = {label: _is_negative(rois, truth, label).cpu() for label in {0, *truth.labels.tolist()}}
        for label, svm in svms.items():
            svm.mine(features, negatives.get(label, negatives[0]))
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
