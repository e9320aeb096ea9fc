"""PASCAL VOC: one XML file an image, listed by a split file or lying in a folder."""

import re
from collections.abc import Sequence
from pathlib import Path

from lxml import etree
from lxml.builder import E
from lxml.etree import _Element as Element

from fastrcnn.data.files import MAX_LABEL_BYTES, MAX_LIST_BYTES, folders_in, read_lines, walk_files
from fastrcnn.data.formats.copying import copy_images, save_texts
from fastrcnn.data.formats.finder import (
    LABEL_FOLDERS,
    ImageFinder,
    nearby_image_folders,
    note_images_left_out,
    path_tails,
)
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
from fastrcnn.data.formats.xml_files import parse_xml
from fastrcnn.data.images import is_image
from fastrcnn.errors import UserError
from fastrcnn.structures import Annotations

_LABEL_MAP = "labelmap.txt"  # CVAT's list of classes, in rows of `name:colour:parts:actions`
_PRESENCE_COLUMN = re.compile(r"\s(-1|0|1)$")


def read_voc(source: Source, role: Role, need_images: bool) -> RawSet:
    labels = RawSet("voc")
    listed = source.path.is_file() and source.path.suffix.lower() != ".xml"
    folder = _label_folder(source.path, listed)
    files = _xml_files(folder) if listed or source.path.is_dir() else {source.path.stem: source.path}
    finder = ImageFinder([source.images] if source.images else nearby_image_folders(folder), role)
    for image_id in _listed_ids(source.path, files, labels) if listed else sorted(files):
        image = (
            _read_file(files[image_id], image_id, labels)
            if image_id in files
            else _unlabelled(folder, image_id, labels)
        )
        if image and need_images:
            image.path = _find_image(image, files, finder)
            if image.path is None:
                labels.refuse("image not found", image.label_file, finder.missing(image_id))
                continue
        if image:
            labels.images.append(image)
    if need_images and source.path.is_dir():
        note_images_left_out(source.images or source.path, labels)
    if (label_map := folder.absolute().parent / _LABEL_MAP).is_file():
        labels.class_lists.append([line.partition(":")[0] for line in read_lines(label_map, MAX_LABEL_BYTES)])
    return labels


def write_voc(folder: Path, classes: Sequence[str], images: Sequence[Annotations]) -> list[Path]:
    """In the layout of CVAT's export."""
    images = copy_images(folder / "JPEGImages", images)
    texts = {f"Annotations/{image.path.stem}.xml": _format_xml(image, classes) for image in images}
    texts["ImageSets/Main/default.txt"] = "".join(f"{image.path.stem}\n" for image in images)
    if not any(":" in name or name.startswith("#") for name in classes):  # which that file has no way to write
        texts[_LABEL_MAP] = "".join(f"{name}:::\n" for name in dict.fromkeys(["background", *classes]))
    return [image.path for image in images] + save_texts(folder, texts)


def annotation_folder(split_file: Path) -> Path | None:
    """The folder of XML files that goes with `ImageSets/Main/<split>.txt`, or with a list that lies nearer."""
    nearby = split_file.absolute().parents[:3]
    roots = [folder.parent for folder in nearby if folder.name.lower() == "imagesets"] or nearby[:2]
    return next((found for root in roots if (found := folders_in(root).get("annotations"))), None)


def _label_folder(path: Path, listed: bool) -> Path:
    if not listed:
        return path if path.is_dir() else path.parent
    return annotation_folder(path) or path.parent


def _xml_files(folder: Path) -> dict[str, Path]:
    """By image id: the path below the folder of labels, without its suffix."""
    files = [path for path in walk_files(folder) if path.suffix.lower() == ".xml"]
    if not files:
        raise UserError(f"There are no XML labels in {folder}. VOC keeps them in Annotations, beside ImageSets.")
    start = len(folder.parts)
    tops = {path.parts[start].lower() for path in files}
    start += len(tops) == 1 and tops <= set(LABEL_FOLDERS)
    return {"/".join(path.parts[start:])[: -len(".xml")]: path for path in files}


def _listed_ids(split_file: Path, files: dict[str, Path], labels: RawSet) -> list[str]:
    """In the file's own order, which proposal files follow."""
    ids: dict[str, None] = {}
    for line in read_lines(split_file, MAX_LIST_BYTES):
        name = line if line in files else _PRESENCE_COLUMN.sub("", line).strip().strip('"')
        bare = name.rpartition(".")[0] if is_image(name) or name.lower().endswith(".xml") else name
        image_id = next((tail for tail in (name, *path_tails(bare)) if tail in files), bare)
        if image_id in ids:
            labels.note("image listed twice", split_file, f"'{image_id}' is listed again, and is used once.")
        ids[image_id] = None
    return list(ids)


def _unlabelled(folder: Path, image_id: str, labels: RawSet) -> RawImage | None:
    file = folder / f"{image_id}.xml"
    if (folder.parent / _LABEL_MAP).exists():  # CVAT's export, which may write nothing for an empty frame
        labels.note("no label file", file, "It does not exist, so the image counts as background.")
        return RawImage(image_id, image_id, None, str(file))
    labels.refuse("label file not found", file, f"It does not exist. Add it, or take '{image_id}' off the list.")
    return None


def _find_image(image: RawImage, files: dict[str, Path], finder: ImageFinder) -> Path | None:
    """The XML file's own name comes first, because `<filename>` goes stale when files are renamed."""
    image_id = str(image.image_id)
    stated = Path(path_tails(image.name)[-1])
    if stated.stem == Path(image_id).name:
        return finder.find(image_id + stated.suffix) or finder.find(image_id)
    return finder.find(image_id) or (None if stated.stem in files else finder.find(image.name))


def _read_file(file: Path, image_id: str, labels: RawSet) -> RawImage | None:
    try:
        root = parse_xml(file, MAX_LABEL_BYTES)
    except UserError as error:
        labels.refuse("unreadable label file", file, str(error))
        return None
    if root.tag != "annotation" and root.find("object") is None:
        message = f"It holds <{root.tag}>, not VOC's <annotation>, so it is left out."
        labels.note("XML file that is not VOC", file, message)
        return None
    size = parse_size(root.findtext("size/width"), root.findtext("size/height"))
    image = RawImage(image_id, (root.findtext("filename") or "").strip() or image_id, None, str(file), size)
    for number, element in enumerate(root.findall("object") or root.findall("objects/object"), 1):
        try:
            if len(element):  # some tools write an empty <object/> for a background image
                image.objects.append(_read_object(element))
        except ValueError as error:
            labels.refuse("unreadable object", file, f"Object {number}: {error}. Correct it or remove it.")
    return image


def _read_object(element: Element) -> RawObject:
    name, box = (element.findtext("name") or "").strip(), element.find("bndbox")
    if not name or box is None:
        raise ValueError(f"<{'bndbox' if name else 'name'}> is missing")
    x1, y1, x2, y2 = (parse_number(box.findtext(tag), f"<{tag}>") for tag in ("xmin", "ymin", "xmax", "ymax"))
    item = RawObject(name, x1 - 1, y1 - 1, x2, y2, parse_flag(element.findtext("difficult"), "<difficult>"))
    return rotated(item, _rotation(element))


def _rotation(element: Element) -> float:
    """CVAT's, in degrees. A word there is some attribute of the user's own."""
    try:
        return parse_number(element.findtext("attributes/attribute[name='rotation']/value", "0"), "the rotation")
    except ValueError:
        return 0


def _format_xml(image: Annotations, classes: Sequence[str]) -> str:
    """In whole pixels, since many programs read no others."""
    size = E.size(E.width(str(image.width)), E.height(str(image.height)), E.depth("3"))
    root = E.annotation(E.folder("JPEGImages"), E.filename(image.path.name), size, E.segmented("0"))
    for label, box in zip(image.labels, image.boxes.tolist(), strict=True):
        x1, y1, x2, y2 = map(round, box)
        xmin, ymin = min(x1 + 1, image.width), min(y1 + 1, image.height)
        corners = {"xmin": xmin, "ymin": ymin, "xmax": max(x2, xmin), "ymax": max(y2, ymin)}
        bndbox = E.bndbox(*(E(tag, str(value)) for tag, value in corners.items()))
        flags = E.pose("Unspecified"), E.truncated("0"), E.difficult("0")
        root.append(E.object(E.name(classes[label - 1]), *flags, bndbox))
    # Other letters than ASCII's become character references, which survive a reader that assumes some encoding.
    return etree.tostring(root, pretty_print=True).decode()
