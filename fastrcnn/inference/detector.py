"""A trained detector, for use from Python."""

from pathlib import Path
from typing import Self

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from PIL import Image
from torch import Tensor

from fastrcnn.checkpoint import Checkpoint, load_checkpoint
from fastrcnn.config.loading import Overrides
from fastrcnn.data.images import load_image, to_rgb
from fastrcnn.errors import UserError
from fastrcnn.inference.predictor import Predictor
from fastrcnn.proposals.sources import Proposals
from fastrcnn.structures import Boxes, Detections
from fastrcnn.system.devices import choose_runtime

ImageLike = str | Path | Image.Image | NDArray | Tensor
DEFAULT_THRESHOLD = 0.05


class Detector:
    """`classes` are its class names, `config` its settings, and `model` its `nn.Module`, cast for inference."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        self.config, self.classes = checkpoint.config, checkpoint.classes
        runtime = choose_runtime(self.config.device, self.config.precision)
        self._predictor = Predictor(checkpoint.model, self.config, self.classes, runtime)
        self._proposals = Proposals(self.config.proposals)
        self.model = self._predictor.model

    @classmethod
    def load(cls, path: str | Path, overrides: Overrides = ()) -> Self:
        """`overrides` may set `device`, `precision` and the `test`, `images` and `proposals` keys."""
        return cls(load_checkpoint(path, overrides, inference_only=True))

    def propose(self, image: ImageLike) -> Boxes:
        """The (N, 4) proposals that `predict` would use."""
        return self._proposals.of_pixels(_as_image(image))

    def predict(
        self, image: ImageLike, proposals: ArrayLike | Tensor | None = None, threshold: float | None = None
    ) -> Detections:
        """The detections that score at least `threshold`, best first. By default that is 0.05, or
        `test.score_threshold` if it is higher.

        `image` is a path, a PIL image, an (H, W, 3) RGB array or a (3, H, W) tensor, in uint8 or in floats from 0 to 1.
        `proposals` are (N, 4) boxes to use in place of our own. All boxes are `x1, y1, x2, y2` in the upright image.
        """
        if threshold is None:
            threshold = max(DEFAULT_THRESHOLD, self.config.test.score_threshold)
        upright = _as_image(image)
        boxes = self._proposals.of_pixels(upright) if proposals is None else _as_boxes(proposals)
        encoded = self._predictor.encode(self._predictor.views(lambda: upright, upright.size))
        return self._predictor.detect(encoded, boxes, threshold)


def _as_image(image: ImageLike) -> Image.Image:
    if isinstance(image, str | Path):
        return load_image(image)
    if isinstance(image, Image.Image):
        return to_rgb(image)
    pixels = _as_array(image)
    if pixels.ndim == 3 and pixels.shape[0] in (1, 3, 4) and (isinstance(image, Tensor) or pixels.shape[2] > 4):
        pixels = pixels.transpose(1, 2, 0)
    if pixels.size == 0 or not (pixels.ndim == 2 or (pixels.ndim == 3 and pixels.shape[2] in (1, 3, 4))):
        raise UserError(f"An image is an (H, W, 3) array or a (3, H, W) tensor, not one of shape {pixels.shape}.")
    if pixels.dtype == np.uint16:
        pixels = pixels / 65535
    if pixels.dtype != np.uint8:
        if pixels.dtype.kind != "f" or not -0.01 <= pixels.min() <= pixels.max() <= 1.01:
            raise UserError(
                f"Pixels must be uint8, or floats from 0 to 1. These are {pixels.dtype} from {pixels.min():.3g} to "
                f"{pixels.max():.3g}. Don't normalise them: the detector does."
            )
        pixels = (pixels.clip(0, 1) * 255).round().astype(np.uint8)
    return to_rgb(Image.fromarray(pixels[:, :, 0] if pixels.shape[2:] == (1,) else pixels))


def _as_boxes(proposals: ArrayLike | Tensor) -> Boxes:
    boxes = _as_array(proposals).astype(np.float32, order="C")
    if boxes.size == 0:
        return boxes.reshape(0, 4)
    if boxes.ndim != 2 or boxes.shape[1] != 4:
        raise UserError(f"Proposals are an (N, 4) array of x1, y1, x2, y2, not one of shape {boxes.shape}.")
    if not (np.isfinite(boxes).all() and (boxes[:, 2:] >= boxes[:, :2]).all()):
        raise UserError(
            "Proposals are finite x1, y1, x2, y2 with x1 <= x2 and y1 <= y2. Are these x, y, width, height?"
        )
    return boxes


def _as_array(values: ArrayLike | Tensor) -> NDArray:
    if isinstance(values, Tensor):
        return (values.float() if values.dtype == torch.bfloat16 else values).numpy(force=True)
    return np.asarray(values)
