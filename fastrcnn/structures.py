"""The records that pass between the parts of the package.

Boxes are float32 `x1, y1, x2, y2`: 0-based, half-open, in pixels of the upright (EXIF-rotated) image.
Class 0 is background, so label `k` is named `classes[k - 1]`.

Shape letters: G labelled objects, N proposals, R regions of interest (RoIs), D detections, K classes without
background, C channels, H and W height and width, F the width of a feature vector.
"""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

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


@dataclass(frozen=True)
class Detections:
    """What a detector found in one image, best first."""

    boxes: Boxes  # (D, 4)
    scores: NDArray[np.floating]  # (D,) in [0, 1]
    labels: NDArray[np.int64]  # (D,) in 1..K
    classes: tuple[str, ...]

    def __len__(self) -> int:
        return len(self.scores)

    @property
    def names(self) -> list[str]:
        """The class name of each detection."""
        return [self.classes[label - 1] for label in self.labels]

    def above(self, threshold: float) -> "Detections":
        """The detections that score at least `threshold`."""
        keep = self.scores >= threshold
        return Detections(self.boxes[keep], self.scores[keep], self.labels[keep], self.classes)
