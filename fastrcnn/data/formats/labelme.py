"""LabelMe: one JSON file an image, with a list of shapes."""

import math
import re
from pathlib import Path
from typing import Any

from fastrcnn.data.files import read_json, read_text, walk_files
from fastrcnn.data.formats.finder import ImageFinder, nearby_image_folders, note_images_left_out, path_tails
from fastrcnn.data.formats.raw import RawImage, RawObject, RawSet, Role, Source, box_around, parse_number, parse_size
from fastrcnn.errors import UserError

_MAX_BYTES = 64 << 20  # a file may embed its image
_WITHOUT_AREA = ("point", "points", "line", "linestrip")
_SHAPES, _CATEGORIES = re.compile(r'"shapes"\s*:'), re.compile(r'"categories"\s*:')


def json_format(file: Path) -> str | None:
    """Whether a JSON file looks like "coco" or "labelme", without the cost of parsing it."""
    if file.is_file() and file.stat().st_size > _MAX_BYTES:
        return "coco"
    try:
        text = read_text(file, _MAX_BYTES)
    except UserError:
        return None
    return "coco" if _CATEGORIES.search(text) else "labelme" if _SHAPES.search(text) else None


def read_labelme(source: Source, role: Role, need_images: bool) -> RawSet:
    labels = RawSet("labelme")
    is_folder = source.path.is_dir()
    root = source.path if is_folder else source.path.parent
    files = [path for path in walk_files(root) if path.suffix.lower() == ".json"] if is_folder else [source.path]
    finders: dict[Path, ImageFinder] = {}
    for file in sorted(files, key=lambda file: (file.stem, file)):
        image = _read_file(file, file.relative_to(root).with_suffix("").as_posix(), labels)
        if image and need_images:
            if file.parent not in finders:
                folders = [source.images] if source.images else nearby_image_folders(file.parent)
                finders[file.parent] = ImageFinder(folders, role)
            image.path = _find_image(image, file, finders[file.parent], is_apart=bool(source.images))
            if image.path is None:
                labels.refuse("image not found", file, finders[file.parent].missing(image.name))
                continue
        if image:
            labels.images.append(image)
    if need_images and is_folder:
        note_images_left_out(source.images or root, labels)
    return labels


def _find_image(image: RawImage, file: Path, finder: ImageFinder, is_apart: bool) -> Path | None:
    """The JSON file's own name comes first, because `imagePath` goes stale when files are renamed."""
    own_name = str(image.image_id) if is_apart else file.stem
    stated = Path(path_tails(image.name)[-1])
    if stated.stem != file.stem:
        return finder.find(own_name) or finder.find(image.name)
    nested = finder.find(own_name + stated.suffix) if "/" in own_name else None
    return nested or finder.find(image.name) or finder.find(own_name)


def _read_file(file: Path, image_id: str, labels: RawSet) -> RawImage | None:
    try:
        content = read_json(file, _MAX_BYTES)
    except UserError as error:
        labels.refuse("unreadable label file", file, str(error))
        return None
    if not isinstance(content, dict) or not isinstance(content.get("shapes"), list):
        labels.note("JSON file that is not LabelMe", file, "It has no list of 'shapes', so it is left out.")
        return None
    size = parse_size(content.get("imageWidth"), content.get("imageHeight"))
    image = RawImage(image_id, str(content.get("imagePath") or file.stem), None, str(file), size)
    objects: dict[object, RawObject] = {}
    for number, shape in enumerate(content["shapes"], 1):
        try:
            if item := _read_shape(shape, image, labels):
                # The polygons of one group are the visible pieces of one object.
                is_piece = shape.get("group_id") is not None and shape.get("shape_type") in (None, "polygon")
                key = (item.name, str(shape["group_id"])) if is_piece else number
                objects[key] = box_around(item.name, [*item[1:5], *objects.get(key, item)[1:5]])
        except ValueError as error:
            labels.refuse("unreadable object", file, f"Shape {number}: {error}. Correct it or remove it.")
    image.objects = list(objects.values())
    return image


def _read_shape(shape: Any, image: RawImage, labels: RawSet) -> RawObject | None:
    name = shape.get("label") if isinstance(shape, dict) else None
    if not isinstance(name, str | int) or not str(name).strip():
        raise ValueError("'label' is missing")
    if shape.get("shape_type") in _WITHOUT_AREA:
        labels.drop_shape(image, str(name), shape["shape_type"])
        return None
    points = shape.get("points")
    if not isinstance(points, list) or not all(isinstance(point, list) and len(point) == 2 for point in points):
        raise ValueError("'points' is not a list of [x, y]")
    values = [parse_number(value, "a value of 'points'") for point in points for value in point]
    if shape.get("shape_type") == "circle" and len(points) == 2:  # the centre, and a point on the rim
        x, y, radius = *values[:2], math.dist(values[:2], values[2:])
        values = [x - radius, y - radius, x + radius, y + radius]
    return box_around(str(name), values)
