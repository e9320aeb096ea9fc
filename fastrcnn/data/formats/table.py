"""The label formats."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from fastrcnn.data.formats.coco import read_coco, write_coco
from fastrcnn.data.formats.cvat import read_cvat
from fastrcnn.data.formats.labelme import read_labelme
from fastrcnn.data.formats.raw import RawSet, Role, Source
from fastrcnn.data.formats.voc import read_voc, write_voc
from fastrcnn.data.formats.yolo import read_yolo, write_yolo
from fastrcnn.data.names import tidy
from fastrcnn.errors import UserError
from fastrcnn.structures import Annotations


class Format(NamedTuple):
    read: Callable[[Source, Role, bool], RawSet]
    write: Callable[[Path, Sequence[str], Sequence[Annotations]], list[Path]] | None = None


FORMATS = {
    "voc": Format(read_voc, write_voc),
    "coco": Format(read_coco, write_coco),
    "yolo": Format(read_yolo, write_yolo),
    "cvat": Format(read_cvat),
    "labelme": Format(read_labelme),
}


def write_labels(folder: Path, format: str, classes: Sequence[str], images: Sequence[Annotations]) -> list[Path]:
    """Write a data set with copies of its images, and return its files.

    Of each image, the path, upright size, boxes and labels are used. A file of several pages comes once for each.
    """
    writers = {name: own.write for name, own in FORMATS.items() if own.write}
    if format not in writers:
        raise UserError(f"Labels cannot be written as '{format}'. Choose one of: {', '.join(writers)}.")
    return writers[format](Path(folder), [tidy(name) for name in classes], images)
