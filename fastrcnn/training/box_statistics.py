"""Measures the box targets of a training set, for `model.box.standardise=measured`."""

import numpy as np
import torch

from fastrcnn.config.schema import Config
from fastrcnn.errors import UserError
from fastrcnn.modeling.network import FastRCNN
from fastrcnn.ops.matching import match
from fastrcnn.structures import LabelledSet
from fastrcnn.system.subsets import evenly_spaced
from fastrcnn.training.examples import ProposalsOf, sample_rois

MEASURED_IMAGES = 2000


def measure_box_statistics(model: FastRCNN, config: Config, train: LabelledSet, proposals_of: ProposalsOf) -> None:
    """Each stage's, over the proposals that would be its foreground."""
    pairs = []
    for image in evenly_spaced(train.images, MEASURED_IMAGES):
        rois, truth = sample_rois(config, image, proposals_of(image), np.random.default_rng(0))
        matches = match(rois, truth)
        sizes = torch.tensor([image.width, image.height] * 2).expand(len(rois), 4)
        pairs.append((rois, matches.gt_boxes, sizes, matches.gt_labels, matches.ious))
    rois, gt_boxes, sizes, labels, ious = map(torch.cat, zip(*pairs, strict=True))
    for stage in model.stages:
        foreground = ious >= stage.ious[0]
        if (ious[foreground] < 1).sum() < 2:
            raise UserError("Too few proposals cover an object to measure box statistics. See `fastrcnn check`.")
        stage.coder.measure(stage.coder.raw_targets(rois, gt_boxes, sizes)[foreground], labels[foreground])
