"""Finds the image that a label file means, though the name was written on another computer."""

import os
from collections.abc import Iterable
from pathlib import Path
from urllib.parse import unquote

from fastrcnn.data.files import folders_in, list_folder, walk_files
from fastrcnn.data.formats.raw import RawImage, RawSet, Role
from fastrcnn.data.images import is_image
from fastrcnn.data.names import fold

LABEL_FOLDERS = ("annotations", "annotation", "annots", "labels", "xmls", "xml", "json", "jsons")

_IMAGE_FOLDERS = ("jpegimages", "images", "pngimages", "imgs", "img")


def path_tails(name: str) -> list[str]:
    r"""`C:\a\b` gives `C:/a/b`, `a/b` and `b`: what may be left of a path after its data has moved."""
    parts = name.strip().replace("\\", "/").rstrip("/").split("/")
    return ["/".join(parts[start:]) for start in range(len(parts))][-32:]


def nearby_image_folders(labels: Path) -> list[Path]:
    """Beside the label files, below them, or in the twin of their folder (`annotations/train` and `images/train`)."""
    labels = labels.absolute()
    found = [labels]
    for root, inner in (labels, ""), (labels.parent, ""), (labels.parent.parent, labels.name):
        folders = folders_in(root)
        found += [folders[name] / inner for name in _IMAGE_FOLDERS if name in folders]
    return [*found, labels.parent] if labels.name.lower() in LABEL_FOLDERS else found


def note_images_left_out(folder: Path, labels: RawSet) -> None:
    if any(problem.fatal for problem in labels.problems):
        return  # the images of unreadable label files would be listed too
    used = {os.path.normpath(image.path.absolute()) for image in labels.images if image.path}
    for path in sorted(filter(is_image, walk_files(folder))):
        if os.path.normpath(path.absolute()) not in used:
            message = "It has no label file, so it is left out. To use it as background, give it one with no objects."
            labels.note("image without a label file", path, message)


class ImageFinder:
    def __init__(self, folders: Iterable[Path], role: Role) -> None:
        self._folders = list(dict.fromkeys(map(str, folders)))
        self._role = role
        self._listings: dict[tuple[str, str], tuple[Path, dict[str, str | None]]] = {}

    def find(self, name: str) -> Path | None:
        """`name` may lack its suffix. The longest part of it that exists wins, and then the earliest folder."""
        for tail in path_tails(name) + (path_tails(unquote(name)) if "%" in name else []):
            inner, _, base = tail.rpartition("/")
            for folder in self._folders:
                parent, names = self._listing(folder, inner)
                if names and (found := names.get(base) or names.get(fold(base))):
                    return parent / found
        return None

    def place(self, images: list[RawImage], labels: RawSet) -> list[RawImage]:
        """The images that are found, with their paths. The others are refused."""
        for image in images:
            image.path = self.find(image.name)
            if image.path is None:
                labels.refuse("image not found", image.label_file, self.missing(image.name))
        return [image for image in images if image.path]

    def missing(self, name: str) -> str:
        """The message for a name that `find` could not place."""
        for tail in path_tails(name):
            inner, _, base = tail.rpartition("/")
            for parent, names in (self._listing(folder, inner) for folder in self._folders):
                if fold(base) in names:
                    return f"Several images in {parent} could be '{base}'. Rename or remove all but one."
        return (
            f"The image '{name}' is not in {', '.join(self._folders)}. "
            f"Add data.{self._role}.images=FOLDER to say where it is, or remove its labels."
        )

    def _listing(self, folder: str, inner: str) -> tuple[Path, dict[str, str | None]]:
        if (folder, inner) not in self._listings:
            parent = Path(folder, inner)
            self._listings[folder, inner] = parent, _spellings(list_folder(parent))
        return self._listings[folder, inner]


def _spellings(entries: list[os.DirEntry[str]]) -> dict[str, str | None]:
    """Each file under its own name, and under looser ones: None where two files share the looser name."""
    names = [
        entry.name for entry in entries if not entry.is_dir() and not entry.name.lower().endswith((".xml", ".txt"))
    ]
    loose: dict[str, str | None] = {}
    for name in filter(is_image, names):
        stem = name.rpartition(".")[0]
        for spelling in {stem, fold(stem), fold(name)}:
            loose[spelling] = None if spelling in loose else name
    loose.update((name, name) for name in names)
    return loose
