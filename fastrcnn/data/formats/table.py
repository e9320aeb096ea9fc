"""The label formats."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from fastrcnn.data.formats.coco import read_coco
from fastrcnn.data.formats.raw import RawSet, Role, Source
from fastrcnn.data.formats.voc import read_voc
from fastrcnn.data.formats.yolo import read_yolo


class Format(NamedTuple):
    read: Callable[[Source, Role, bool], RawSet]
    suffixes: tuple[str, ...]  # of the files that can only be in this format


FORMATS = {
    "voc": Format(read_voc, (".xml",)),
    "coco": Format(read_coco, (".json",)),
    "yolo": Format(read_yolo, (".yaml", ".yml", ".data")),
}


def format_by_suffix(path: Path) -> str | None:
    return next((name for name, own in FORMATS.items() if path.suffix.lower() in own.suffixes), None)
