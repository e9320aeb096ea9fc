"""The one path from an image and its proposals to detections."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import NamedTuple

import torch
from PIL import Image
from torch import Tensor

from fastrcnn.config.schema import Config, settled
from fastrcnn.data.framing import frame
from fastrcnn.data.images import load_image
from fastrcnn.modeling.backbones.fast_layers import for_inference
from fastrcnn.modeling.network import CascadeOptions, FastRCNN
from fastrcnn.modeling.poolers import EncodedImage
from fastrcnn.modeling.postprocess import select_detections
from fastrcnn.structures import Annotations, Boxes, Detections
from fastrcnn.system.console import progress
from fastrcnn.system.devices import Runtime
from fastrcnn.system.threads import map_ahead
from fastrcnn.training.encoding import Encoder, View
from fastrcnn.training.examples import ProposalsOf


class EncodedExample(NamedTuple):
    annotations: Annotations
    image: EncodedImage
    proposals: Boxes


def route_of(config: Config) -> CascadeOptions:
    test = config.test
    stages = test.stages or [1, len(config.model.stages)]
    return CascadeOptions(stages[0] - 1, stages[-1] - 1, test.iterations, test.regress, test.prune_below)


class Predictor:
    """A snapshot of `model`, ready to detect. Training passes its own `encoder`, to share the cache."""

    def __init__(
        self,
        model: FastRCNN,
        config: Config,
        classes: tuple[str, ...],
        runtime: Runtime,
        encoder: Encoder | None = None,
    ) -> None:
        self.model = for_inference(model, runtime.dtype).to(runtime.device)
        self.config, self.classes, self.runtime = config, classes, runtime
        self.encoder = encoder or Encoder(self.model, runtime)

    def views(self, load: Callable[[], Image.Image], size: tuple[int, int], identity: str | None = None) -> list[View]:
        """One for each test scale. Any thread may call this."""
        settings, load = self.config.images, cache(load)
        return [
            self.encoder.view(
                load, frame(size, side, settings.long_side_limit, self.model.backbone.size_multiple), identity
            )
            for side in settings.tested_short_sides
        ]

    @torch.no_grad()
    def encode(self, views: Sequence[View]) -> EncodedImage:
        with self.runtime.autocast():
            scales = self.encoder.encode(self.model, views)
        maps = [feature_map for scale in scales for feature_map in scale.maps]
        return EncodedImage(maps, torch.cat([scale.cells_per_pixel for scale in scales]), scales[0].size)

    def encode_each(
        self, images: Sequence[Annotations], proposals_of: ProposalsOf, label: str
    ) -> Iterator[EncodedExample]:
        def load(image: Annotations) -> tuple[Annotations, list[View], Boxes]:
            views = self.views(lambda: load_image(image.path), (image.width, image.height), image.digest)
            return image, views, proposals_of(image)

        loaded = map_ahead(load, images, self.runtime.loader_threads)
        for image, views, proposals in progress(loaded, label, len(images)):
            yield EncodedExample(image, self.encode(views), proposals)

    @torch.no_grad()
    def detect(self, image: EncodedImage, proposals: Boxes, threshold: float | None = None) -> Detections:
        test = self.config.test
        threshold = test.score_threshold if threshold is None else threshold
        with self.runtime.autocast():
            outputs: tuple[Tensor, Tensor] = self.model(
                image, self.runtime.put(torch.tensor(proposals)), route_of(self.config)
            )
        selected = select_detections(
            *outputs, threshold, test.nms_iou, settled(test.max_detections), test.soft_nms_sigma
        )
        boxes, scores, labels = (tensor.cpu().numpy() for tensor in selected)
        return Detections(boxes, scores, labels, self.classes)
