"""Measures the box targets of a training set, for `model.box.standardise=measured`."""

import numpy as np
import torch

from fastrcnn.config.schema import Config
from fastrcnn.data.resizing import inference_resizings
from fastrcnn.data.transforms import Transform
from fastrcnn.errors import UserError
from fastrcnn.modeling.encoded_image import EncodedImage, Extent
from fastrcnn.modeling.network import FastRCNN
from fastrcnn.ops.matching import Matches, match
from fastrcnn.proposals.source import ProposalSource
from fastrcnn.structures import LabelledSet
from fastrcnn.system.subsets import evenly_spaced
from fastrcnn.training.build import build_sampler
from fastrcnn.training.views import truth_of

MEASURED_IMAGES = 2000


def measure_box_statistics(model: FastRCNN, config: Config, train: LabelledSet, source: ProposalSource) -> None:
    """Each stage's, over the proposals that would be its foreground."""
    sampler, first = build_sampler(config), model.stages[0]
    resizing = inference_resizings(config.images, model.backbone.size_multiple)[-1]
    targets, matched = [], []
    for image in evenly_spaced(train.images, MEASURED_IMAGES):
        transform = Transform.whole((image.width, image.height), resizing.size(image.width, image.height))
        truth = truth_of(image, transform, config.data.train_on_difficult)
        rois = sampler(transform.apply_to_boxes(torch.tensor(source.of_file(image))), truth, np.random.default_rng(0))
        extent = Extent(transform.limits(), transform.zoom())
        origins = model.pooler.origins(EncodedImage([], model.backbone.strides, extent), rois)
        matched.append(match(rois, truth))
        units = first.box_units(extent)
        targets.append(first.coder.raw_targets(origins / units, matched[-1].gt_boxes / units))
    matches = Matches.joined(matched)
    for stage in model.stages:
        foreground = matches.ious >= stage.ious[0]
        if (matches.ious[foreground] < 1).sum() < 2:
            raise UserError("Too few proposals cover an object to measure box statistics. See `fastrcnn check`.")
        stage.coder.measure(torch.cat(targets)[foreground], matches.gt_labels[foreground])
