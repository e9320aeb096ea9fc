"""The contact sheet as a file, marked so that `check` can tell it from a photo."""

import tempfile
from pathlib import Path

import numpy as np
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from fastrcnn.reporting.drawing import INK, TILE_GAP, TILE_SIDE
from fastrcnn.system.outputs import check_output, destination
from fastrcnn.system.storage import atomic_write, cache_folder, chosen_cache_folder

MARK = "fastrcnn contact sheet"


def default_sheet_path() -> Path:
    """In the cache, or where that is read-only, in a temporary folder that outlasts the command."""
    folder = cache_folder() if cache_folder() == chosen_cache_folder() else Path(tempfile.mkdtemp(prefix="fastrcnn-"))
    return folder / "contact-sheet.jpg"


def check_sheet_path(path: Path) -> None:
    check_output(path, "check", _is_sheet)


def save_sheet(sheet: Image.Image, path: Path) -> None:
    with atomic_write(destination(path)) as file:
        if path.suffix.lower() == ".png":
            text = PngInfo()
            text.add_text("comment", MARK)
            sheet.save(file, "PNG", pnginfo=text)
        else:
            sheet.save(file, "JPEG", quality=90, comment=MARK)


def _is_sheet(path: Path) -> bool:
    with Image.open(path) as image:
        return image.info.get("comment") in (MARK, MARK.encode()) or _has_sheet_layout(image)


def _has_sheet_layout(image: Image.Image) -> bool:
    """For sheets without the mark: whole columns of tiles, under a margin of our colour."""
    if image.width % (TILE_SIDE + TILE_GAP) != TILE_GAP or image.getexif():
        return False
    margin = np.asarray(image.convert("RGB").crop((0, 0, image.width, TILE_GAP // 2)), dtype=int)
    return np.abs(margin - INK).mean() < 3
