"""From encoded images to their loss: proposals, then sampled RoIs, then the heads."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from fastrcnn.modeling.encoded_image import EncodedImage
from fastrcnn.modeling.loss import DetectionLoss, Losses
from fastrcnn.modeling.mining import hardest_rois
from fastrcnn.modeling.network import FastRCNN
from fastrcnn.modeling.proposal_loss import proposal_losses
from fastrcnn.ops.matching import Truth
from fastrcnn.ops.sampling import RoiSampler, jittered_boxes

JITTERED_SHARE = 0.25  # of the RoIs under learned proposals, so that the heads see objects from the first step


@dataclass(frozen=True)
class Objective:
    loss: DetectionLoss
    sampler: RoiSampler
    put: Callable[[Tensor], Tensor]  # onto the device
    hard_examples: int | None = None

    def __call__(
        self,
        model: FastRCNN,
        images: Sequence[EncodedImage],
        truths: Sequence[Truth],
        proposals: Sequence[Tensor | None],
        rngs: Sequence[np.random.Generator],
    ) -> Losses:
        """`truths` and `proposals` are on the host. Where there are no `proposals`, the proposal head makes them."""
        on_device = [truth.map(self.put) for truth in truths]
        rois, predictions = [], []
        for image, truth, given, rng in zip(images, truths, proposals, rngs, strict=True):
            if given is None:
                assert model.proposal_head
                predictions.append(model.proposal_head(image))
                jittered = jittered_boxes(truth.boxes, round(JITTERED_SHARE * self.sampler.rois_per_image), rng)
                drawn = predictions[-1].draw(self.sampler.rois_per_image - len(jittered), self.put, rng)
                rois.append(torch.cat([self.put(jittered), drawn]))
            else:
                rois.append(self.put(self.sampler(given, truth, rng)))
        if count := self.hard_examples:
            rois = [hardest_rois(model, *each, count) for each in zip(images, rois, on_device, strict=True)]
            torch.clear_autocast_cache()  # weights that were cast without a gradient must not be reused
        losses = self.loss(model, images, rois, on_device)
        if predictions:
            for name, value in proposal_losses(predictions, on_device, self.loss.mean_over_processes).items():
                losses.total = losses.total + value
                losses.figures[f"proposals/{name}"] = value.detach()
            losses.figures["loss"] = losses.total.detach()
        return losses
