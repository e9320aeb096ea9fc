"""Parse results files into checked rows, with their images and classes looked up in the labels."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from fastrcnn.data.image_metadata import image_metadata
from fastrcnn.data.images import SIDEWAYS
from fastrcnn.data.names import id_text, match_classes
from fastrcnn.data.orientation import as_labelled
from fastrcnn.errors import UserError
from fastrcnn.evaluation.image_lookup import ImagesById, images_by_path
from fastrcnn.evaluation.voc_files import files_by_label
from fastrcnn.structures import Annotations, LabelledSet
from fastrcnn.system.console import say

Row = tuple[int, int, float, float, float, float, float]  # image index, label, score, x1, y1, x2, y2
NamedRow = tuple[int, str, float, float, float, float, float]  # the same, with the class's name
Entry = dict[str, Any]

COCO_ROW = '{"image_id": ..., "category_id": ..., "bbox": [x, y, width, height], "score": ...}'
PREDICT_ROW = '{"image": path, "label": name, "score": ..., "box": [x1, y1, x2, y2]}'
VOC_ROW = "'image_id score xmin ymin xmax ymax', with spaces between"
LARGEST_NUMBER = 1e30  # within float32


def category_ids(labelled: LabelledSet) -> dict[str, int]:
    """The label file's own id for each class. Those without one are numbered on from the highest, or from 1."""
    own = {name: number for number, name in reversed(labelled.categories.items())}
    spare = count(max(labelled.categories, default=0) + 1)
    return {name: own[name] if name in own else next(spare) for name in labelled.classes}


def read_json_rows(path: Path, labelled: LabelledSet) -> Iterator[Row]:
    """From COCO results, a whole COCO file with scores, or the output of `predict`."""
    expected = f"Give a JSON list of {COCO_ROW}, `predict`'s detections.json, or a folder of VOC results files."
    try:
        content = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path} is not valid JSON ({error}). {expected}") from None
    entries = content.get("annotations") if isinstance(content, dict) else content
    if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
        raise UserError(f"{path} is not a list of detections. {expected}")
    if entries and "image" in entries[0] and "image_id" not in entries[0]:
        return _with_labels(path, _predict_rows(path, entries, labelled), labelled)
    return _with_labels(path, _coco_rows(path, entries, content if content is not entries else {}, labelled), labelled)


def read_voc_rows(folder: Path, labelled: LabelledSet) -> Iterator[Row]:
    images = ImagesById(labelled.images)
    files, unknown = files_by_label(folder, labelled.classes)
    if unknown and len(files) < len(labelled.classes):
        missing = _first_few([name for label, name in enumerate(labelled.classes, 1) if label not in files])
        raise UserError(f"{folder / unknown[0]} names no class of the labels. Rename it for one of: {missing}.")
    _say_unscored(folder, "class", unknown)
    for label, path in sorted(files.items()):
        for number, line in enumerate(_read_text(path).splitlines(), 1):
            if not line.strip():
                continue
            try:
                image_id, *fields = line.strip().rsplit(maxsplit=5)  # an id may hold spaces
                score, xmin, ymin, xmax, ymax = _numbers(fields, 5)
                yield images.find(image_id), label, score, xmin - 1, ymin - 1, xmax, ymax
            except ValueError as error:
                raise UserError(f"{path}, line {number}: {error}. Each line is {VOC_ROW}.") from None


def _coco_rows(path: Path, entries: list[Entry], whole_file: Entry, labelled: LabelledSet) -> list[NamedRow]:
    """A whole file may number its classes and images in its own way, so its names for them come first."""
    images = ImagesById(labelled.images)
    names = {str(number): name for name, number in category_ids(labelled).items()}
    names |= {str(number): name for number, name in labelled.categories.items()}  # a class may have several ids
    names |= _listed(whole_file, "categories", "name")
    file_names = _listed(whole_file, "images", "file_name")
    by_file = images_by_path(set(file_names.values()), labelled.images)
    by_own_id = {own_id: by_file[name] for own_id, name in file_names.items() if name in by_file}
    rows, unlabelled = [], set()
    for number, entry in enumerate(entries, 1):
        try:
            if by_own_id and (own_id := id_text(entry["image_id"])) in file_names:
                image = by_own_id.get(own_id)
            else:
                image = images.find(entry["image_id"])
            name = _category_name(entry, names)
            x, y, width, height = _numbers(entry["bbox"], 4)
            (score,) = _numbers([entry["score"]], 1)
        except (KeyError, TypeError, ValueError) as error:
            raise _malformed(path, number, error, COCO_ROW) from None
        if image is None:
            unlabelled.add(file_names[own_id])
        else:
            rows.append((image, name, score, x, y, x + width, y + height))
    _say_unscored(path, "image", sorted(unlabelled))
    return rows


def _predict_rows(path: Path, entries: list[Entry], labelled: LabelledSet) -> list[NamedRow]:
    files = {str(entry.get("image")) for entry in entries}
    indices = images_by_path(sorted(files), labelled.images)
    if not indices:
        raise UserError(
            f"None of the images in {path}, such as {min(files)}, is among those labelled, such as "
            f"{labelled.images[0].path}. Give the labels of the images that were detected on."
        )
    frames = _label_frames({file: labelled.images[index] for file, index in indices.items()})
    rows = []
    for number, entry in enumerate(entries, 1):
        try:
            file, name = str(entry["image"]), str(entry["label"])
            box = _numbers(entry["box"], 4)
            (score,) = _numbers([entry["score"]], 1)
        except (KeyError, TypeError, ValueError) as error:
            raise _malformed(path, number, error, PREDICT_ROW) from None
        if file in indices:
            x1, y1, x2, y2 = (
                box if frames[file].label_orientation == 1 else as_labelled(np.array([box]), frames[file])[0]
            )
            rows.append((indices[file], name, score, x1, y1, x2, y2))
    _say_unscored(path, "image", sorted(files - indices.keys()))
    return rows


def _label_frames(images: dict[str, Annotations]) -> dict[str, Annotations]:
    """`predict` gives upright boxes, but labels that were read without their photo may be on its stored pixels."""
    unseen = [file for file, image in images.items() if not image.digest and image.width != image.height]
    frames = dict(images)
    for file, facts in zip(unseen, image_metadata([Path(file) for file in unseen]), strict=True):
        if isinstance(facts, UserError) or facts.orientation not in SIDEWAYS:
            continue
        if (facts.height, facts.width) == (images[file].width, images[file].height):
            frames[file] = replace(
                images[file], width=facts.width, height=facts.height, label_orientation=facts.orientation
            )
    return frames


def _with_labels(path: Path, rows: list[NamedRow], labelled: LabelledSet) -> Iterator[Row]:
    labels = match_classes({row[1] for row in rows}, labelled.classes, distinct=True)
    _say_unscored(path, "class", sorted(name for name, label in labels.items() if not label))
    return ((row[0], labels[row[1]], *row[2:]) for row in rows if labels[row[1]])


def _listed(whole_file: Entry, section: str, key: str) -> dict[str, str]:
    """The value of `key` for each id in a section of a COCO file."""
    items = whole_file.get(section)
    items = items if isinstance(items, list) else []
    return {id_text(item.get("id")): str(item[key]) for item in items if isinstance(item, dict) and key in item}


def _malformed(path: Path, number: int, error: Exception, expected: str) -> UserError:
    cause = f"it has no {error}" if isinstance(error, KeyError) else error
    return UserError(f"{path}, detection {number}: {cause}. Each is {expected}.")


def _read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None


def _category_name(entry: Entry, names: dict[str, str]) -> str:
    name = entry.get("category_name") or names.get(id_text(entry["category_id"]))
    if name is None:
        known = _first_few([f"{number} for {name}" for number, name in names.items()])
        raise ValueError(f"the labels have no category_id {entry['category_id']!r}. Use their ids: {known}")
    return str(name)


def _numbers(fields: Any, expected: int) -> list[float]:
    if not isinstance(fields, list) or len(fields) != expected:
        raise ValueError(f"expected {expected} numbers, but found {fields!r:.80}")
    numbers = [field if isinstance(field, float) else float(str(field)) for field in fields]
    if not sum(map(abs, numbers)) < LARGEST_NUMBER:
        raise ValueError(f"{fields!r:.80} holds a number that is not finite")
    return numbers


def _say_unscored(path: Path, kind: str, names: Sequence[str]) -> None:
    """A detector may know classes that a split has no object of, and may have run on images of other splits."""
    if names:
        say(f"{path}: not scored, because the labels have no such {kind}: {_first_few(names)}")


def _first_few(items: Sequence[str]) -> str:
    return ", ".join(items[:8]) + (", ..." if len(items) > 8 else "")
