"""The contact sheet as a file, marked so that `check` can tell it from a photo."""

from pathlib import Path

from PIL import Image
from PIL.PngImagePlugin import PngInfo

from fastrcnn.system.outputs import check_output, destination
from fastrcnn.system.storage import atomic_write

MARK = "fastrcnn contact sheet"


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
        return image.info.get("comment") in (MARK, MARK.encode())
