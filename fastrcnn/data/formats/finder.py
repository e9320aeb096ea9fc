"""Finds the image that a label file means, though the name was written on another computer."""

import os
from collections.abc import Iterable
from pathlib import Path
from urllib.parse import unquote

from fastrcnn.data.files import list_folder
from fastrcnn.data.formats.raw import Role
from fastrcnn.data.images import is_image
from fastrcnn.data.names import fold


def path_tails(name: str) -> list[str]:
    r"""`C:\a\b` gives `C:/a/b`, `a/b` and `b`: what may be left of a path after its data has moved."""
    parts = name.strip().replace("\\", "/").rstrip("/").split("/")
    return ["/".join(parts[start:]) for start in range(len(parts))][-32:]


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

    def missing(self, name: str) -> str:
        """The message for a name that `find` could not place."""
        return (
            f"The image '{name}' is not in {', '.join(self._folders)}. Set data.{self._role}.images to its folder, "
            f"as in data.{self._role}={{path: LABELS, images: FOLDER}}, or remove its labels."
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
