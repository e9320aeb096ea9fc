"""Image files as upright RGB, however they were saved."""

import hashlib
import logging
import os
import warnings
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
import tifffile
from pi_heif import register_heif_opener
from PIL import ExifTags, Image

from fastrcnn.data.deep_images import TIFF_SIGNATURES, deep_png, deep_tiff, tiff_pages
from fastrcnn.data.file_kinds import file_kind
from fastrcnn.data.files import walk_files
from fastrcnn.data.pixels import array_to_rgb, without_transparency
from fastrcnn.errors import UserError

register_heif_opener()

IMAGE_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".jp2", ".png", ".webp", ".avif", ".heic", ".heif", ".hif"}
    | {".tif", ".tiff", ".bmp", ".gif", ".ppm", ".pgm", ".pbm", ".pnm", ".pfm"}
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
# It logs the oddities of files that it reads all the same, and the faults that our own messages name.
logging.getLogger("tifffile").setLevel(logging.CRITICAL)


class ImageMetadata(NamedTuple):
    width: int  # upright
    height: int
    orientation: int  # EXIF, 1 to 8
    digest: str
    pages: int


def load_image(path: Path | str, at_least: tuple[int, int] | None = None) -> Image.Image:
    """The first page as upright RGB.

    Given an upright (width, height), a JPEG may be decoded smaller, but never smaller than that.
    """
    with _opened(path) as (pages, _):
        image = next(pages)
        if at_least is not None:
            width, height = at_least[::-1] if _orientation(image) in SIDEWAYS else at_least
            image.draft(None, (max(1, width), max(1, height)))
        return to_rgb(image)


def load_pages(path: Path | str) -> Iterator[Image.Image]:
    """Every page or frame as upright RGB, one at a time. The first is `load_image`'s."""
    with _opened(path) as (pages, count):
        for page in pages:
            image = to_rgb(page)
            yield image.copy() if image is page and count > 1 else image  # Pillow decodes each frame over the last


def count_pages(path: Path | str) -> int:
    """How many images `load_pages` gives."""
    with _opened(path) as (_, count):
        return count


def to_rgb(image: Image.Image) -> Image.Image:
    """Upright 8-bit RGB. The argument is not changed, and is returned if it is that already."""
    image.load()  # first, because loading a TIFF turns it
    turn = _TURNS.get(_orientation(image))
    is_deep = image.mode.startswith(("I", "F"))
    image = array_to_rgb(np.asarray(image)) if is_deep else without_transparency(image)
    if turn is not None:
        image = image.transpose(turn)
        image.info = {}  # or a second call would turn it again
    return image


def inspect_image(path: Path | str) -> ImageMetadata:
    """Decode the whole first page, as cheaply as its format allows, to prove that it can be read."""
    with _opened(path) as (pages, count):
        image = next(pages)
        orientation = _orientation(image)
        turned = orientation in SIDEWAYS and image.format != "TIFF"  # Pillow gives a TIFF's size upright
        width, height = image.size[::-1] if turned else image.size
        if image.info.get("original_orientation") in _TURNS:  # a HEIC, which its decoder has turned
            orientation = image.info["original_orientation"]
        image.draft(None, (1, 1))
        image.load()
    return ImageMetadata(width, height, orientation, file_digest(path), count)


def is_plain_image(path: Path) -> bool:
    """Whether every program sees in the file what `load_image` does: an upright, opaque, 8-bit JPEG or PNG."""
    with _opened(path) as (pages, count):
        image = next(pages)
        suffixes = {"JPEG": (".jpg", ".jpeg"), "MPO": (".jpg", ".jpeg"), "PNG": (".png",)}.get(image.format or "", ())
        is_opaque = image.mode in ("L", "RGB") and not image.has_transparency_data
        return path.suffix.lower() in suffixes and is_opaque and count == 1 and _orientation(image) == 1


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
def _opened(path: Path | str) -> Iterator[tuple[Iterator[Image.Image], int]]:
    """The pages, each good until the next is taken, and their number."""
    path = Path(path)
    try:
        with path.open("rb") as file:
            if not (start := file.peek(4)):
                raise OSError("the file is empty")
            if start.startswith(TIFF_SIGNATURES):
                with closing(tifffile.TiffFile(file)) as tiff:
                    pages = tiff_pages(tiff, path)
                    yield _tiff_frames(pages, file, path), len(pages)
            else:
                image = Image.open(file, formats=_FORMATS)
                count = 1 if image.format == "MPO" else getattr(image, "n_frames", 1)  # a photo and its previews
                yield _frames(image, count, path), count
    except UserError:
        raise
    except Image.DecompressionBombError as error:
        limit = 2 * (Image.MAX_IMAGE_PIXELS or 0)
        raise UserError(f"{path} is over the limit of {limit:,} pixels. Shrink it or cut it into tiles.") from error
    except Image.UnidentifiedImageError as error:
        raise UserError(_why_unidentified(path)) from error
    except Exception as error:  # the decoders raise a dozen types for a damaged file
        cause = str(getattr(error, "strerror", None) or error).strip()
        raise UserError(f"{path} cannot be read as an image: {cause}. Replace it or remove it.") from error


def _frames(image: Image.Image, count: int, path: Path) -> Iterator[Image.Image]:
    first = image.tell()  # a HEIC opens at its main image, wherever that is
    values = deep_png(image, path)
    yield image if values is None else _from_values(values, _orientation(image))
    for index in range(count):
        if index != first:
            image.seek(index)
            yield image


def _tiff_frames(pages: list[tifffile.TiffPage], file: BinaryIO, path: Path) -> Iterator[Image.Image]:
    image = None
    for page in pages:
        if deep := deep_tiff(page, path):
            yield _from_values(*deep)
        else:
            image = image or Image.open(file, formats=["TIFF"])
            image.seek(page.index)
            yield image


def _from_values(values: np.ndarray, orientation: int) -> Image.Image:
    image = array_to_rgb(values)
    image.getexif()[ExifTags.Base.Orientation] = int(orientation)
    return image


def _why_unidentified(path: Path) -> str:
    kind = file_kind(path)
    if kind is None and is_image(path):
        return f"{path} is damaged or is not an image. Replace it or remove it."
    if kind is None:
        return f"{path} is not an image of a kind that can be read. Give one such as a JPEG or PNG."
    if kind.startswith("an image"):
        return f"{path} is {kind} of a kind that cannot be read, or is incomplete. Save it as JPEG or PNG."
    return f"{path} is {kind}, not an image. Give one such as a JPEG or PNG."


def _orientation(image: Image.Image) -> int:
    try:
        value = image.getexif().get(ExifTags.Base.Orientation, 1)
    except SyntaxError:  # a damaged EXIF block, which viewers ignore too
        return 1
    return int(value) if value in _TURNS else 1
