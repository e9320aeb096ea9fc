"""Tells from a path which format it is and, in an export's top folder, which part is meant."""

from dataclasses import replace
from itertools import islice
from pathlib import Path

from fastrcnn.data.file_kinds import file_kind
from fastrcnn.data.files import files_in, folders_in, walk_files
from fastrcnn.data.formats.cvat import is_cvat
from fastrcnn.data.formats.finder import LABEL_FOLDERS
from fastrcnn.data.formats.labelme import json_format
from fastrcnn.data.formats.raw import Role, Source
from fastrcnn.data.formats.split_names import is_split_name, pick_split
from fastrcnn.data.formats.voc import annotation_folder
from fastrcnn.data.formats.yolo_description import DESCRIPTION_SUFFIXES, find_descriptions
from fastrcnn.data.formats.yolo_pairs import label_file
from fastrcnn.data.images import IMAGE_SUFFIXES, is_image
from fastrcnn.data.predict_output import LABELS, is_pre_labels
from fastrcnn.errors import UserError

_KINDS = (
    "a VOC ImageSets/Main/<split>.txt, a folder of VOC or LabelMe files, a COCO .json, CVAT's annotations.xml, "
    "or a YOLO data.yaml or images folder"
)
_SAMPLED = 10  # files of a folder that are opened to tell their format


def locate_labels(source: Source, role: Role, need_images: bool) -> Source:
    """`source` with its format filled in, and its path narrowed to what that format's reader takes."""
    path = Path(source.path).expanduser()
    images = Path(source.images).expanduser() if source.images else None
    if not path.exists():
        raise UserError(f"{path} does not exist. Set data.{role} to {_KINDS}.")
    if need_images and images and not images.is_dir():
        raise UserError(f"{images} is not a folder. Set data.{role}.images to the folder of images.")
    source = replace(source, path=path, images=images)
    source = _narrow(source, role) if path.is_dir() else source
    found = source.format or (_folder_format(source) if source.path.is_dir() else _file_format(source.path))
    if found is None:
        kind = file_kind(source.path)
        cause = f"is {kind}, and holds" if kind else "holds"
        raise UserError(f"{source.path} {cause} no labels in a known format. Set data.{role} to {_KINDS}.")
    if source.split and found != "cvat" and source.path.suffix.lower() not in DESCRIPTION_SUFFIXES:
        raise UserError(f"{source.path} has no splits to choose from. Remove data.{role}.split.")
    return replace(source, format=found)


def _narrow(source: Source, role: Role) -> Source:
    """Step from a folder to the file or subfolder in it that holds this role's labels."""
    folder, wanted = source.path, source.format
    if is_pre_labels(folder / LABELS):
        return _narrow(replace(source, path=folder / LABELS), role)
    if wanted in (None, "yolo") and (descriptions := find_descriptions(folder)):
        return replace(source, path=descriptions[0])
    cvat_files = _cvat_files(folder, wanted)
    if len(cvat_files) == 1:
        return replace(source, path=next(iter(cvat_files.values())))
    if parts := cvat_files or _voc_lists(folder, wanted) or _coco_files(source) or _split_folders(folder):
        part = replace(source, path=pick_split(parts, role, source.split, folder), split=None)
        return _narrow(part, role) if part.path.is_dir() else part
    if folder.name.lower() in ("jpegimages", "images") and wanted != "yolo" and _folder_format(source) is None:
        siblings = folders_in(folder.absolute().parent)
        for name in LABEL_FOLDERS:
            if name in siblings and _folder_format(Source(siblings[name])) in ("voc", "labelme"):
                return replace(source, path=siblings[name], images=source.images or folder)
    return source


def _cvat_files(folder: Path, wanted: str | None) -> dict[str, Path]:
    files = files_in(folder, ".xml")[:_SAMPLED] if wanted in (None, "cvat") else []
    return {path.stem: path for path in files if is_cvat(path)}


def _voc_lists(folder: Path, wanted: str | None) -> dict[str, Path]:
    image_sets = folders_in(folder).get("imagesets")
    if image_sets is None or wanted not in (None, "voc"):
        return {}
    lists = {path.stem: path for path in files_in(folders_in(image_sets).get("main", image_sets), ".txt")}
    return {name: path for name, path in lists.items() if name.partition("_")[2] not in lists}  # not `cat_train.txt`


def _coco_files(source: Source) -> dict[str, Path]:
    folder = source.path
    files = files_in(folder, ".json") + files_in(folders_in(folder).get("annotations", folder), ".json")
    if files:  # one JSON file an image is LabelMe's or CreateML's form
        stems = {path.stem for path in files_in(folder, *IMAGE_SUFFIXES)}
        files = [path for path in files if path.stem not in stems]
    found = source.format or (_folder_format(source) if files else None)
    if found == "labelme" and not source.format:  # perhaps with its conversion to COCO
        files = [path for path in files if json_format(path) == "coco"]
    elif found not in (None, "coco"):
        return {}
    instances = [path for path in files if path.name.startswith("instances")]  # not captions or keypoints
    return {path.stem: path for path in instances or files}


def _split_folders(folder: Path) -> dict[str, Path]:
    """`train` and `valid`, directly or under `annotations` or `images`, unless the folder has labels of its own."""
    if files_in(folder, ".xml") or any(map(label_file, files_in(folder, *IMAGE_SUFFIXES))):
        return {}
    folders = folders_in(folder)
    for holder in filter(None, (folder, folders.get("annotations"), folders.get("images"))):
        if splits := {name: path for name, path in folders_in(holder).items() if is_split_name(name)}:
            return splits
    return {}


def _file_format(path: Path) -> str | None:
    suffix = path.suffix.lower()
    if suffix == ".xml":
        return "cvat" if path.is_file() and is_cvat(path) else "voc"
    if suffix == ".json":
        return json_format(path) or "coco"
    if suffix != ".txt":
        return "yolo" if suffix in DESCRIPTION_SUFFIXES else None
    in_image_sets = "imagesets" in (folder.name.lower() for folder in path.absolute().parents[:2])
    return "voc" if in_image_sets or files_in(annotation_folder(path) or path.parent, ".xml") else "yolo"


def _folder_format(source: Source) -> str | None:
    """That of most of the label files, since a stray one of another kind is common."""
    files = walk_files(source.path)
    xml, json, text = ([path for path in files if path.suffix.lower() == own] for own in (".xml", ".json", ".txt"))
    kinds = set(map(json_format, json[:_SAMPLED]))
    if "labelme" not in kinds:
        json = []
    others = max(len(xml), len(json))
    # Where images may lie among them, only the text files that have an image count.
    is_apart = source.path.name.lower() == "labels" or (source.images and "coco" not in kinds)
    paired = filter(None, map(label_file, filter(is_image, files)))
    if (is_apart and len(text) > others) or len(list(islice(paired, others + 1))) > others:
        return "yolo"
    if len(json) > len(xml):
        return "labelme"
    return "voc" if xml else None
