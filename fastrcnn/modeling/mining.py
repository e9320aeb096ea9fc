"""Online hard example mining (Shrivastava et al., 2016)."""

import torch
from torch import Tensor
from torch.nn import functional
from torchvision.ops import nms

from fastrcnn.modeling.encoded_image import EncodedImage
from fastrcnn.modeling.network import FastRCNN
from fastrcnn.ops.matching import IGNORED, Truth, match

DUPLICATE_IOU = 0.7  # RoIs that overlap this much have the same loss, and would be counted twice


@torch.no_grad()
def hardest_rois(model: FastRCNN, image: EncodedImage, rois: Tensor, truth: Truth, count: int) -> Tensor:
    """At most `count` of `rois`: those that the first stage classifies worst."""
    stage = model.stages[0]
    logits, _ = stage(model.pooler(image, rois))
    labels = match(rois, truth).labels(stage.ious[0])
    losses = functional.cross_entropy(logits[:, 0], labels, ignore_index=IGNORED, reduction="none")
    return rois[nms(rois, losses, DUPLICATE_IOU)[:count]]
