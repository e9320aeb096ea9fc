"""Which files to detect on."""

from collections.abc import Iterable
from pathlib import Path

from fastrcnn.data.files import walk_files
from fastrcnn.data.images import is_image
from fastrcnn.data.predict_output import is_drawing
from fastrcnn.data.video import is_video
from fastrcnn.errors import UserError
from fastrcnn.inference.frames import UNSUPPORTED_SUFFIXES


def find_inputs(paths: Iterable[Path]) -> list[Path]:
    """The files named, and the images and videos under the folders named: sorted, each once, and none that we made."""
    paths = list(paths)
    found: set[Path] = set()
    for path in paths:
        if not path.exists():
            raise UserError(f"{path} does not exist. Give an image, a video or a folder of them.")
        if path.is_dir():
            found.update(filter(_is_picture_or_video, walk_files(path)))
        elif not is_drawing(path):
            found.add(path)
    if not found:
        places = ", ".join(map(str, paths)) or "the arguments"
        raise UserError(f"There are no images or videos in {places}, apart from what `predict` drew.")
    return sorted(found)


def _is_picture_or_video(file: Path) -> bool:
    """Also one that can't be read, so that it is named and not passed over."""
    return is_image(file) or is_video(file) or file.suffix.lower() in UNSUPPORTED_SUFFIXES
