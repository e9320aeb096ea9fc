"""Sets labels against their images: the right frame, and boxes that lie inside it and have an area."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from fastrcnn.data.classes import ClassList
from fastrcnn.data.conventions import REVERSED, refuse_corners, refuse_fractions, refuse_many_reversed
from fastrcnn.data.formats.raw import RawImage, RawObject, RawSet
from fastrcnn.data.image_metadata import image_metadata
from fastrcnn.data.images import SIDEWAYS, ImageMetadata
from fastrcnn.data.orientation import upright
from fastrcnn.errors import UserError
from fastrcnn.structures import Annotations

_ROUNDING = 0.05  # pixels; a box that passes the border by less was only rounded when it was written


def as_stated(labels: RawSet, classes: ClassList) -> Iterator[Annotations]:
    """The labels untouched, as the official evaluators see them."""
    refuse_corners(labels, [(image, image.size) for image in labels.images])
    for image in labels.images:
        objects = classes.keep_known(image, labels)
        size, columns = image.size or (0, 0), _columns(objects, classes)
        yield Annotations(image.image_id, Path(image.name), *size, *columns, from_coco=labels.format == "coco")


def validated(labels: RawSet, classes: ClassList) -> Iterator[Annotations]:
    """The images that can be trained on. What is wrong goes to `labels.problems`."""
    refuse_fractions(labels)
    _report_shared_files(labels)
    first_of_each: dict[Path, RawImage] = {}
    for image in labels.images:
        if image.path:
            first_of_each.setdefault(image.path, image)
    found = [(image, path) for path, image in first_of_each.items()]
    measured = []
    for (image, path), facts in zip(found, image_metadata([path for _, path in found]), strict=True):
        if isinstance(facts, UserError):
            labels.refuse("unreadable image", path, str(facts))
        elif orientation := _label_orientation(image, facts, labels):
            _report_pages(path, facts.pages, labels)
            size = (facts.width, facts.height) if orientation == 1 else (facts.height, facts.width)
            measured.append((image, size))
            objects = [kept for item in classes.keep_known(image, labels) if (kept := _fit(item, size, image, labels))]
            columns, from_coco = _columns(objects, classes), labels.format == "coco"
            result = Annotations(
                image.image_id, path, facts.width, facts.height, *columns, facts.digest, orientation, from_coco
            )
            yield result if orientation == 1 else replace(result, boxes=upright(result.boxes, result))
    refuse_many_reversed(labels)
    refuse_corners(labels, measured)


def _report_pages(path: Path, pages: int, labels: RawSet) -> None:
    """Labelling tools show an animation's first frame, but any page of a stack may be the one that was labelled."""
    if pages > 1 and path.suffix.lower() in (".tif", ".tiff"):
        message = f"It is a TIFF of {pages} pages, and labels cannot tell which they are for. Save each as a file."
        labels.refuse("image of several pages", path, message)
    elif pages > 1:
        labels.note("image of several frames", path, f"It has {pages} frames, and its labels are used for the first.")


def _columns(objects: list[RawObject], classes: ClassList) -> tuple[NDArray, NDArray, NDArray, NDArray, NDArray]:
    return (
        np.array([item[1:5] for item in objects] or np.empty((0, 4)), np.float32),
        np.array([classes.label(item.name) for item in objects], np.int64),
        np.array([item.difficult for item in objects], np.bool_),
        np.array([item.crowd for item in objects], np.bool_),
        np.array([o.area if o.area > 0 else (o.x2 - o.x1) * (o.y2 - o.y1) for o in objects], np.float64),
    )


def _label_orientation(image: RawImage, facts: ImageMetadata, labels: RawSet) -> int | None:
    """The EXIF turn that the boxes still need; None if they were drawn on some other picture."""
    shown, stored = (facts.width, facts.height), (facts.height, facts.width)
    sideways = facts.orientation in SIDEWAYS and shown != stored
    if image.size is None or image.size == shown:
        if facts.orientation != 1 and labels.format != "yolo" and image.objects and not (sideways and image.size):
            message = "The labels' size doesn't tell if they were drawn before EXIF rotation; they are taken as after."
            labels.note("rotated image with labels taken as upright", str(image.path), message)
        return 1
    if sideways and image.size == stored:
        message = "Its labels were drawn before EXIF rotation, and are turned with it."
        labels.note("boxes turned with a rotated image", str(image.path), message)
        return facts.orientation
    message = (
        f"The labels are for {image.size[0]}×{image.size[1]} pixels, but {image.path} is {facts.width}×{facts.height}. "
        "Use the image that was labelled or, if the boxes fit this one, correct the declared size."
    )
    labels.refuse("declared size differs from the image's", image.label_file, message)
    return None


def _fit(item: RawObject, size: tuple[int, int], image: RawImage, labels: RawSet) -> RawObject | None:
    """The object in pixels and inside the image, or None if nothing is left of it."""
    width, height = size
    if labels.format == "yolo":  # rounding undoes that of the fractions, so that whole pixels come back whole
        pixels = [round(100 * value * side) / 100 for value, side in zip(item[1:5], size * 2, strict=True)]
        item = item._replace(x1=pixels[0], y1=pixels[1], x2=pixels[2], y2=pixels[3])
    x1, y1, x2, y2 = item[1:5]
    if x1 >= 0 and y1 >= 0 and x2 <= width and y2 <= height and x2 - x1 > 0.01 and y2 - y1 > 0.01:
        return item
    inside = item._replace(x1=max(x1, 0), y1=max(y1, 0), x2=min(x2, width), y2=min(y2, height))
    kept = np.float32(inside.x1) < np.float32(inside.x2) and np.float32(inside.y1) < np.float32(inside.y2)
    origin = 1 if labels.format == "voc" else 0  # many tools write VOC's first pixel as 0 rather than 1
    if x2 < x1 or y2 < y1:
        kind, fault = REVERSED, "ends before it starts, so it is dropped"
    elif x1 == x2 or y1 == y2:
        kind, fault = "box of zero size dropped", "has zero size, so it is dropped"
    elif not kept:
        kind, fault = "box outside the image dropped", "has no area inside the image, so it is dropped"
    elif max(-x1 - origin, -y1 - origin, x2 - width, y2 - height) > _ROUNDING:
        kind, fault = "box clipped to the image", "reaches past the border, so it is clipped"
    else:
        return inside
    where = f"{image.name} ({width}×{height}): '{item.name}' at {x1 + origin:g}, {y1 + origin:g}, {x2:g}, {y2:g}"
    labels.note(kind, image.label_file, f"{where} {fault}.")
    return inside if kept else None


def _report_shared_files(labels: RawSet) -> None:
    """Two names that lead to one file mean that a loose match took the wrong image for one of them."""
    first: dict[str, RawImage] = {}
    for image in labels.images:
        if (other := first.setdefault(str(image.path), image)) is not image:
            cause = f"'{image.name}' and '{other.name}' of {other.label_file} both lead to {image.path}"
            if other.name == image.name and other.objects == image.objects:
                labels.note("image labelled twice", image.label_file, f"{cause}, so it is used once.")
            else:  # each would take the other's objects for background
                labels.refuse("image labelled twice", image.label_file, f"{cause}. Keep one, with all its objects.")
