"""YOLO: one text file an image, with rows of `class x y width height` in fractions of the upright image."""

from collections import Counter
from pathlib import Path

from fastrcnn.data.files import MAX_LABEL_BYTES, MAX_LIST_BYTES, read_lines, read_text, walk_files
from fastrcnn.data.formats.finder import ImageFinder
from fastrcnn.data.formats.raw import RawImage, RawObject, RawSet, Role, Source, parse_number
from fastrcnn.data.formats.yolo_description import Description, describe_source
from fastrcnn.data.images import is_image
from fastrcnn.errors import UserError

_LARGEST_FRACTION = 1.9  # a box may overhang the border, but larger values are pixels or keypoint flags


def read_yolo(source: Source, role: Role, need_images: bool) -> RawSet:
    """Images are needed in any case, because only they give the boxes a size."""
    description = describe_source(source, role)
    labels = RawSet("yolo")
    if not description.names:
        message = "There is no data.yaml or classes.txt near it, so the classes are named by their numbers."
        labels.note("classes without names", source.path, message)
    files = {image: file for part in description.parts for image, file in _pairs(part, source, role, labels)}
    stems = Counter(image.stem for image in files)
    for path in sorted(files, key=lambda path: (path.stem, path)):
        image_id = path.stem if stems[path.stem] == 1 else f"{path.parent.name}/{path.name}"
        image = RawImage(image_id, path.name, path, str(files[path] or path))
        if file := files[path]:
            image.objects = _read_rows(file, description, labels)
        else:
            labels.note("no label file", path, "It has no .txt file, so it counts as background.")
        labels.images.append(image)
    names = description.names or {int(item.name): item.name for image in labels.images for item in image.objects}
    labels.declared = {name: index + 1 for index, name in names.items()}  # results files count classes from 1
    return labels


def label_file(image: Path) -> Path | None:
    """In the `labels` twin of the nearest `images` folder, beside the image, or in a `labels` folder near it."""
    folder, name = image.absolute().parent, f"{image.stem}.txt"
    twin = _swap(folder, ("images", "jpegimages"), "labels")
    places = (*([twin] if twin else []), folder, folder / "labels")
    return next((file for place in places if (file := place / name).is_file()), None)


def _swap(folder: Path, names: tuple[str, ...], other: str) -> Path | None:
    """`folder` with its last part that is one of `names` replaced, in the same case if that exists."""
    parts = folder.parts
    for index in reversed(range(len(parts))):
        if parts[index].lower() in names:
            twins = (Path(*parts[:index], spelling, *parts[index + 1 :]) for spelling in (other, other.title()))
            return next((twin for twin in twins if twin.is_dir()), None)
    return None


def _pairs(part: Path, source: Source, role: Role, labels: RawSet) -> list[tuple[Path, Path | None]]:
    """The images of a folder or a list, each with its label file."""
    if not part.is_dir():
        return [(image, label_file(image)) for image in _listed_images(part, source, role, labels)]
    part = part.absolute()
    files = walk_files(part)
    folder = source.images or (part if any(map(is_image, files)) else _swap(part, ("labels",), "images") or part)
    images = list(filter(is_image, files if folder == part else walk_files(folder)))
    twin = _swap(part, ("images", "jpegimages"), "labels")
    texts = [path for path in files + (walk_files(twin) if twin else []) if path.suffix.lower() == ".txt"]
    by_stem = {path.stem: path for path in texts} if source.images else {}
    pairs = [(image, by_stem.get(image.stem) or label_file(image)) for image in images]
    used = {file for _, file in pairs}
    for text in sorted(texts):
        if text not in used and not text.stem.lower().startswith(("classes", "readme", "train", "val", "test")):
            message = f"It is left out. If the images are elsewhere, set data.{role}.images to their folder."
            labels.note("label file without an image", text, message)
    return pairs


def _listed_images(listing: Path, source: Source, role: Role, labels: RawSet) -> list[Path]:
    here = listing.absolute().parent
    finder = ImageFinder([source.images] if source.images else [here, here / "images", here.parent], role)
    found = {line: finder.find(line) for line in read_lines(listing, MAX_LIST_BYTES)}
    for line, path in found.items():
        if path is None:
            labels.refuse("image not found", listing, finder.missing(line))
    return [path for path in found.values() if path]


def _read_rows(file: Path, description: Description, labels: RawSet) -> list[RawObject]:
    try:
        lines = read_text(file, MAX_LABEL_BYTES).splitlines()
    except UserError as error:
        labels.refuse("unreadable label file", file, str(error))
        return []
    objects = []
    for number, line in enumerate(lines, 1):
        try:
            if fields := line.partition("#")[0].split():
                objects.append(_read_row(fields, description))
        except ValueError as error:
            labels.refuse("unreadable object", file, f"Line {number}: {error}. Correct it or remove it.")
    return objects


def _read_row(fields: list[str], description: Description) -> RawObject:
    if len(fields) < 5:
        raise ValueError(f"'{' '.join(fields):.60}' is not `class x y width height`, with spaces between")
    name = _class_name(parse_number(fields[0], "the class"), description)
    is_box = len(fields) <= 6 or description.keypoints
    count = 4 if is_box else (len(fields) - 1) // 2 * 2  # what is left over is a score or a track id
    values = [parse_number(field, "a coordinate") for field in fields[1 : 1 + count]]
    if max(values) > _LARGEST_FRACTION:
        raise ValueError(f"{max(values):g} is not a fraction of the image's size, from 0 to 1")
    if is_box:
        x, y, width, height = values
        return RawObject(name, x - width / 2, y - height / 2, x + width / 2, y + height / 2)
    return RawObject(name, min(values[0::2]), min(values[1::2]), max(values[0::2]), max(values[1::2]))


def _class_name(number: float, description: Description) -> str:
    if number < 0 or not number.is_integer():
        raise ValueError(f"the class is {number:g}, not a whole number from 0 up")
    if not description.names:
        return str(int(number))
    if int(number) not in description.names:
        raise ValueError(
            f"class {number:g} is not among the {len(description.names)} that {description.file} names, counting from 0"
        )
    return description.names[int(number)]
