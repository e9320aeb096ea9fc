"""YOLO: one text file an image, with rows of `class x y width height` in fractions of the upright image."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import yaml

from fastrcnn.data.formats.copying import copy_images, save_texts
from fastrcnn.data.formats.raw import RawImage, RawSet, Role, Source
from fastrcnn.data.formats.yolo_description import Description, describe_folder, describe_source
from fastrcnn.data.formats.yolo_pairs import find_pairs, refuse_shared
from fastrcnn.data.formats.yolo_rows import RowReader
from fastrcnn.structures import Annotations


def read_yolo(source: Source, role: Role, need_images: bool) -> RawSet:
    """Images are needed in any case, because only they give the boxes a size."""
    description = describe_source(source, role)
    labels = RawSet("yolo")
    pairs = [pair for part in description.parts for pair in find_pairs(part, source, role, labels)]
    refuse_shared(pairs, labels)
    files = dict(pairs)
    label_files = [file for file in files.values() if file]
    folders = sorted({file.parent for file in label_files})
    descriptions = {folder: describe_folder(folder, description) for folder in folders}
    rows = RowReader(label_files, labels)
    stems = Counter(image.stem for image in files)
    for path in sorted(files, key=lambda path: (path.stem, path)):
        image_id = path.stem if stems[path.stem] == 1 else f"{path.parent.name}/{path.name}"
        image = RawImage(image_id, path.name, path, str(files[path] or path))
        if file := files[path]:
            image.objects = rows.read(file, descriptions[file.parent])
        else:
            labels.note("no label file", path, "It has no .txt file, so it counts as background.")
        labels.images.append(image)
    _declare_classes(descriptions or {source.path: description}, source, labels)
    return labels


def write_yolo(folder: Path, classes: Sequence[str], images: Sequence[Annotations]) -> list[Path]:
    """Roboflow's layout, which CVAT imports too. Label Studio takes its `train` folder."""
    images = copy_images(folder / "train/images", images)
    texts = {f"train/labels/{image.path.stem}.txt": _format_rows(image) for image in images}
    texts["train/classes.txt"] = "".join(f"{name}\n" for name in classes)
    settings = {"train": "train/images", "names": dict(enumerate(classes))}
    texts["data.yaml"] = yaml.safe_dump(settings, allow_unicode=True, sort_keys=False)
    return [image.path for image in images] + save_texts(folder, texts)


def _format_rows(image: Annotations) -> str:
    rows = []
    for label, (x1, y1, x2, y2) in zip(image.labels, image.boxes.tolist(), strict=True):
        x, width = (x1 + x2) / 2 / image.width, (x2 - x1) / image.width
        y, height = (y1 + y2) / 2 / image.height, (y2 - y1) / image.height
        rows.append(f"{label - 1} {x:.8f} {y:.8f} {width:.8f} {height:.8f}\n")
    return "".join(rows)


def _declare_classes(descriptions: dict[Path, Description], source: Source, labels: RawSet) -> None:
    numberings = list({tuple(own.names.items()): own.names for own in descriptions.values() if own.names}.values())
    if not numberings:
        message = "There is no data.yaml or classes.txt near it, so the classes are named by their numbers."
        labels.note("classes without names", source.path, message)
        numberings = [{int(item.name): item.name for image in labels.images for item in image.objects}]
    else:
        with_objects = {Path(image.label_file).parent for image in labels.images if image.objects}
        for folder in sorted(with_objects):
            if not descriptions[folder].names:
                message = "It has no classes.txt, though other folders do. Add one that names its classes."
                labels.refuse("classes without names", folder, message)
    labels.class_lists = [list(names.values()) for names in numberings]
    for names in numberings:
        # Results files count classes from 1. Folders that number them differently leave them without ids.
        labels.declared |= {name: index + 1 if len(numberings) == 1 else None for index, name in names.items()}
