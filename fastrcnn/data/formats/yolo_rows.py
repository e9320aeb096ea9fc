"""The rows of YOLO's label files: a class, a box or a polygon, and perhaps keypoints, a score and a track id."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from fastrcnn.data.files import MAX_LABEL_BYTES, read_text
from fastrcnn.data.formats.raw import RawObject, RawSet, box_around, parse_number
from fastrcnn.data.formats.yolo_description import Description
from fastrcnn.errors import UserError

_LARGEST_FRACTION = 1.9  # a box may overhang the border, but larger values are pixels or keypoint flags


class RowReader:
    """For all the label files of a set, since one row cannot always tell what its last columns are."""

    def __init__(self, files: Sequence[Path], labels: RawSet) -> None:
        self._files = files
        self._labels = labels

    def read(self, file: Path, description: Description) -> list[RawObject]:
        try:
            rows = list(_rows(file))
        except UserError as error:
            self._labels.refuse("unreadable label file", file, str(error))
            return []
        objects = []
        first_lines: dict[tuple[str | float, ...], int] = {}
        for line, fields in rows:
            try:
                values = self._coordinates(fields, description)
                name = _class_name(parse_number(fields[0], "the class"), description)
            except ValueError as error:
                self._labels.refuse("unreadable object", file, f"Line {line}: {error}. Correct it or remove it.")
                continue
            if (first := first_lines.setdefault((name, *values), line)) != line:
                self._labels.note("repeated row dropped", file, f"Line {line} repeats line {first}, and is dropped.")
            else:
                objects.append(_centred_box(name, values) if len(values) == 4 else box_around(name, values))
        return objects

    def _coordinates(self, fields: list[str], description: Description) -> list[float]:
        if len(fields) < 5:
            raise ValueError(f"'{' '.join(fields):.60}' is not `class x y width height`, with spaces between")
        if description.keypoints:
            count = 4
        elif len(fields) % 2 == 0:  # the last is a score or a track id
            count = len(fields) - 2
        elif len(fields) > 5 and self._ends_in_score_and_track(fields):
            count = len(fields) - 3
        else:
            count = len(fields) - 1
        values = [parse_number(field, "a coordinate") for field in fields[1 : 1 + count]]
        if max(values) > _LARGEST_FRACTION:
            raise ValueError(f"{max(values):g} is not a fraction of the image's size, from 0 to 1")
        return values

    def _ends_in_score_and_track(self, fields: list[str]) -> bool:
        """Track 1 looks like a polygon's point on the border, so there the rest of the set decides."""
        last = parse_number(fields[-1], "a coordinate")
        return last.is_integer() and (last > 1 or self._is_tracked)

    @cached_property
    def _is_tracked(self) -> bool:
        """Every row that could end in a track id does, and one of them cannot be a polygon or all are good boxes."""
        has_later_track, all_boxes = False, True
        for file in self._files:
            with suppress(UserError, ValueError):  # `read` reports these
                for _, fields in _rows(file):
                    if len(fields) > 5 and len(fields) % 2:
                        if not fields[-1].isdecimal():
                            return False
                        has_later_track |= float(fields[-1]) > 1
                        corners = _centred_box("", [float(field) for field in fields[1:5]])[1:5]
                        all_boxes &= len(fields) == 7 and min(corners) > -0.01 and max(corners) < 1.01
        return has_later_track or all_boxes


def _rows(file: Path) -> Iterator[tuple[int, list[str]]]:
    for line, text in enumerate(read_text(file, MAX_LABEL_BYTES).splitlines(), 1):
        if fields := text.partition("#")[0].split():
            yield line, fields


def _centred_box(name: str, values: list[float]) -> RawObject:
    x, y, width, height = values
    return RawObject(name, x - width / 2, y - height / 2, x + width / 2, y + height / 2)


def _class_name(number: float, description: Description) -> str:
    if number < 0 or not number.is_integer():
        raise ValueError(f"the class is {number:g}, not a whole number from 0 up")
    if not description.names:
        return str(int(number))
    if int(number) not in description.names:
        raise ValueError(
            f"class {number:g} is not among the {len(description.names)} that {description.file} names, counting from 0"
        )
    return description.names[int(number)]
