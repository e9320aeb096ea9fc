"""Image files as upright RGB, however they were saved."""

import hashlib
import os
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image

from fastrcnn.data.files import walk_files
from fastrcnn.errors import UserError

IMAGE_SUFFIXES = frozenset(
    (
        ".jpg",
        ".jpeg",
        ".jpe",
        ".jfif",
        ".mpo",
        ".png",
        ".webp",
        ".avif",
        ".tif",
        ".tiff",
        ".bmp",
        ".gif",
        ".ppm",
        ".pgm",
    )
)
SIDEWAYS = (5, 6, 7, 8)  # the EXIF orientations that swap width and height

# Only these decoders see users' files: some of Pillow's others start external programs. JPEG's also opens MPO.
_FORMATS = sorted(
    {name for suffix, name in Image.registered_extensions().items() if suffix in IMAGE_SUFFIXES} - {"MPO"}
)
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

# Pillow warns at half of the size that it refuses, and phones take photos in between.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


class ImageMetadata(NamedTuple):
    width: int  # upright
    height: int
    orientation: int  # EXIF, 1 to 8
    digest: str


def load_image(path: Path | str, at_least: tuple[int, int] | None = None) -> Image.Image:
    """Upright RGB. Given an upright (width, height), a JPEG may be decoded smaller, but never smaller than that."""
    with _opened(path) as image:
        if at_least is not None:
            width, height = at_least[::-1] if _orientation(image) in SIDEWAYS else at_least
            image.draft(None, (max(1, width), max(1, height)))
        return to_rgb(image)


def to_rgb(image: Image.Image) -> Image.Image:
    """Upright 8-bit RGB. The argument is not changed, and is returned if it is that already."""
    image.load()  # first, because loading a TIFF turns it
    turn = _TURNS.get(_orientation(image))
    if image.mode.startswith(("I", "F")):
        image = _to_eight_bits(image)
    if image.mode == "P" and "transparency" in image.info:
        image = image.convert("RGBA")
    if image.mode != "RGB":
        image = image.convert("RGB")
    if turn is not None:
        image = image.transpose(turn)
        image.info = {}  # or a second call would turn it again
    return image


def inspect_image(path: Path | str) -> ImageMetadata:
    """Decode the whole file, as cheaply as its format allows, to prove that it can be read."""
    with _opened(path) as image:
        orientation = _orientation(image)
        turned = orientation in SIDEWAYS and image.format != "TIFF"  # Pillow gives a TIFF's size upright
        width, height = image.size[::-1] if turned else image.size
        image.draft(None, (1, 1))
        image.load()
    return ImageMetadata(width, height, orientation, file_digest(path))


def file_digest(path: Path | str) -> str:
    try:
        with Path(path).open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()[:32]
    except OSError as error:
        raise UserError(f"{path} cannot be read: {error.strerror}. Check the path.") from error


def is_image(name: Path | str) -> bool:
    name = os.fspath(name)
    return name[name.rfind(".") :].lower() in IMAGE_SUFFIXES


def find_images(paths: Iterable[Path]) -> list[Path]:
    """The files named, and the images anywhere under the folders named, sorted and each once."""
    paths = [Path(path) for path in paths]
    found: set[Path] = set()
    for path in paths:
        if not path.exists():
            raise UserError(f"{path} does not exist. Give an image or a folder of images.")
        found.update(filter(is_image, walk_files(path)) if path.is_dir() else [path])
    if not found:
        suffixes = " ".join(sorted(IMAGE_SUFFIXES))
        raise UserError(f"There are no images in {', '.join(map(str, paths))}. Their names end in one of: {suffixes}")
    return sorted(found)


@contextmanager
def _opened(path: Path | str) -> Iterator[Image.Image]:
    try:
        with Path(path).open("rb") as file:
            if not file.peek(1):
                raise OSError("the file is empty")
            yield Image.open(file, formats=_FORMATS)
    except Image.DecompressionBombError as error:
        limit = 2 * (Image.MAX_IMAGE_PIXELS or 0)
        raise UserError(f"{path} is over the limit of {limit:,} pixels. Shrink it or cut it into tiles.") from error
    except Image.UnidentifiedImageError as error:
        raise UserError(f"{path} is damaged or is not an image. Save it as JPEG or PNG, or remove it.") from error
    except Exception as error:  # Pillow's decoders raise a dozen types for a damaged file
        cause = getattr(error, "strerror", None) or error
        raise UserError(f"{path} cannot be read as an image: {cause}. Replace it or remove it.") from error


def _orientation(image: Image.Image) -> int:
    try:
        value = image.getexif().get(ExifTags.Base.Orientation, 1)
    except SyntaxError:  # a damaged EXIF block, which viewers ignore too
        return 1
    return int(value) if value in _TURNS else 1


def _to_eight_bits(image: Image.Image) -> Image.Image:
    values = np.nan_to_num(np.array(image, dtype=np.float32), copy=False, posinf=0, neginf=0)
    peak = float(values.max())
    # 32-bit modes don't say what white is, so take the smallest usual scale that holds the data.
    scales = (65535,) if image.mode.startswith("I;16") else (1, 255, 65535, peak)
    values *= 255 / next(scale for scale in scales if scale >= peak)
    return Image.fromarray(values.round(out=values).clip(0, 255, out=values).astype(np.uint8))
