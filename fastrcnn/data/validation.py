"""Sets labels against their images: the right frame, and boxes that lie inside it and have an area."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from fastrcnn.data.classes import ClassList
from fastrcnn.data.formats.raw import RawImage, RawObject, RawSet
from fastrcnn.data.image_metadata import image_metadata
from fastrcnn.data.images import SIDEWAYS, ImageMetadata
from fastrcnn.data.orientation import upright
from fastrcnn.errors import UserError
from fastrcnn.structures import Annotations

_REVERSED = "box with reversed corners dropped"
_ROUNDING = 0.05  # pixels; a box that passes the border by less was only rounded when it was written


def as_stated(labels: RawSet, classes: ClassList) -> Iterator[Annotations]:
    """The labels untouched, as the official evaluators see them."""
    for image in labels.images:
        objects = classes.keep_known(image, labels)
        size, columns = image.size or (0, 0), _columns(objects, classes)
        yield Annotations(image.image_id, Path(image.name), *size, *columns, from_coco=labels.format == "coco")


def validated(labels: RawSet, classes: ClassList) -> Iterator[Annotations]:
    """The images that can be trained on. What is wrong goes to `labels.problems`."""
    _refuse_fractions(labels)
    _report_shared_files(labels)
    found = [(image, image.path) for image in labels.images if image.path]
    for (image, path), facts in zip(found, image_metadata([path for _, path in found]), strict=True):
        if isinstance(facts, UserError):
            labels.refuse("unreadable image", path, str(facts))
        elif orientation := _label_orientation(image, facts, labels):
            size = (facts.width, facts.height) if orientation == 1 else (facts.height, facts.width)
            objects = [kept for item in classes.keep_known(image, labels) if (kept := _fit(item, size, image, labels))]
            columns = _columns(objects, classes)
            result = Annotations(
                image.image_id,
                path,
                facts.width,
                facts.height,
                *columns,
                facts.digest,
                orientation,
                labels.format == "coco",
            )
            yield result if orientation == 1 else replace(result, boxes=upright(result.boxes, result))
    _refuse_many_reversed(labels)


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
            message = "The labels' size doesn't tell whether they were drawn before EXIF rotation; taken as after it."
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
    where = f"{image.name} ({width}×{height}): '{item.name}' at {x1 + origin:g}, {y1 + origin:g}, {x2:g}, {y2:g}."
    if x2 < x1 or y2 < y1:
        labels.note(_REVERSED, image.label_file, where)
    elif not kept:
        kind = "box of zero size dropped" if x1 == x2 or y1 == y2 else "box outside the image dropped"
        labels.note(kind, image.label_file, where)
    elif max(-x1 - origin, -y1 - origin, x2 - width, y2 - height) > _ROUNDING:
        labels.note("box clipped to the image", image.label_file, where)
    return inside if kept else None


def _report_shared_files(labels: RawSet) -> None:
    """Two names that lead to one file mean that a loose match took the wrong image for one of them."""
    first: dict[str, RawImage] = {}
    for image in labels.images:
        if (other := first.setdefault(str(image.path), image)) is not image:
            report = labels.note if other.name == image.name else labels.refuse
            message = f"'{image.name}' and '{other.name}' of {other.label_file} both lead to {image.path}. Keep one."
            report("image labelled twice", image.label_file, message)


def _refuse_many_reversed(labels: RawSet) -> None:
    files = [problem.file for problem in labels.problems if problem.kind == _REVERSED]
    total = sum(len(image.objects) for image in labels.images)
    if len(files) >= 3 and len(files) > 0.1 * total:
        message = (
            f"{len(files)} of {total} boxes end before they start. Are sizes (xywh) and corners mixed up? "
            "VOC takes corners, COCO xywh, and YOLO the centre and size."
        )
        labels.refuse("many reversed boxes", files[0], message)


def _refuse_fractions(labels: RawSet) -> None:
    labelled = [image for image in labels.images if image.objects]
    ends = (end for image in labelled for item in image.objects for end in (item.x2, item.y2))
    if labels.format != "yolo" and labelled and all(end < 2 for end in ends) and labelled[0].size != (1, 1):
        message = "Every box lies in the first pixel or two. Write them in pixels, not as fractions of the image."
        labels.refuse("boxes are fractions", labelled[0].label_file, message)
