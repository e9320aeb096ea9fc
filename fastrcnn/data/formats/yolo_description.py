"""What a YOLO data set says about itself, in `data.yaml`, Darknet's `obj.data` or a plain list of class names."""

import re
from dataclasses import dataclass, field, replace
from pathlib import Path

from fastrcnn.data.files import MAX_LABEL_BYTES, files_in, read_lines, read_text
from fastrcnn.data.formats.finder import path_tails
from fastrcnn.data.formats.raw import Role, Source
from fastrcnn.data.formats.split_names import is_split_name, pick_split
from fastrcnn.errors import UserError
from fastrcnn.system.safe_yaml import read_yaml

_NAME_LISTS = ("classes.txt", ".names", "_darknet.labels", "labels.txt")
_ROW = re.compile(r"\d+(\s+[\d.e-]+){4}")
_MOST_CLASSES = 100_000
DESCRIPTION_SUFFIXES = (".yaml", ".yml", ".data")
_NOT_SPLITS = ("path", "names", "nc", "classes", "download", "backup", "kpt_shape", "flip_idx", "channels", "eval")


@dataclass(frozen=True)
class Description:
    file: Path | None = None
    names: dict[int, str] = field(default_factory=dict)
    keypoints: bool = False  # rows are a box and then keypoints, which would otherwise look like a polygon
    parts: tuple[Path, ...] = ()  # folders and lists of images


def describe_source(source: Source, role: Role) -> Description:
    path = source.path
    if path.is_dir() or path.suffix.lower() == ".txt":
        return replace(_nearest_description(path), parts=(path,))
    settings = _read_settings(path)
    splits = {key: value for key, value in settings.items() if key not in _NOT_SPLITS and isinstance(value, str | list)}
    chosen = pick_split(splits, role, source.split, path)
    entries = map(str, chosen) if isinstance(chosen, list) else [chosen]
    parts = tuple(_resolve(entry, str(settings.get("path") or "."), path) for entry in entries)
    return replace(_description(path, settings), parts=parts)


def describe_folder(folder: Path, whole: Description) -> Description:
    """A data.yaml holds for its whole set. Without one, each folder of labels may have its own classes.txt."""
    if whole.file and whole.file.suffix.lower() in DESCRIPTION_SUFFIXES:
        return whole
    own = _nearest_description(folder)
    return own if own.names else whole


def find_descriptions(folder: Path) -> list[Path]:
    """The folder's `data.yaml` or the like, as opposed to other YAML files such as our own configs."""
    found = []
    for file in sorted(files_in(folder, *DESCRIPTION_SUFFIXES), key=lambda file: file.stem != "data"):
        try:
            settings = _read_settings(file)
            if "names" in settings or ("nc" in settings and any(map(is_split_name, settings))):
                found.append(file)
        except UserError:
            if file.stem in ("data", "dataset", "obj"):
                raise
    return found


def _nearest_description(path: Path) -> Description:
    path = path.absolute()
    for folder in (path, *path.parents[:2]):
        if files := find_descriptions(folder):
            return _description(files[0], _read_settings(files[0]))
        twin = _as_labels(folder)
        for place in dict.fromkeys((folder, twin, folder / "labels")):
            for file in files_in(place, *_NAME_LISTS):
                names = _listed_names(file)
                if names and not _ROW.match(names[0]):  # the labels of an image such as `price_labels.jpg`
                    return Description(file, names)
    return Description()


def _read_settings(file: Path) -> dict[str, object]:
    if file.suffix.lower() == ".data":
        rows = (line.partition("=") for line in read_lines(file, MAX_LABEL_BYTES))
        return {key.strip(): value.strip() for key, equals, value in rows if equals}
    settings = read_yaml(file)
    if not isinstance(settings, dict):
        raise UserError(f"{file} is not a YOLO data.yaml. It needs the keys train, val and names.")
    return settings


def _description(file: Path, settings: dict[str, object]) -> Description:
    names, count = settings.get("names"), _class_count(file, settings)
    if names is None and count:
        names = [f"class_{index}" for index in range(count)]  # as Ultralytics calls them
    if isinstance(names, str):
        return Description(file, _listed_names(_resolve(names, ".", file)))
    if isinstance(names, list):
        names = {str(index): name for index, name in enumerate(names)}
    if not isinstance(names, dict) or not names:
        raise UserError(f"{file} does not name its classes. Add a line such as `names: [cat, dog]`.")
    for key, name in names.items():
        if not (key.isdecimal() and len(key) < 10 and isinstance(name, str) and name.strip()):
            raise UserError(f"{file}: entry '{key}' of names is not a number and a name. Write it like `0: \"cat\"`.")
    if count not in (None, len(names)):
        raise UserError(f"{file}: nc is {settings['nc']}, but there are {len(names)} names. Make them agree.")
    return Description(file, {int(key): name for key, name in names.items()}, "kpt_shape" in settings)


def _class_count(file: Path, settings: dict[str, object]) -> int | None:
    if settings.get("nc") is None:
        return None
    count = re.fullmatch(r"(\d{1,6})(\.0*)?", str(settings["nc"]).strip())
    if not count or int(count[1]) > _MOST_CLASSES:
        raise UserError(f"{file}: nc is not a whole number up to {_MOST_CLASSES:,}. Set it to the number of classes.")
    return int(count[1])


def _listed_names(file: Path) -> dict[int, str]:
    lines = read_text(file, MAX_LABEL_BYTES).strip().splitlines()
    return dict(enumerate(filter(None, map(str.strip, lines))))


def _resolve(entry: str, root: str, file: Path) -> Path:
    """As written if that exists, and otherwise the longest end of it that exists beside the file."""
    here = file.absolute().parent
    tails = path_tails(entry)
    written = Path(root.replace("\\", "/"), tails[0])
    # Roboflow's `../train/images` means beside the file, though a neighbouring export may have that path too.
    places = [here / tails[1]] if tails[0].startswith("../") and root == "." else []
    places += [here / written, *(here / tail for tail in path_tails(str(written)))]
    places += [base / written for base in (here.parent, here.parent / "datasets", here / "datasets")]
    for old, new in ("val", "valid"), ("valid", "val"):
        places += [here.joinpath(*(new if part == old else part for part in tail.split("/"))) for tail in tails]
    # A bare `images` left over from `valid/images` would be some other split's.
    places = [place for place in places if place != here / "images" or len(tails) == 1 or not _names_split(tails)]
    # An export without its images has only the labels' twin of the folder.
    places += [here / _as_labels(place.relative_to(here)) for place in places if place.is_relative_to(here)]
    if root != ".":  # Ultralytics also takes `path` from the working folder
        places.append(written)
    if found := next((place for place in places if place.exists()), None):
        return found
    raise UserError(f"{file}: '{entry}' is not at {here / written}, nor beside the file. Correct the path there.")


def _as_labels(path: Path) -> Path:
    return Path(*("labels" if part == "images" else part for part in path.parts))


def _names_split(tails: list[str]) -> bool:
    return is_split_name(tails[-2].partition("/")[0])
