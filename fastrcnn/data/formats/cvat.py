"""CVAT's own XML: one file of images with their shapes, or of tracks through a video's frames."""

import math
import re
from pathlib import Path

from lxml.etree import _Element as Element

from fastrcnn.data.files import MAX_LIST_BYTES, walk_files
from fastrcnn.data.formats.finder import ImageFinder
from fastrcnn.data.formats.raw import (
    RawImage,
    RawObject,
    RawSet,
    Role,
    Source,
    box_around,
    parse_number,
    parse_size,
    rotated,
)
from fastrcnn.data.formats.split_names import is_split_name, pick_split
from fastrcnn.data.formats.xml_files import parse_xml
from fastrcnn.data.images import is_image
from fastrcnn.errors import UserError

_START = re.compile(rb"<annotations\b[^>]*>\s*<(version|meta|image|track)\b")
_FRAME = re.compile(r"frame_\d{6,}")
_AREAS = ("box", "polygon", "ellipse", "mask")


def is_cvat(file: Path) -> bool:
    with file.open("rb") as stream:
        return bool(_START.search(stream.read(4096).replace(b"\0", b"")))  # the zeros are UTF-16's


def read_cvat(source: Source, role: Role, need_images: bool) -> RawSet:
    root = parse_xml(source.path, MAX_LIST_BYTES)
    labels = RawSet("cvat")
    names = [name.text for name in root.iterfind("meta/*/labels/label/name") if name.text and name.text.strip()]
    labels.class_lists.append(names)
    here = source.path.absolute().parent
    folders = [source.images] if source.images else [here / "images", here]
    subsets = _chosen_subsets(root, source, role, labels)
    if root.find("track") is not None:
        subsets = {"": _frames(root, folders, source.path, labels)}
    for subset, images in subsets.items():
        finder = ImageFinder([*(folder / subset for folder in folders), *folders], role)
        labels.images += finder.place(images, labels) if need_images else images
    used = {item.name for image in labels.images for item in image.objects}
    for label in root.iterfind("meta/*/labels/label"):
        name = label.findtext("name")
        if name in names and (name in used or label.findtext("type", "any") in ("any", "rectangle", *_AREAS)):
            labels.declared[name] = None
    labels.images.sort(key=lambda image: Path(image.name).stem)
    return labels


def _chosen_subsets(root: Element, source: Source, role: Role, labels: RawSet) -> dict[str, list[RawImage]]:
    """A project's export holds all its subsets. Those that are no splits, such as batches, are read together."""
    subsets: dict[str, list[Element]] = {}
    for element in root.iterfind("image"):
        subsets.setdefault(element.get("subset", ""), []).append(element)
    if source.split or (len(subsets) > 1 and any(map(is_split_name, subsets))):
        chosen = pick_split({name: name for name in subsets}, role, source.split, source.path)
        subsets = {chosen: subsets[chosen]}
        if not source.split:
            message = f"It has several subsets, and data.{role} is read from '{chosen}' alone."
            labels.note("one split of a file used", source.path, message)
    return {name: [_image(element, source.path, labels) for element in own] for name, own in subsets.items()}


def _image(element: Element, file: Path, labels: RawSet) -> RawImage:
    name = element.get("name")
    if not name:
        raise UserError(f"{file}, line {element.sourceline}: the <image> has no name. Give it that of its file.")
    image_id = name.rpartition(".")[0] if is_image(name) else name
    image = RawImage(image_id, name, None, str(file), parse_size(element.get("width"), element.get("height")))
    for shape in element:
        if shape.tag != "tag":  # a tag describes the whole image
            _add_shape(shape, shape.get("label"), image, labels)
    return image


def _frames(root: Element, folders: list[Path], file: Path, labels: RawSet) -> list[RawImage]:
    """CVAT writes a track's shape for every frame, not only for the key frames."""
    if len({track.get("task_id") for track in root.iterfind("track")}) > 1:
        raise UserError(f"{file} has tracks of several videos. Export the project as 'CVAT for images'.")
    size = parse_size(root.findtext("meta//original_size/width"), root.findtext("meta//original_size/height"))
    saved = [path.stem for folder in folders if folder.is_dir() for path in walk_files(folder) if is_image(path)]
    frames = {name: RawImage(name, name, None, str(file), size) for name in saved if _FRAME.fullmatch(name)}
    for track in root.iterfind("track"):
        for shape in track:
            if shape.get("frame") is not None and shape.get("outside") != "1":
                name = f"frame_{shape.get('frame'):0>6}"
                frame = frames.setdefault(name, RawImage(name, name, None, str(file), size))
                _add_shape(shape, track.get("label"), frame, labels)
    return list(frames.values())


def _add_shape(shape: Element, name: str | None, image: RawImage, labels: RawSet) -> None:
    if shape.tag not in _AREAS:
        labels.drop_shape(image, name, shape.tag)
        return
    try:
        if not name or not name.strip():
            raise ValueError("its label is missing")
        image.objects.append(_read_shape(shape, name))
    except ValueError as error:
        message = f"Line {shape.sourceline} ({image.name}): {error}. Correct it or remove it."
        labels.refuse("unreadable object", image.label_file, message)


def _read_shape(shape: Element, name: str) -> RawObject:
    def numbers(*keys: str) -> list[float]:
        return [parse_number(shape.get(key), f"'{key}'") for key in keys]

    if shape.tag == "polygon":
        values = re.split("[,;]", shape.get("points", "").strip("; "))
        return box_around(name, [parse_number(value, "a value of 'points'") for value in values])
    if shape.tag == "mask":
        left, top, width, height = numbers("left", "top", "width", "height")
        return RawObject(name, left, top, left + width, top + height)
    degrees = parse_number(shape.get("rotation") or 0, "'rotation'")
    if shape.tag == "ellipse":
        x, y, radius_x, radius_y = numbers("cx", "cy", "rx", "ry")
        cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
        reach_x, reach_y = math.hypot(radius_x * cos, radius_y * sin), math.hypot(radius_x * sin, radius_y * cos)
        return RawObject(name, x - reach_x, y - reach_y, x + reach_x, y + reach_y)
    x1, y1, x2, y2 = numbers("xtl", "ytl", "xbr", "ybr")
    return rotated(RawObject(name, x1, y1, x2, y2), degrees)
