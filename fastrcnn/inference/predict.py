"""`fastrcnn predict`: boxes on new images, as JSON and drawn."""

import json
from collections.abc import Iterator, Sequence
from itertools import count
from pathlib import Path
from typing import Any

from PIL import Image

from fastrcnn.config.loading import Overrides
from fastrcnn.data.images import find_images, load_image
from fastrcnn.errors import UserError
from fastrcnn.inference.detector import Detector
from fastrcnn.reporting.drawing import draw_detections
from fastrcnn.structures import Boxes, Detections
from fastrcnn.system.console import progress, say
from fastrcnn.system.storage import atomic_write
from fastrcnn.system.threads import core_count, map_ahead

DRAWN_SUFFIX = ".boxes.jpg"
DRAWN_THRESHOLD = 0.5
DRAWN_SIDE = 2000
IMAGES_AT_ONCE = 2  # a core


def predict(
    checkpoint: Path, inputs: Sequence[Path], out: Path, threshold: float | None = None, overrides: Overrides = ()
) -> list[Path]:
    """Write `detections.json` and the drawn images to `out`, and return the images that could not be read."""
    paths = [path for path in find_images(inputs) if not _is_our_drawing(path, out)]
    detector = Detector.load(checkpoint, overrides)
    if hasattr(detector, "config") and detector.config.proposals.method == "file":
        say("Note: this detector was trained on imported proposals. New images get selective search's.")
    drawn = DRAWN_THRESHOLD if threshold is None else threshold
    unreadable, separator = [], "\n"
    with atomic_write(out / "detections.json") as file:
        file.write(b"[")
        work = zip(paths, _drawing_names(paths), _loaded(detector, paths), strict=True)
        for path, name, loaded in progress(work, "Detecting", len(paths)):
            if isinstance(loaded, UserError):
                say(f"Skipped: {loaded}")
                unreadable.append(path)
                continue
            image, detections = loaded[0], detector.predict(*loaded, threshold=threshold)
            for record in _records(path, detections):
                file.write((separator + json.dumps(record)).encode())
                separator = ",\n"
            side = DRAWN_SIDE if max(image.size) > DRAWN_SIDE else None
            draw_detections(image, detections.above(drawn), longest_side=side).save(out / name, quality=90)
        file.write(b"\n]\n")
    say(f"Wrote {out / 'detections.json'} and {len(paths) - len(unreadable):,} drawn images beside it.")
    return unreadable


def _loaded(detector: Detector, paths: Sequence[Path]) -> Iterator[tuple[Image.Image, Boxes | None] | UserError]:
    def load(path: Path) -> tuple[Image.Image, Boxes | None] | UserError:
        try:
            image = load_image(path)
        except UserError as error:
            return error
        return image, detector.propose(image) if detector.backend.searches else None

    # A group at a time, so that the search and the network each get all the cores instead of stalling one another.
    size = IMAGES_AT_ONCE * core_count()
    for start in range(0, len(paths), size):
        yield from list(map_ahead(load, paths[start : start + size]))


def _records(path: Path, detections: Detections) -> Iterator[dict[str, Any]]:
    for name, score, box in zip(detections.names, detections.scores.tolist(), detections.boxes.tolist(), strict=True):
        yield {"image": str(path), "label": name, "score": score, "box": box}


def _drawing_names(paths: Sequence[Path]) -> Iterator[str]:
    """`a.boxes.jpg`, then `a-2.boxes.jpg` for another `a`. Some file systems ignore case."""
    taken: set[str] = set()
    for path in paths:
        names = (path.stem if number == 1 else f"{path.stem}-{number}" for number in count(1))
        name = next(name for name in names if name.casefold() not in taken)
        taken.add(name.casefold())
        yield name + DRAWN_SUFFIX


def _is_our_drawing(path: Path, out: Path) -> bool:
    return path.name.endswith(DRAWN_SUFFIX) and path.parent.resolve() == out.resolve()
