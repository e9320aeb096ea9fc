"""Which files to detect on."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from fastrcnn.data.files import walk_files
from fastrcnn.data.images import is_image
from fastrcnn.data.video import is_video
from fastrcnn.errors import UserError
from fastrcnn.inference.frames import UNSUPPORTED_SUFFIXES

# What `predict` writes in its folder.
DETECTIONS, COUNTS, LEAST_SURE, LABELS = "detections.json", "counts.csv", "least_sure.csv", "labels"
MANIFEST = ".fastrcnn-predict.jsonl"
DRAWN_PHOTO, DRAWN_VIDEO = ".boxes.jpg", ".boxes.mp4"


def find_inputs(paths: Iterable[Path]) -> list[Path]:
    """The files named, and the images and videos under the folders named: sorted, each once, and none that we made."""
    paths = list(paths)
    found: set[Path] = set()
    for path in paths:
        if not path.exists():
            raise UserError(f"{path} does not exist. Give an image, a video or a folder of them.")
        found.update(_inputs_under(path) if path.is_dir() else [path])
    if inputs := sorted(path for path in found if not _is_our_drawing(path)):
        return inputs
    apart = ", apart from what `predict` drew" if found else ""
    raise UserError(f"There are no images or videos in {', '.join(map(str, paths)) or 'the arguments'}{apart}.")


def _inputs_under(folder: Path) -> Iterator[Path]:
    files = walk_files(folder)
    pre_labels = {file.with_name(LABELS) for file in files if file.name == LEAST_SURE}
    for file in files:
        looks_right = is_image(file) or is_video(file) or file.suffix.lower() in UNSUPPORTED_SUFFIXES
        if looks_right and not (pre_labels and pre_labels.intersection(file.parents)):
            yield file


def _is_our_drawing(path: Path) -> bool:
    is_named_so = path.name.endswith((DRAWN_PHOTO, DRAWN_VIDEO))
    return is_named_so and any(path.with_name(name).exists() for name in (DETECTIONS, MANIFEST))
