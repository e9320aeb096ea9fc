"""The frames to detect on, from files or from memory. A photo is a file of one frame."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable, Iterator
from itertools import islice, repeat
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from fastrcnn.data.images import count_pages, load_pages, to_rgb
from fastrcnn.data.pixels import array_to_rgb
from fastrcnn.data.video import is_video, read_video
from fastrcnn.errors import UserError
from fastrcnn.system.threads import core_count, map_ahead

if TYPE_CHECKING:
    from torch import Tensor

type ImageLike = str | Path | Image.Image | NDArray | Tensor

# Images that we have no decoder for. Raw files are TIFFs, and read as such would give only their previews.
UNSUPPORTED_SUFFIXES = frozenset(
    {".arw", ".cr2", ".cr3", ".dng", ".nef", ".orf", ".pef", ".raf", ".rw2", ".srw"}
    | {".dcm", ".exr", ".jxl", ".psd", ".tga"}
)
PHOTO_THREADS = min(4, core_count())  # each holds full-size photos


class Frame(NamedTuple):
    image: Image.Image  # upright RGB
    path: Path | None = None
    number: int | None = None  # from 0, in a video or a file of several pages
    time: float | None = None  # seconds into a video


class Unreadable(NamedTuple):
    """Follows whatever frames of the file could be read."""

    path: Path
    error: UserError


def read_frames(sources: Iterable[ImageLike]) -> Iterator[Frame | Unreadable]:
    """Every frame of each source, in order, decoded a little ahead of the reader."""
    for first, rest in map_ahead(_start_reading, sources, PHOTO_THREADS):
        yield from first
        if all(isinstance(frame, Frame) and frame.number is not None for frame in first):
            yield from _ahead(rest)


def frames_of(source: ImageLike) -> Iterator[Frame | Unreadable]:
    if not isinstance(source, str | Path):
        yield Frame(as_rgb(source))
        return
    path = Path(source)
    try:
        if not os.path.exists(path):  # noqa: PTH110 (Path.exists raises for a name that is too long)
            raise UserError(f"{path} does not exist. Give an image, a video or a folder of them.")
        if path.suffix.lower() in UNSUPPORTED_SUFFIXES:
            raise UserError(f"{path} is a kind of image that cannot be read. Save it as JPEG or PNG.")
        if is_video(path):
            for number, (image, time) in enumerate(read_video(path)):
                yield Frame(image, path, number, time)
        else:
            has_several = count_pages(path) > 1
            for number, image in enumerate(load_pages(path)):
                yield Frame(image, path, number if has_several else None)
    except UserError as error:
        yield Unreadable(path, error)


def is_in_memory(image: object) -> bool:
    """Whether this is one image, and not a path or several images."""
    return isinstance(image, Image.Image | np.ndarray) or getattr(image, "ndim", 0) >= 2


def as_rgb(image: Image.Image | NDArray | Tensor) -> Image.Image:
    if isinstance(image, Image.Image):
        return to_rgb(image)
    if not is_in_memory(image):
        raise UserError(f"An image is a path, a PIL image, an array or a tensor, not a {type(image).__name__}.")
    pixels = as_array(image)
    if pixels.ndim == 3 and pixels.shape[0] in (1, 3, 4) and (_is_tensor(image) or pixels.shape[2] > 4):
        pixels = pixels.transpose(1, 2, 0)
    if pixels.size == 0 or not (pixels.ndim == 2 or (pixels.ndim == 3 and pixels.shape[2] <= 4)):
        raise UserError(
            f"An image is an (H, W, 3) array or a (3, H, W) tensor, not one of shape {pixels.shape}. "
            "Give several images as a list."
        )
    if pixels.dtype.kind == "f" and pixels.shape[2:] == (3,) and pixels.min() < -0.25:
        raise UserError(
            f"Pixels are uint8, or floats from 0 to 1. These run from {pixels.min():.3g} to {pixels.max():.3g}. "
            "Don't normalise them: the detector does."
        )
    return array_to_rgb(pixels)


def as_array(values: Any) -> NDArray:
    if _is_tensor(values):
        return (values.float() if values.dtype == sys.modules["torch"].bfloat16 else values).numpy(force=True)
    return np.asarray(values)


def _is_tensor(values: object) -> bool:
    """Whoever holds a tensor has imported torch, so we never need to."""
    return "torch" in sys.modules and isinstance(values, sys.modules["torch"].Tensor)


def _start_reading(source: ImageLike) -> tuple[list[Frame | Unreadable], Iterator[Frame | Unreadable]]:
    """The first frame, and the rest. A video waits for its turn, because its decoder is large."""
    frames = frames_of(source)
    waits = isinstance(source, str | Path) and is_video(Path(source))
    return list(islice(frames, 0 if waits else 1)), frames


def _ahead(frames: Iterator[Frame | Unreadable]) -> Iterator[Frame | Unreadable]:
    for frame in map_ahead(lambda _: next(frames, None), repeat(None), workers=1):
        if frame is None:
            return
        yield frame
