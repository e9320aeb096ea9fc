"""PASCAL VOC: one XML file an image, listed by a split file or lying in a folder."""

import re
from pathlib import Path

from lxml import etree
from lxml.etree import _Element as Element

from fastrcnn.data.files import MAX_LABEL_BYTES, MAX_LIST_BYTES, folders_in, read_bytes, read_lines, walk_files
from fastrcnn.data.formats.finder import ImageFinder, path_tails
from fastrcnn.data.formats.raw import RawImage, RawObject, RawSet, Role, Source, parse_flag, parse_number, parse_size
from fastrcnn.data.images import is_image
from fastrcnn.errors import UserError

LABEL_FOLDERS = ("annotations", "annotation", "annots", "labels", "xmls", "xml")

_IMAGE_FOLDERS = ("jpegimages", "images", "pngimages", "imgs", "img")
_PRESENCE_COLUMN = re.compile(r"\s(-1|0|1)$")


def read_voc(source: Source, role: Role, need_images: bool) -> RawSet:
    labels = RawSet("voc")
    listed = source.path.is_file() and source.path.suffix.lower() != ".xml"
    folder = _label_folder(source.path, listed)
    files = _xml_files(folder) if listed or source.path.is_dir() else {source.path.stem: source.path}
    finder = ImageFinder([source.images] if source.images else _image_folders(folder), role)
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
        _note_images_left_out(source.images or source.path, labels)
    return labels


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


def _image_folders(labels: Path) -> list[Path]:
    """Beside the XML files, below them, or in the twin of their folder (`annotations/train` and `images/train`)."""
    labels = labels.absolute()
    found = [labels]
    for root, inner in (labels, ""), (labels.parent, ""), (labels.parent.parent, labels.name):
        folders = folders_in(root)
        found += [folders[name] / inner for name in _IMAGE_FOLDERS if name in folders]
    return [*found, labels.parent] if labels.name.lower() in LABEL_FOLDERS else found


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
    if (folder.parent / "labelmap.txt").exists():  # CVAT's export, which may write nothing for an empty frame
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


def _note_images_left_out(folder: Path, labels: RawSet) -> None:
    if any(problem.fatal for problem in labels.problems):
        return  # the images of unreadable label files would be listed too
    used = {image.path.absolute() for image in labels.images if image.path}
    for path in sorted(filter(is_image, walk_files(folder))):
        if path.absolute() not in used:
            message = "It is left out. To train on it as background, give it an XML file with no objects."
            labels.note("image without a label file", path, message)


def _read_file(file: Path, image_id: str, labels: RawSet) -> RawImage | None:
    try:
        root = _parse_xml(file)
    except UserError as error:
        labels.refuse("unreadable label file", file, str(error))
        return None
    if root.tag != "annotation" and root.find("object") is None:
        message = (
            f"It holds <{root.tag}>, not VOC's <annotation>. If these are labels, export them as VOC, COCO or YOLO."
        )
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
    return RawObject(name, x1 - 1, y1 - 1, x2, y2, parse_flag(element.findtext("difficult"), "<difficult>"))


def _parse_xml(file: Path) -> Element:
    """With tags in lower case and without namespaces."""
    parser = etree.XMLParser(resolve_entities=False, remove_comments=True, remove_pis=True)
    try:
        root = etree.fromstring(read_bytes(file, MAX_LABEL_BYTES).lstrip(), parser)
    except etree.XMLSyntaxError as error:
        raise UserError(f"{file} is not well-formed XML: {error.msg}. Correct it, or save it as UTF-8.") from error
    for element in root.iter():
        if element.tag is etree.Entity:
            raise UserError(f"{file} uses XML entities of its own, which are not allowed. Write out {element.text}")
        element.tag = element.tag.rpartition("}")[2].lower()
    return root
