"""From encoded images to their loss: proposals, then sampled RoIs, then the heads."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from fastrcnn.modeling.encoded_image import EncodedImage
from fastrcnn.modeling.loss import DetectionLoss, Losses
from fastrcnn.modeling.mining import hardest_rois
from fastrcnn.modeling.network import FastRCNN
from fastrcnn.modeling.proposal_head import DensePrediction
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
        rois, predictions, their_truths = [], [], []
        for run in _runs_of_one_size(images):  # a GPU is idle while the host works through images one by one
            given = [own for own in proposals[run] if own is not None]
            if given:
                rois += [self.put(self.sampler(*each)) for each in zip(given, truths[run], rngs[run], strict=True)]
            else:
                assert model.proposal_head
                predictions.append(model.proposal_head(images[run]))
                their_truths.append(on_device[run])
                rois += self._learned_rois(predictions[-1], truths[run], rngs[run])
        if count := self.hard_examples:
            rois = [hardest_rois(model, *each, count) for each in zip(images, rois, on_device, strict=True)]
            torch.clear_autocast_cache()  # weights that were cast without a gradient must not be reused
        losses = self.loss(model, images, rois, on_device)
        if predictions:
            for name, value in proposal_losses(predictions, their_truths, self.loss.mean_over_processes).items():
                losses.total = losses.total + value
                losses.figures[f"proposals/{name}"] = value.detach()
            losses.figures["loss"] = losses.total.detach()
        return losses

    def _learned_rois(
        self, prediction: DensePrediction, truths: Sequence[Truth], rngs: Sequence[np.random.Generator]
    ) -> list[Tensor]:
        count = self.sampler.rois_per_image
        jittered = [
            jittered_boxes(truth.boxes, round(JITTERED_SHARE * count), rng)
            for truth, rng in zip(truths, rngs, strict=True)
        ]
        drawn = prediction.draw(count, self.put, rngs)
        return [torch.cat([self.put(near), own])[:count] for near, own in zip(jittered, drawn, strict=True)]


def _runs_of_one_size(images: Sequence[EncodedImage]) -> list[slice]:
    shapes = [[own.shape for own in image.maps] for image in images]
    changes = [index for index in range(1, len(images)) if shapes[index] != shapes[index - 1]]
    return [slice(start, stop) for start, stop in pairwise([0, *changes, len(images)])]
