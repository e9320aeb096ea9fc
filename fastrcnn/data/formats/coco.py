"""COCO: one JSON file of images, categories and annotations."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from fastrcnn.data.files import MAX_JSON_BYTES, folders_in, read_json
from fastrcnn.data.formats.copying import copy_images, save_texts
from fastrcnn.data.formats.finder import ImageFinder
from fastrcnn.data.formats.raw import (
    RawImage,
    RawObject,
    RawSet,
    Role,
    Source,
    parse_flag,
    parse_number,
    parse_size,
    rotated,
)
from fastrcnn.data.names import fold, id_text
from fastrcnn.errors import UserError
from fastrcnn.structures import Annotations

Entry = dict[str, Any]


def read_coco(source: Source, role: Role, need_images: bool) -> RawSet:
    labels = RawSet("coco")
    sections = _read_sections(source.path)
    categories = _by_id(sections["categories"], "categories", source.path)
    names = {key: _category_name(entry, source.path) for key, entry in categories.items()}
    file = str(source.path)
    images = {key: _image(entry, file) for key, entry in _by_id(sections["images"], "images", source.path).items()}
    used = _add_objects(sections["annotations"], images, names, labels, file)
    for key in _real_categories(categories, used):
        labels.declared.setdefault(
            names[key], int(key) if key.removeprefix("-").isdecimal() and len(key) < 20 else None
        )
    labels.class_lists.append(list(labels.declared))
    labels.images = list(images.values())
    if need_images:
        finder = ImageFinder([source.images] if source.images else _image_folders(source.path), role)
        labels.images = finder.place(labels.images, labels)
    labels.images.sort(key=lambda image: (image.path or Path(image.name)).stem)
    return labels


def write_coco(folder: Path, classes: Sequence[str], images: Sequence[Annotations]) -> list[Path]:
    """In the layout of CVAT's export."""
    images = copy_images(folder / "images/default", images)
    entries: list[Entry] = []
    annotations: list[Entry] = []
    for image_id, image in enumerate(images, 1):
        size = {"width": int(image.width), "height": int(image.height)}
        entries.append({"id": image_id, "file_name": image.path.name, **size})
        for label, box in zip(image.labels.tolist(), image.boxes.tolist(), strict=True):
            ids = {"id": len(annotations) + 1, "image_id": image_id, "category_id": label}
            x1, y1, x2, y2 = (round(value, 2) for value in box)
            width, height = round(x2 - x1, 2), round(y2 - y1, 2)
            shape = {"bbox": [x1, y1, width, height], "area": round(width * height, 2), "segmentation": []}
            annotations.append({**ids, **shape, "iscrowd": 0})
    categories = [{"id": label, "name": name, "supercategory": ""} for label, name in enumerate(classes, 1)]
    content = {"info": {}, "licenses": [], "categories": categories, "images": entries, "annotations": annotations}
    texts = {"annotations/instances_default.json": json.dumps(content)}
    return [image.path for image in images] + save_texts(folder, texts)


def _read_sections(path: Path) -> dict[str, list[Entry]]:
    content = read_json(path, MAX_JSON_BYTES, _without_outline)
    for key in "images", "categories", "annotations":
        entries = content.get(key) if isinstance(content, dict) else None
        if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
            raise UserError(f"{path} is not COCO labels: it has no list of '{key}'. Export it as COCO or YOLO.")
    return content


def _without_outline(entry: Entry) -> Entry:
    """Outlines are most of a COCO file, so they are let go while it is parsed."""
    if "segmentation" in entry and entry.get("bbox"):
        entry["segmentation"] = None
    return entry


def _by_id(entries: list[Entry], section: str, path: Path) -> dict[str, Entry]:
    found: dict[str, Entry] = {}
    for number, entry in enumerate(entries, 1):
        if not isinstance(entry.get("id"), int | float | str):
            raise UserError(f"{path}: entry {number} of '{section}' has no 'id'. Give it one.")
        if found.setdefault(id_text(entry["id"]), entry) != entry:
            raise UserError(f"{path}: two '{section}' have the id {entry['id']!r}. Give each its own.")
    return found


def _category_name(entry: Entry, path: Path) -> str:
    name = entry.get("name")
    if not isinstance(name, str | int | float) or not str(name).strip():
        raise UserError(f"{path}: category {entry['id']!r} has no 'name'. Give it one.")
    return str(name)


def _image(entry: Entry, file: str) -> RawImage:
    image_id = entry["id"]
    if isinstance(image_id, float):
        image_id = int(image_id) if image_id.is_integer() else str(image_id)
    name = entry.get("file_name") or entry.get("filename") or entry.get("coco_url") or image_id
    return RawImage(image_id, str(name), None, file, parse_size(entry.get("width"), entry.get("height")))


def _add_objects(
    annotations: list[Entry], images: dict[str, RawImage], names: dict[str, str], labels: RawSet, file: str
) -> set[str]:
    """Returns the categories in use. Empties `annotations` as it goes, so that memory never holds both forms."""
    used = set()
    for index, entry in enumerate(annotations):
        annotations[index] = {}
        image, category = id_text(entry.get("image_id")), id_text(entry.get("category_id"))
        where = f"Annotation {index + 1}"
        if image not in images:  # what is left when a subset is made by shortening 'images'; pycocotools skips it
            message = f"{where}: image_id {image} is not in 'images', so the object is dropped."
            labels.note("object of an unlisted image dropped", file, message)
            continue
        try:
            if category not in names:
                raise ValueError(f"category_id {category} is not in 'categories'")
            images[image].objects.append(_read_object(entry, names[category]))
            used.add(category)
        except ValueError as error:
            labels.refuse(
                "unreadable object", file, f"{where} ({images[image].name}): {error}. Correct it or remove it."
            )
    return used


def _read_object(entry: Entry, name: str) -> RawObject:
    box = entry.get("bbox") or _outline_box(entry.get("segmentation"))
    if not isinstance(box, list) or len(box) != 4:
        raise ValueError("'bbox' is not [x, y, width, height]")
    x, y, width, height = [parse_number(value, "a value of 'bbox'") for value in box]
    crowd = parse_flag(entry.get("iscrowd"), "'iscrowd'")
    ignore = parse_flag(entry.get("ignore"), "'ignore'")
    area = parse_number(entry.get("area") or 0, "'area'")
    item = RawObject(name, x, y, x + width, y + height, ignore, crowd, area)
    attributes = entry.get("attributes")
    degrees = attributes.get("rotation") if isinstance(attributes, dict) else None
    return rotated(item, parse_number(degrees, "'rotation'")) if isinstance(degrees, int | float) else item


def _outline_box(polygons: object) -> list[float] | None:
    if not isinstance(polygons, list) or not all(isinstance(polygon, list) for polygon in polygons):
        return None
    values = [parse_number(value, "a value of 'segmentation'") for polygon in polygons for value in polygon]
    xs, ys = values[0::2], values[1::2]
    return [min(xs), min(ys), max(xs) - min(xs), max(ys) - min(ys)] if ys else None


def _real_categories(categories: dict[str, Entry], used: set[str]) -> list[str]:
    """Those in use first. Unused ones stay, except Roboflow's parent of all classes and a listed background."""
    parent_of = {key: fold(str(entry.get("supercategory") or "none")) for key, entry in categories.items()}
    parents = set(parent_of.values()) - {"none"}

    def is_phantom(key: str) -> bool:
        name = fold(str(categories[key]["name"]))
        return name.strip("_") == "background" or (name in parents and parent_of[key] == "none")

    return [key for key in categories if key in used] + [k for k in categories if k not in used and not is_phantom(k)]


def _image_folders(path: Path) -> list[Path]:
    """`annotations/instances_val2017.json` goes with `val2017` or `images/val2017`; others keep images nearer."""
    here = path.absolute().parent
    roots = [here, here.parent] if here.name.lower().startswith(("annot", "label")) else [here]
    holders = [found for root in roots for found in (root, *map(folders_in(root).get, ("images", "data"))) if found]
    words = f"_{path.stem.lower().replace('-', '_').replace('.', '_')}_"
    named = [
        folder
        for holder in holders
        for name, folder in folders_in(holder).items()
        if f"_{name.replace('-', '_')}_" in words
    ]
    named.sort(key=lambda folder: -len(folder.name))
    below = [inner for folder in named if (inner := folders_in(folder).get("images"))]
    return [*named, *below, *holders, *filter(None, (folders_in(root).get("jpegimages") for root in roots))]
