"""A checkpoint, run by torch."""

from pathlib import Path

import torch
from PIL import Image

from fastrcnn.checkpoint import read_checkpoint
from fastrcnn.config.loading import Overrides
from fastrcnn.data.transforms import as_pixels
from fastrcnn.inference.build import build_pipeline
from fastrcnn.proposals.build import build_source
from fastrcnn.structures import Boxes, Detections
from fastrcnn.system.devices import choose_runtime


class TorchBackend:
    def __init__(self, path: str | Path, overrides: Overrides = ()) -> None:
        checkpoint = read_checkpoint(path).configured(overrides)
        self.config, self.classes, self.threshold = checkpoint.config, checkpoint.classes, checkpoint.threshold
        self.lowest_score = self.config.test.score_threshold
        self.searches = not self.config.proposals.learned
        runtime = choose_runtime(self.config.device, self.config.precision)
        self._pipeline = build_pipeline(checkpoint.network(runtime.dtype), self.config, runtime)
        self._source = build_source(self.config)
        self.model = self._pipeline.model

    def propose(self, image: Image.Image) -> Boxes:
        proposals = self._source.of_pixels(image)
        return self._pipeline(as_pixels(image)).proposals.cpu().numpy() if proposals is None else proposals

    def detect(self, image: Image.Image, proposals: Boxes | None, threshold: float) -> Detections:
        if proposals is None:
            proposals = self._source.of_pixels(image)
        found = self._pipeline(as_pixels(image), None if proposals is None else torch.tensor(proposals), threshold)
        return found.as_detections(self.classes)
