"""A trained detector, for use from Python."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import Image

from fastrcnn.data.images import load_image, to_rgb
from fastrcnn.errors import UserError
from fastrcnn.inference.backend import Backend
from fastrcnn.structures import Boxes, Detections

if TYPE_CHECKING:
    from torch import Tensor, nn

    from fastrcnn.config.loading import Overrides
    from fastrcnn.config.schema import Config

ImageLike: TypeAlias = "str | Path | Image.Image | NDArray | Tensor"
DEFAULT_THRESHOLD = 0.05


class Detector:
    """`classes` are its class names."""

    def __init__(self, backend: Backend) -> None:
        self.backend, self.classes = backend, backend.classes

    @classmethod
    def load(cls, path: str | Path, overrides: Overrides = ()) -> Self:
        """`overrides` may set `device`, `precision` and the `test`, `images` and `proposals` keys."""
        from fastrcnn.inference.torch_backend import TorchBackend

        return cls(TorchBackend(path, overrides))

    @property
    def config(self) -> Config:
        """A checkpoint's settings."""
        return self.backend.config  # type: ignore[attr-defined]

    @property
    def model(self) -> nn.Module:
        """A checkpoint's network, cast for inference."""
        return self.backend.model  # type: ignore[attr-defined]

    def propose(self, image: ImageLike) -> Boxes:
        """The (N, 4) proposals that `predict` would use."""
        return self.backend.propose(_as_image(image))

    def predict(
        self, image: ImageLike, proposals: ArrayLike | Tensor | None = None, threshold: float | None = None
    ) -> Detections:
        """The detections that score at least `threshold`, best first. By default that is 0.05, or
        `test.score_threshold` if it is higher.

        `image` is a path, a PIL image, an (H, W, 3) RGB array or a (3, H, W) tensor, in uint8 or in floats from 0 to 1.
        `proposals` are (N, 4) boxes to use in place of our own. All boxes are `x1, y1, x2, y2` in the upright image.
        """
        if threshold is None:
            threshold = max(DEFAULT_THRESHOLD, self.backend.lowest_score)
        return self.backend.detect(_as_image(image), None if proposals is None else _as_boxes(proposals), threshold)


def _as_image(image: ImageLike) -> Image.Image:
    if isinstance(image, str | Path):
        return load_image(image)
    if isinstance(image, Image.Image):
        return to_rgb(image)
    pixels = _as_array(image)
    if pixels.ndim == 3 and pixels.shape[0] in (1, 3, 4) and (_is_tensor(image) or pixels.shape[2] > 4):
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


def _as_array(values: Any) -> NDArray:
    if _is_tensor(values):
        return (values.float() if values.dtype == sys.modules["torch"].bfloat16 else values).numpy(force=True)
    return np.asarray(values)


def _is_tensor(values: object) -> bool:
    """Whoever holds a tensor has imported torch, so we never need to."""
    return "torch" in sys.modules and isinstance(values, sys.modules["torch"].Tensor)
