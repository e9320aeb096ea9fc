"""Parse results files into checked rows, with their images and classes looked up in the labels."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import count
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from fastrcnn.data.names import fold, id_text
from fastrcnn.errors import UserError
from fastrcnn.structures import LabelledSet
from fastrcnn.system.console import say

Row = tuple[int, int, float, float, float, float, float]  # image index, label, score, x1, y1, x2, y2

COCO_ROW = '{"image_id": ..., "category_id": ..., "bbox": [x, y, width, height], "score": ...}'
VOC_ROW = "'image_id score xmin ymin xmax ymax', with spaces between"
LARGEST_NUMBER = 1e30  # within float32


def category_ids(labelled: LabelledSet) -> dict[str, int]:
    """The label file's own id for each class. Those without one are numbered on from the highest, or from 1."""
    own = {name: number for number, name in reversed(labelled.categories.items())}
    spare = count(max(labelled.categories, default=0) + 1)
    return {name: own[name] if name in own else next(spare) for name in labelled.classes}


def read_coco_rows(path: Path, labelled: LabelledSet) -> Iterator[Row]:
    images, labels = _ImageIndex(labelled), _labels_by_name(labelled)
    names = {str(number): name for name, number in category_ids(labelled).items()}
    names |= {str(number): name for number, name in labelled.categories.items()}  # a class may have several ids
    unlabelled = set()
    for number, entry in enumerate(_coco_entries(path), 1):
        try:
            image, name = images.find(entry["image_id"]), _category_name(entry, names)
            x, y, width, height = _numbers(entry["bbox"], 4)
            (score,) = _numbers([entry["score"]], 1)
            box = _ordered(x, y, x + width, y + height)
        except (KeyError, TypeError, ValueError) as error:
            cause = f"it has no {error}" if isinstance(error, KeyError) else error
            raise UserError(f"{path}, detection {number}: {cause}. Each is {COCO_ROW}.") from None
        if fold(name) in labels:
            yield image, labels[fold(name)], score, *box
        else:
            unlabelled.add(name)
    _say_unscored(path, sorted(unlabelled))


def read_voc_rows(folder: Path, labelled: LabelledSet) -> Iterator[Row]:
    images = _ImageIndex(labelled)
    for label, path in _voc_files(folder, labelled).items():
        for number, line in enumerate(_read_text(path).splitlines(), 1):
            if not line.strip():
                continue
            try:
                image_id, *fields = line.strip().rsplit(maxsplit=5)  # an id may hold spaces
                score, xmin, ymin, xmax, ymax = _numbers(fields, 5)
                yield images.find(image_id), label, score, *_ordered(xmin - 1, ymin - 1, xmax, ymax)
            except ValueError as error:
                raise UserError(f"{path}, line {number}: {error}. Each line is {VOC_ROW}.") from None


class _ImageIndex:
    """Finds an image by its id. Tools that need numbers write the id 000114 as 114."""

    def __init__(self, labelled: LabelledSet) -> None:
        self.by_id: dict[str, list[int]] = {}
        self.by_number: dict[str, list[int]] = {}
        for index, image in enumerate(labelled.images):
            self.by_id.setdefault(id_text(image.image_id), []).append(index)
            if str(image.image_id).isdecimal():
                self.by_number.setdefault(str(int(image.image_id)), []).append(index)

    def find(self, image_id: object) -> int:
        text = id_text(image_id)
        indices = self.by_id.get(text) or self.by_number.get(text, [])
        if len(indices) != 1:
            raise ValueError(
                f"the labels have {len(indices) or 'no'} images with the id {image_id!r} (their first is "
                f"{next(iter(self.by_id))!r}). Give the labels of the split that was detected on"
            )
        return indices[0]


def _labels_by_name(labelled: LabelledSet) -> dict[str, int]:
    return {fold(name): label for label, name in enumerate(labelled.classes, 1)}


def _read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None


def _coco_entries(path: Path) -> list[dict[str, Any]]:
    expected = f"Give a JSON list of {COCO_ROW}, or the folder that holds VOC results files."
    try:
        entries = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path} is not valid JSON ({error}). {expected}") from None
    if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
        raise UserError(f"{path} is not a list of detections. {expected}")
    return entries


def _category_name(entry: dict[str, Any], names: dict[str, str]) -> str:
    name = entry.get("category_name") or names.get(id_text(entry["category_id"]))
    if name is None:
        known = _first_few([f"{number} for {name}" for number, name in names.items()])
        raise ValueError(f"the labels have no category_id {entry['category_id']!r}. Use their ids: {known}")
    return str(name)


def _numbers(fields: Any, expected: int) -> list[float]:
    if not isinstance(fields, list) or len(fields) != expected:
        raise ValueError(f"expected {expected} numbers, but found {fields!r:.80}")
    numbers = [float(str(field)) for field in fields]
    if not all(abs(number) < LARGEST_NUMBER for number in numbers):
        raise ValueError(f"{fields!r:.80} holds a number that is not finite")
    return numbers


def _ordered(x1: float, y1: float, x2: float, y2: float) -> tuple[float, float, float, float]:
    if x2 < x1 or y2 < y1:
        raise ValueError("the box has a negative width or height")
    return x1, y1, x2, y2


def _voc_files(folder: Path, labelled: LabelledSet) -> dict[int, Path]:
    """The file of each label. A class without one has no detections."""
    labels = _labels_by_name(labelled)
    stems = {fold(unquote(path.stem)): path for path in sorted(folder.glob("comp*_det_*.txt"))}
    if not stems:
        raise UserError(f"{folder} holds no comp4_det_<split>_<class>.txt files. Give the folder that does.")
    # Splits and classes may both hold underscores, so the split is the one that explains most files.
    prefixes = Counter(stem.removesuffix(name) for stem in stems for name in labels if stem.endswith(f"_{name}"))
    prefix = max(prefixes, key=lambda each: (prefixes[each], -len(each)), default="")
    if strays := [path.name for stem, path in stems.items() if not stem.startswith(prefix)]:
        raise UserError(f"{folder} mixes {prefix}*.txt with {strays[0]}. Keep each set of results in its own folder.")
    files = {label: stems.pop(prefix + name) for name, label in labels.items() if prefix + name in stems}
    unknown = [path.name for path in stems.values()]
    if unknown and len(files) < len(labels):
        missing = _first_few([name for label, name in enumerate(labelled.classes, 1) if label not in files])
        raise UserError(f"{folder / unknown[0]} names no class of the labels. Rename it for one of: {missing}.")
    _say_unscored(folder, unknown)
    return files


def _say_unscored(path: Path, classes: Sequence[str]) -> None:
    """A detector may know classes that a split has no object of, and those never enter a mean."""
    if classes:
        say(f"{path}: not scored, because the labels have no such class: {_first_few(classes)}")


def _first_few(items: Sequence[str]) -> str:
    return ", ".join(items[:8]) + (", ..." if len(items) > 8 else "")
