"""What every reader returns: labels as their files state them, before they meet the images and the class list."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple

from fastrcnn.structures import Problem

Role = Literal["train", "val"]

_LARGEST_NUMBER = 1e12  # far past any coordinate or area, and the product of two still fits in float32


@dataclass(frozen=True)
class Source:
    """Where labelled images are. The path alone is usually enough."""

    path: Path
    images: Path | None = None
    format: str | None = None
    split: str | None = None


class RawObject(NamedTuple):
    name: str
    x1: float
    y1: float
    x2: float
    y2: float
    difficult: bool = False
    crowd: bool = False
    area: float = 0.0  # as some tools write too, when they don't know it


@dataclass(slots=True)
class RawImage:
    image_id: int | str
    name: str  # the image's file name as the labels give it
    path: Path | None  # where it was found, if it was looked for
    label_file: str
    size: tuple[int, int] | None = None  # the declared width and height
    objects: list[RawObject] = field(default_factory=list)


@dataclass
class RawSet:
    format: str  # YOLO's corners are fractions of the image; the others' are 0-based, half-open pixels
    images: list[RawImage] = field(default_factory=list)
    declared: dict[str, int | None] = field(default_factory=dict)  # the classes listed, with their COCO ids
    class_lists: list[list[str]] = field(default_factory=list)  # each holds names that one file tells apart
    problems: list[Problem] = field(default_factory=list)

    def note(self, kind: str, file: Path | str, message: str) -> None:
        self.problems.append(Problem(kind, str(file), message))

    def refuse(self, kind: str, file: Path | str, message: str) -> None:
        self.problems.append(Problem(kind, str(file), message, fatal=True))

    def drop_shape(self, image: RawImage, name: str | None, shape: str) -> None:
        message = f"{image.name}: '{name}' is drawn as {shape}, which gives no box, so it is dropped."
        self.note("shape without a box dropped", image.label_file, message)


def box_around(name: str, points: Sequence[float]) -> RawObject:
    """`points` are x, y, x, y and so on."""
    if len(points) < 2 or len(points) % 2:
        raise ValueError("its points are not pairs of x and y")
    xs, ys = points[0::2], points[1::2]
    return RawObject(name, min(xs), min(ys), max(xs), max(ys))


def rotated(item: RawObject, degrees: float) -> RawObject:
    """The upright box around `item` once it is turned about its centre, as CVAT means its `rotation`."""
    if degrees % 180 == 0 or item.x2 < item.x1 or item.y2 < item.y1:
        return item
    cos, sin = (abs(round(function(math.radians(degrees)), 12)) for function in (math.cos, math.sin))
    x, y = (item.x1 + item.x2) / 2, (item.y1 + item.y2) / 2
    width, height = item.x2 - item.x1, item.y2 - item.y1
    reach_x, reach_y = (width * cos + height * sin) / 2, (width * sin + height * cos) / 2
    return item._replace(x1=x - reach_x, y1=y - reach_y, x2=x + reach_x, y2=y + reach_y, area=0.0)


def parse_number(value: Any, what: str) -> float:
    """Raises ValueError, with words that a reader puts into its message."""
    try:
        if abs(number := float(value)) < _LARGEST_NUMBER:
            return number
    except (TypeError, ValueError, OverflowError):
        pass
    raise ValueError(f"{what} is missing" if value is None else f"{what} is {value!r:.40}, not a number such as 45.7")


def parse_flag(value: object, what: str) -> bool:
    if not value:
        return False
    word = str(value).strip().lower()
    if word in ("1", "1.0", "2", "true", "yes", "y", "difficult"):
        return True
    if word in ("", "0", "0.0", "false", "no", "n", "none", "unspecified", "unknown", "easy"):
        return False
    raise ValueError(f"{what} is {value!r:.40}, not 0 or 1")


def parse_size(width: object, height: object) -> tuple[int, int] | None:
    """None for the zeros, blanks and words that tools write when they don't know the size."""
    try:
        size = round(parse_number(width, "width")), round(parse_number(height, "height"))
    except ValueError:
        return None
    return size if min(size) > 0 else None
