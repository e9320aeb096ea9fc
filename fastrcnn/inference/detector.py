"""A trained detector, for use from Python."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Iterator
from dataclasses import replace
from io import IOBase
from itertools import batched, groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike

from fastrcnn.data.video import is_video
from fastrcnn.errors import UserError
from fastrcnn.inference.backend import Backend
from fastrcnn.inference.frames import Frame, ImageLike, Unreadable, as_array, frames_of, is_in_memory, read_frames
from fastrcnn.inference.inputs import find_inputs
from fastrcnn.inference.painters import painter_for
from fastrcnn.structures import Boxes, Detections
from fastrcnn.system.threads import core_count, map_ahead

if TYPE_CHECKING:
    from torch import Tensor, nn

    from fastrcnn.config.loading import Overrides
    from fastrcnn.config.schema import Config

LOWEST_SCORE = 0.05
UNVALIDATED_THRESHOLD = 0.5
SEARCHED_AT_ONCE = 2  # images a core


class Detector:
    """`classes` are its class names. It reports scores from `lowest_score`, and draws and counts from `threshold`."""

    def __init__(self, backend: Backend) -> None:
        self.backend, self.classes = backend, backend.classes
        self.lowest_score = max(LOWEST_SCORE, backend.lowest_score)
        best = UNVALIDATED_THRESHOLD if backend.threshold is None else backend.threshold
        self.threshold = max(best, self.lowest_score)

    @classmethod
    def load(cls, path: str | Path, overrides: Overrides = ()) -> Self:
        """From a checkpoint, or from an exported .onnx file, which needs no torch.

        For a checkpoint, `overrides` may set `device`, `precision` and the `test`, `images` and `proposals` keys.
        """
        if Path(path).suffix.lower() == ".onnx":
            from fastrcnn.inference.onnx_backend import OnnxBackend

            return cls(OnnxBackend.load(Path(path), overrides))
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
        return self.backend.propose(_first_frame(image).image)

    def predict(
        self,
        image: ImageLike | Iterable[ImageLike],
        proposals: ArrayLike | Tensor | None = None,
        threshold: float | None = None,
    ) -> Any:
        """`Detections` for one image, a list of them for a list or a folder, and an iterator for a video or an
        iterator of frames. They are those that score at least `threshold`, which by default is `lowest_score`.

        An image is a path, a PIL image, an (H, W, 3) RGB array or a (3, H, W) tensor, in uint8 or floats from 0 to 1.
        `proposals` are (N, 4) boxes to use in place of our own. All boxes are `x1, y1, x2, y2` in the upright image.
        """
        lowest_score = self._lowest_kept(threshold)
        if _is_one_image(image):
            frame = _first_frame(image)
            found = self._detect(frame, None if proposals is None else _as_boxes(proposals), lowest_score)
            return self._drawable(found, frame, threshold)
        if proposals is not None:
            raise UserError("`proposals` belong to one image. Call `predict` with each image and its own.")
        results = self.stream(image, threshold)
        return list(results) if isinstance(image, list | tuple) or _is_folder(image) else results

    def stream(self, images: ImageLike | Iterable[ImageLike], threshold: float | None = None) -> Iterator[Detections]:
        """The detections in every image, page and frame of whatever `predict` takes, as they are asked for."""
        lowest_score = self._lowest_kept(threshold)
        for frames, may_skip in _batches(images):
            for result in self.detect_each(frames, lowest_score):
                if not isinstance(result, Unreadable):
                    frame, found = result
                    yield self._drawable(found, frame, threshold)
                elif may_skip:
                    warnings.warn(f"Skipped: {result.error}", stacklevel=2)
                else:
                    raise result.error

    def detect_each(
        self, frames: Iterator[Frame | Unreadable], lowest_score: float
    ) -> Iterator[tuple[Frame, Detections] | Unreadable]:
        """Each frame with its detections, for callers that need the pixels too."""
        for frame, proposals in self._with_proposals(frames):
            yield frame if isinstance(frame, Unreadable) else (frame, self._detect(frame, proposals, lowest_score))

    def _with_proposals(
        self, frames: Iterator[Frame | Unreadable]
    ) -> Iterator[tuple[Frame | Unreadable, Boxes | None]]:
        def propose(frame: Frame | Unreadable) -> Boxes | None:
            return self.backend.propose(frame.image) if isinstance(frame, Frame) else None

        if not self.backend.searches:
            yield from ((frame, None) for frame in frames)
            return
        # A group at a time, so that the search and the network each get all the cores instead of stalling one another.
        for group in batched(frames, SEARCHED_AT_ONCE * core_count()):
            yield from zip(group, list(map_ahead(propose, group)), strict=True)

    def _detect(self, frame: Frame, proposals: Boxes | None, lowest_score: float) -> Detections:
        # Weak boxes vote too, so a higher threshold applies afterwards: it must not move the boxes that pass it.
        found = self.backend.detect(frame.image, proposals, min(lowest_score, self.lowest_score)).above(lowest_score)
        return replace(found, path=frame.path, frame=frame.number, time=frame.time)

    def _drawable(self, found: Detections, frame: Frame, threshold: float | None) -> Detections:
        return replace(found, painter=painter_for(frame), drawn_from=self.threshold if threshold is None else threshold)

    def _lowest_kept(self, threshold: float | None) -> float:
        if threshold is None:
            return self.lowest_score
        if not 0 <= threshold <= 1:
            raise UserError(f"`threshold` is a score from 0 to 1, not {threshold}.")
        return threshold


def _batches(images: Any) -> Iterator[tuple[Iterator[Frame | Unreadable], bool]]:
    """Runs of frames that may be read ahead, and whether each is from a folder, where a bad file is only skipped."""
    if isinstance(images, str | Path) or _is_one_image(images):
        images = [images]
    if not isinstance(images, list | tuple):  # perhaps a camera, which must not be read ahead or by another thread
        yield from ((frames_of(image), False) for image in images)
        return
    for are_folders, run in groupby(images, _is_folder):
        if are_folders:
            yield from ((read_frames(find_inputs([Path(folder)])), True) for folder in run)
        else:
            yield read_frames(run), False


def _is_folder(image: object) -> bool:
    return isinstance(image, str | Path) and Path(image).is_dir()


def _is_one_image(image: object) -> bool:
    if isinstance(image, str | Path):
        return not (is_video(Path(image)) or _is_folder(image))
    return is_in_memory(image) or isinstance(image, bytes | IOBase) or not isinstance(image, Iterable)


def _first_frame(image: Any) -> Frame:
    frame = next(frames_of(image))
    if isinstance(frame, Unreadable):
        raise frame.error
    if frame.number is not None:
        warnings.warn(f"{image} has more pages or frames than this first. `predict([path])` takes all.", stacklevel=3)
    return frame


def _as_boxes(proposals: ArrayLike | Tensor) -> Boxes:
    try:
        boxes = as_array(proposals).astype(np.float32, order="C")
    except (TypeError, ValueError) as error:
        raise UserError(f"Proposals are an (N, 4) array of x1, y1, x2, y2. These are no array: {error}") from error
    if boxes.size == 0:
        return boxes.reshape(0, 4)
    if boxes.ndim != 2 or boxes.shape[1] != 4:
        raise UserError(f"Proposals are an (N, 4) array of x1, y1, x2, y2, not one of shape {boxes.shape}.")
    if not (np.isfinite(boxes).all() and (boxes[:, 2:] >= boxes[:, :2]).all()):
        raise UserError(
            "Proposals are finite x1, y1, x2, y2 with x1 <= x2 and y1 <= y2. Are these x, y, width, height?"
        )
    return boxes
