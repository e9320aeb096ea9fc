"""Which YOLO label file goes with which image."""

from collections.abc import Iterable
from pathlib import Path

from fastrcnn.data.files import MAX_LIST_BYTES, folders_in, read_lines, walk_files
from fastrcnn.data.formats.finder import ImageFinder, path_tails
from fastrcnn.data.formats.raw import RawSet, Role, Source
from fastrcnn.data.formats.split_names import is_split_name
from fastrcnn.data.images import is_image

Pairs = list[tuple[Path, Path | None]]  # an image, and its label file if it has one
Place = tuple[str, ...]  # the folders and stem of a file, below the folder that was given

_IMAGE_FOLDERS = ("images", "jpegimages")
_NOT_LABELS = ("classes", "labels", "readme", "train", "val", "test")


def find_pairs(part: Path, source: Source, role: Role, labels: RawSet) -> Pairs:
    """The images of a folder or a list, each with its label file."""
    if part.is_dir():
        return _folder_pairs(part.absolute(), source, role, labels)
    return [(part, label_file(part))] if is_image(part) else _listed_pairs(part, source, role, labels)


def refuse_shared(pairs: Iterable[tuple[Path, Path | None]], labels: RawSet) -> None:
    images: dict[Path, Path] = {}
    files: dict[Path, Path] = {}
    for image, file in pairs:
        if file and (other := images.setdefault(file, image)) != image:
            message = f"It could be the labels of {other} or of {image}. Rename or remove one of the images."
            labels.refuse("two images for one label file", file, message)
        elif file and (other := files.setdefault(image, file)) != file:
            message = f"Its labels could be {other} or {file}. Put the images in the same subfolders as the labels."
            labels.refuse("two label files for one image", image, message)


def label_file(image: Path) -> Path | None:
    """In the `labels` twin of the nearest `images` folder, beside the image, or in a `labels` folder near it."""
    folder, name = image.absolute().parent, f"{image.stem}.txt"
    twin = _swap(folder, _IMAGE_FOLDERS, "labels")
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


def _folder_pairs(part: Path, source: Source, role: Role, labels: RawSet) -> Pairs:
    files = walk_files(part)
    texts = {path: _place(path, part) for path in files if path.suffix.lower() == ".txt"}
    if twin := _swap(part, _IMAGE_FOLDERS, "labels"):
        texts |= {path: _place(path, twin) for path in walk_files(twin) if path.suffix.lower() == ".txt"}
    if source.images:
        folder = _same_split(source.images.absolute(), part)
        pairs = _pair_by_place({path: _place(path, folder) for path in walk_files(folder) if is_image(path)}, texts)
    else:
        if not any(map(is_image, files)) and (image_folder := _swap(part, ("labels",), "images")):
            files = walk_files(image_folder)
        pairs = [(image, label_file(image)) for image in files if is_image(image)]
        pairs = _without_outsiders(pairs, part, labels)
    used = {file for _, file in pairs}
    for text in sorted(texts):
        if text not in used and not _is_list_or_readme(text):
            message = f"It has no image, so it is left out. If the images are elsewhere, set data.{role}.images."
            labels.note("label file without an image", text, message)
    return pairs


def _without_outsiders(pairs: Pairs, folder: Path, labels: RawSet) -> Pairs:
    """Beside `images` and `labels`, unlabelled pictures are new photos or drawings, and must not be background."""
    subfolders = folders_in(folder)
    if "images" not in subfolders or "labels" not in subfolders:
        return pairs
    kept: Pairs = []
    for image, file in pairs:
        if file or image.is_relative_to(subfolders["images"]):
            kept.append((image, file))
        else:
            message = "It has no .txt file and is outside the images folder, so it is left out."
            labels.note("image without a label file", image, message)
    return kept


def _is_list_or_readme(text: Path) -> bool:
    return text.name.lower().partition(".")[0] in _NOT_LABELS or is_split_name(text.stem)


def _same_split(images: Path, part: Path) -> Path:
    """`images/val` for the labels of `val`, where the folder given holds every split."""
    split = next((name for name in reversed(part.parts[-2:]) if is_split_name(name)), "")
    return folders_in(images).get(split.lower(), images)


def _place(file: Path, root: Path) -> Place:
    folders = file.relative_to(root).parts[:-1]
    return *(name for name in folders if name.lower() not in (*_IMAGE_FOLDERS, "labels")), file.stem


def _pair_by_place(images: dict[Path, Place], texts: dict[Path, Place]) -> Pairs:
    """By the same path below each folder. What is left pairs by the end of its path, unless its folders disagree."""
    at_place: dict[Place, list[Path]] = {}
    for text, place in texts.items():
        at_place.setdefault(place, []).append(text)
    found = {image: list(at_place.get(place, [])) for image, place in images.items()}
    by_ending: dict[Place, list[Path]] = {}
    for image, place in images.items():
        if not found[image]:
            for start in range(len(place)):
                by_ending.setdefault(place[start:], []).append(image)
    image_places = set(images.values())
    shared_folders = {place[-2:-1] for place in image_places} & {place[-2:-1] for place in at_place} - {()}
    for text, place in texts.items():
        if place not in image_places:
            # A folder that both sides have must be part of the match: `cam1/1.txt` is not for `cam2/1.jpg`.
            shortest = 2 if place[-2:-1] in shared_folders else 1
            endings = (place[start:] for start in range(len(place) - shortest + 1))
            ending = next((ending for ending in endings if ending in by_ending), ())
            for image in by_ending.get(ending, [])[:2]:  # two are enough to be refused
                if len(ending) > 1 or len(place) == 1 or images[image][-2:-1] not in shared_folders:
                    found[image].append(text)
    pairs: Pairs = [(image, text) for image, own in found.items() for text in own]
    return pairs + [(image, label_file(image)) for image, own in found.items() if not own]


def _listed_pairs(listing: Path, source: Source, role: Role, labels: RawSet) -> Pairs:
    here = listing.absolute().parent
    finder = ImageFinder([source.images] if source.images else [here, here / "images", here.parent], role)
    pairs: Pairs = []
    for line in read_lines(listing, MAX_LIST_BYTES):
        image = finder.find(line)
        if image is None:
            labels.refuse("image not found", listing, finder.missing(line))
            continue
        # Labels exported without their images lie where the list says that the images are.
        listed_places = [here / tail for tail in path_tails(line)] if source.images else []
        pairs.append((image, next(filter(None, map(label_file, [*listed_places, image])), None)))
    return pairs
