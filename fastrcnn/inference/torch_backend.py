"""A checkpoint, run by torch."""

from pathlib import Path

from PIL import Image

from fastrcnn.checkpoint import load_checkpoint
from fastrcnn.config.loading import Overrides
from fastrcnn.inference.predictor import Predictor
from fastrcnn.proposals.sources import Proposals
from fastrcnn.structures import Boxes, Detections
from fastrcnn.system.devices import choose_runtime


class TorchBackend:
    def __init__(self, path: str | Path, overrides: Overrides = ()) -> None:
        checkpoint = load_checkpoint(path, overrides, inference_only=True)
        self.config, self.classes = checkpoint.config, checkpoint.classes
        self.threshold: float | None = None
        self.lowest_score = self.config.test.score_threshold
        self.searches = True
        runtime = choose_runtime(self.config.device, self.config.precision)
        self._predictor = Predictor(checkpoint.model, self.config, self.classes, runtime)
        self._proposals = Proposals(self.config.proposals)
        self.model = self._predictor.model

    def propose(self, image: Image.Image) -> Boxes:
        return self._proposals.of_pixels(image)

    def detect(self, image: Image.Image, proposals: Boxes | None, threshold: float) -> Detections:
        if proposals is None:
            proposals = self.propose(image)
        encoded = self._predictor.encode(self._predictor.views(lambda: image, image.size))
        return self._predictor.detect(encoded, proposals, threshold)
