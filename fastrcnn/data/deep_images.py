"""The files that Pillow refuses or reads only in part: colour of more than 8 bits, and TIFFs of many bands."""

import sys
from pathlib import Path

import numpy as np
import tifffile
from numpy.typing import NDArray
from PIL import ExifTags, Image

from fastrcnn.errors import UserError

TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")

# Pillow keeps the high byte of each value in these. Told the other byte order, it keeps the low one.
_LOW_BYTES = {"RGB;16B": "RGB;16L", "RGBA;16B": "RGBA;16L"}


def deep_png(image: Image.Image, path: Path) -> NDArray | None:
    """All 16 bits of a colour PNG that is not loaded yet; None for any other."""
    layout = next((tile.args for tile in getattr(image, "tile", ())), None)
    if image.format != "PNG" or layout not in (*_LOW_BYTES, "LA;16B") or getattr(image, "is_animated", False):
        return None
    with Image.open(path, formats=["PNG"]) as again:
        again.tile = [tile._replace(args=_LOW_BYTES.get(layout, "RGBA")) for tile in again.tile]
        if layout == "LA;16B":  # four bytes a pixel, which fit into RGBA as they are
            return np.asarray(again).view(">u2")
        return np.asarray(image).astype(np.uint16) << 8 | np.asarray(again)


def tiff_pages(tiff: tifffile.TiffFile, path: Path) -> list[tifffile.TiffPage]:
    """Without previews and masks."""
    pages = [page.aspage() for page in tiff.pages]
    if not pages:
        raise OSError("it has no pages")
    pages = [page for page in pages if not (page.is_reduced or page.is_mask)]
    if not pages:
        raise UserError(f"{path} is a camera's raw file, or holds only a preview. Export it as JPEG or PNG.")
    for page in pages:
        colours = 4 if page.photometric == tifffile.PHOTOMETRIC.SEPARATED else 3
        alphas = sum(extra != tifffile.EXTRASAMPLE.UNSPECIFIED for extra in page.extrasamples)
        if page.samplesperpixel - min(alphas, 1) not in (1, 3, colours):
            raise UserError(
                f"{path} is a TIFF with {page.samplesperpixel} bands, and the detector sees one or three. "
                "Save the bands that show your objects as a grey or RGB image."
            )
    return pages


def _deep_lzw(page: tifffile.TiffPage, path: Path) -> NDArray:
    """Photo editors' 16-bit export, which tifffile cannot decompress by itself. Pillow reads it a byte at a time."""
    halves = []
    for order in "LB" if sys.byteorder == "little" else "BL":
        with Image.open(path, formats=["TIFF"]) as image:
            image.seek(page.index)
            image.tile = [
                tile._replace(args=(f"{image.mode};16{order}", *tuple(tile.args or ())[1:])) for tile in image.tile
            ]
            halves.append(np.asarray(image))
    return halves[0].astype(np.uint16) << 8 | halves[1]


def deep_tiff(page: tifffile.TiffPage, path: Path) -> tuple[NDArray, int] | None:
    """The page's values, (H, W) or (H, W, C), and their EXIF orientation, unless Pillow reads them in full."""
    has_bands = page.samplesperpixel > 1
    is_signed = page.sampleformat == tifffile.SAMPLEFORMAT.INT
    if not has_bands:
        suits_pillow = page.dtype in ("u2", "i2", "i4", "f4") or (page.bitspersample <= 8 and not is_signed)
    elif page.photometric == tifffile.PHOTOMETRIC.MINISBLACK:
        suits_pillow = page.dtype == "u1" and page.samplesperpixel == 2
    else:
        suits_pillow = page.dtype == "u1" or page.photometric != tifffile.PHOTOMETRIC.RGB
    if suits_pillow:
        return None
    if page.imagewidth * page.imagelength > 2 * (Image.MAX_IMAGE_PIXELS or np.inf):
        raise Image.DecompressionBombError
    is_rgb = page.photometric == tifffile.PHOTOMETRIC.RGB and page.axes == "YXS"
    if is_rgb and page.dtype == "u2" and page.compression == tifffile.COMPRESSION.LZW:
        return _deep_lzw(page, path), 1  # Pillow has turned it
    if page.compression not in tifffile.TIFF.DECOMPRESSORS or page.predictor not in tifffile.TIFF.UNPREDICTORS:
        raise UserError(
            f"{path} is a compressed TIFF with {page.samplesperpixel} band(s) of {page.dtype}. "
            "Run `pip install imagecodecs` to read it, or save it as PNG."
        )
    values = page.asarray()
    if has_bands:
        values = np.moveaxis(values, page.axes.index("S"), -1)
    return values, page.tags.valueof(ExifTags.Base.Orientation, 1)
