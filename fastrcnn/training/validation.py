"""Runs a pipeline over a labelled set, each image on one rank."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fastrcnn.data.images import load_image
from fastrcnn.data.transforms import Transform, as_pixels
from fastrcnn.evaluation.metrics import compute_metrics
from fastrcnn.evaluation.recall import best_overlaps
from fastrcnn.inference.pipeline import Pipeline, Scale
from fastrcnn.ops.matching import Truth
from fastrcnn.proposals.source import ProposalSource
from fastrcnn.structures import Annotations, Detections, LabelledSet
from fastrcnn.system import distributed
from fastrcnn.system.console import progress
from fastrcnn.system.threads import map_ahead
from fastrcnn.training.feature_cache import FeatureCache
from fastrcnn.training.objective import Objective
from fastrcnn.training.views import truth_of


@dataclass(frozen=True)
class Validation:
    labelled: LabelledSet
    detections: Sequence[Detections]
    overlaps: Sequence[NDArray]  # for each image, each object's IoU with its best proposal
    metrics: dict[str, Any]
    loss: float


class LabelledExample(NamedTuple):
    annotations: Annotations
    scales: list[Scale]
    proposals: Tensor | None  # in the full-size image's pixels, unless the network makes them

    @property
    def middle(self) -> Scale:
        """The scale that stands for all, where a loss or a refit needs one."""
        return self.scales[len(self.scales) // 2]


@dataclass(frozen=True)
class Validator:
    source: ProposalSource
    objective: Objective
    cache: FeatureCache
    train_on_difficult: bool = False

    def __call__(self, pipeline: Pipeline, labelled: LabelledSet) -> Validation:
        own = []
        for example in self.encode_each(pipeline, distributed.own_share(labelled.images), "Evaluating"):
            found = pipeline.detect(example.scales, example.proposals)
            overlaps = best_overlaps(example.annotations, found.proposals.cpu().numpy())
            own.append((found.as_detections(labelled.classes), overlaps, self._loss(pipeline, example)))
        detections, all_overlaps, losses = zip(*distributed.join_shares(own), strict=True)
        metrics = distributed.on_first_rank(lambda: compute_metrics(labelled, detections))
        return Validation(labelled, detections, all_overlaps, metrics, fmean(losses))

    def encode_each(self, pipeline: Pipeline, images: Sequence[Annotations], label: str) -> Iterator[LabelledExample]:
        def load(image: Annotations) -> tuple[Annotations, dict[Transform, Tensor], Tensor | None]:
            transforms = pipeline.transforms(image.width, image.height)
            resized = {}
            if missing := [own for own in transforms if (image.digest, own) not in self.cache]:
                pixels = as_pixels(load_image(image.path))
                resized = {own: own.apply_to_pixels(pixels, pipeline.resize) for own in missing}
            boxes = self.source.of_file(image)
            return image, resized, None if boxes is None else torch.tensor(boxes)

        loaded = map_ahead(load, images, pipeline.loader_threads(images))
        for image, resized, proposals in progress(loaded, label, len(images)):
            scales = []
            for transform in pipeline.transforms(image.width, image.height):
                key = image.digest, transform
                if key in self.cache:
                    frozen_maps = self.cache[key]
                else:
                    frozen_maps = pipeline.frozen_maps(resized[transform])
                    self.cache.offer(key, frozen_maps)
                scales.append(pipeline.encode(transform, frozen_maps))
            yield LabelledExample(image, scales, proposals)

    def truth(self, example: LabelledExample) -> Truth:
        """At the middle scale."""
        return truth_of(example.annotations, example.middle.transform, self.train_on_difficult)

    @torch.no_grad()
    def _loss(self, pipeline: Pipeline, example: LabelledExample) -> float:
        """The training loss, with the same random draws each time."""
        transform, image = example.middle
        proposals = None if example.proposals is None else transform.apply_to_boxes(example.proposals)
        with pipeline.runtime.autocast():
            rng = np.random.default_rng(0)
            return float(self.objective(pipeline.model, [image], [self.truth(example)], [proposals], [rng]).total)
