"""The records that pass between the parts of the package.

Boxes are float32 `x1, y1, x2, y2`: 0-based, half-open, in pixels of the upright (EXIF-rotated) image.
Class 0 is background, so label `k` is named `classes[k - 1]`.

Shape letters: G labelled objects, N proposals, R regions of interest (RoIs), D detections, K classes without
background, C channels, H and W height and width, F the width of a feature vector.
"""

import io
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, overload

import numpy as np
from numpy.typing import NDArray
from PIL.Image import Image

from fastrcnn.errors import UserError

Boxes = NDArray[np.float32]  # (N, 4)


@dataclass(frozen=True, slots=True)
class Annotations:
    """One image and its labelled objects."""

    image_id: int | str  # the label file's own id, which results files repeat
    path: Path
    width: int
    height: int
    boxes: Boxes  # (G, 4)
    labels: NDArray[np.int64]  # (G,) in 1..K
    difficult: NDArray[np.bool_]  # (G,) VOC `difficult`, or COCO `ignore`
    crowd: NDArray[np.bool_]  # (G,) COCO `iscrowd`
    areas: NDArray[np.float64]  # (G,) COCO's own `area`, else the box's
    digest: str = ""  # of the image file's content; empty when labels were read without their images
    label_orientation: int = 1  # the EXIF orientation that turned boxes drawn on the stored pixels upright
    from_coco: bool = False  # whether `difficult` holds a COCO file's `ignore`

    @property
    def ignored(self) -> NDArray[np.bool_]:
        """The objects that count neither for nor against a detector."""
        return self.difficult | self.crowd

    @property
    def coco_ignored(self) -> NDArray[np.bool_]:
        """The objects that the COCO figures leave out. pycocotools disregards a COCO file's `ignore`."""
        return self.crowd if self.from_coco else self.ignored


def digests_of(images: Iterable[Annotations]) -> set[str]:
    return {image.digest for image in images}


@dataclass(frozen=True, slots=True)
class Problem:
    """Something wrong with a user's data, and what was done about it."""

    kind: str  # a short phrase that problems of one sort share, such as "box clipped to the image"
    file: str
    message: str
    fatal: bool = False  # whether it stops training


@dataclass(frozen=True)
class LabelledSet:
    """Labelled images, whatever format they came in."""

    classes: tuple[str, ...]
    images: list[Annotations]
    categories: dict[int, str] = field(default_factory=dict)  # the class of each of the label file's own ids
    problems: list[Problem] = field(default_factory=list)


class Detection(NamedTuple):
    """One found object."""

    name: str
    score: float
    box: list[float]


@dataclass(frozen=True)
class Detections:
    """What a detector found in one image, best first. A mask, a slice or a list of positions selects some of them."""

    boxes: Boxes  # (D, 4)
    scores: NDArray[np.floating]  # (D,) in [0, 1]
    labels: NDArray[np.int64]  # (D,) in 1..K
    classes: tuple[str, ...] = field(repr=False)
    _: KW_ONLY
    path: Path | None = None  # of the image or video
    frame: int | None = None  # from 0, in a video or a file of several pages
    time: float | None = None  # seconds into a video
    painter: Callable[["Detections"], Image] | None = field(default=None, repr=False)  # draws them on their image
    drawn_from: float = field(default=0, repr=False)  # the lowest score drawn; a selection is drawn whole

    def __len__(self) -> int:
        return len(self.scores)

    def __repr__(self) -> str:
        counts = ", ".join(f"{count} × {name}" for name, count in Counter(self.names).most_common())
        return f"<Detections{f' in {self.path}' if self.path else ''}: {counts or 'none'}>"

    def __iter__(self) -> Iterator[Detection]:
        return map(Detection, self.names, self.scores.tolist(), self.boxes.tolist())

    @overload
    def __getitem__(self, key: int) -> Detection: ...
    @overload
    def __getitem__(self, key: slice | Sequence[int] | NDArray) -> "Detections": ...
    def __getitem__(self, key: int | slice | Sequence[int] | NDArray) -> "Detection | Detections":
        chosen = np.arange(len(self))[key]
        if chosen.ndim == 0:
            (detection,) = self[chosen[None]]
            return detection
        return Detections(
            self.boxes[chosen],
            self.scores[chosen],
            self.labels[chosen],
            self.classes,
            path=self.path,
            frame=self.frame,
            time=self.time,
            painter=self.painter,
        )

    @property
    def names(self) -> list[str]:
        """The class name of each detection."""
        return [self.classes[label - 1] for label in self.labels]

    def above(self, threshold: float) -> "Detections":
        """The detections that score at least `threshold`."""
        return self[self.scores >= threshold]

    def to_rows(self) -> list[dict[str, Any]]:
        """One for each detection, as in `detections.json`."""
        origin = {"image": self.path and str(self.path), "frame": self.frame, "time": self.time}
        known = {key: value for key, value in origin.items() if value is not None}
        return [known | {"label": name, "score": score, "box": box} for name, score, box in self]

    def draw(self) -> Image:
        """The image with the boxes on it."""
        if self.painter is None:
            raise UserError("These detections have no image to be drawn on. Those from `Detector.predict` do.")
        return self.painter(self.above(self.drawn_from))

    def _repr_jpeg_(self) -> bytes | None:
        """What a notebook shows."""
        if self.painter is None:
            return None
        jpeg = io.BytesIO()
        self.draw().save(jpeg, "JPEG", quality=90, subsampling=0)
        return jpeg.getvalue()
