"""An image as a few hundred bytes: enough to know a copy of it by."""

import io
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from fastrcnn.data.alignment import SIDE
from fastrcnn.data.images import load_image
from fastrcnn.structures import Annotations
from fastrcnn.system.storage import atomic_write, cache_folder

FORMAT = "WEBP"  # whose header, unlike JPEG's, is much smaller than such a picture


class Thumbnails(NamedTuple):
    greys: NDArray[np.uint8]  # (images, SIDE, SIDE)
    tints: NDArray[np.float32]  # (images, 3) the shares of red, green and blue, which brightness leaves alone


def encoded_thumbnail(image: Annotations) -> bytes:
    """Cached by the image's digest. A cache that is damaged, full or read-only only costs time."""
    if stored := cached_thumbnail(image.digest):
        return stored
    encoded = io.BytesIO()
    small = load_image(image.path, (2 * SIDE, 2 * SIDE)).resize((SIDE, SIDE), Image.Resampling.BILINEAR, None, 3)
    small.save(encoded, FORMAT, quality=85, method=2)
    with suppress(OSError), atomic_write(_path(image.digest), durable=False) as file:
        file.write(encoded.getvalue())
    return encoded.getvalue()


def cached_thumbnail(digest: str) -> bytes | None:
    with suppress(OSError):
        stored = _path(digest).read_bytes()
        _decode(stored)
        return stored
    return None


def decode_thumbnails(encoded: Sequence[bytes]) -> Thumbnails:
    greys, tints = np.empty((len(encoded), SIDE, SIDE), np.uint8), np.empty((len(encoded), 3), np.float32)
    for index, each in enumerate(encoded):
        thumbnail = _decode(each)
        greys[index] = np.asarray(thumbnail.convert("L"))
        tints[index] = np.asarray(thumbnail.reduce(SIDE))[0, 0]
    return Thumbnails(greys, (tints + 1) / (tints + 1).sum(axis=1, keepdims=True))


def _path(digest: str) -> Path:
    return cache_folder() / "thumbnails-1" / digest[:2] / f"{digest}.webp"


def _decode(encoded: bytes) -> Image.Image:
    return Image.open(io.BytesIO(encoded), formats=[FORMAT]).convert("RGB")
