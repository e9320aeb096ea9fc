"""What every reader returns: labels as their files state them, before they meet the images and the class list."""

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
    problems: list[Problem] = field(default_factory=list)

    def note(self, kind: str, file: Path | str, message: str) -> None:
        self.problems.append(Problem(kind, str(file), message))

    def refuse(self, kind: str, file: Path | str, message: str) -> None:
        self.problems.append(Problem(kind, str(file), message, fatal=True))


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
