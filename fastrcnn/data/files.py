"""Users' folders and label files, without the strays that operating systems and tools leave among them."""

import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from fastrcnn.data.predict_output import is_drawing, is_pre_labels
from fastrcnn.errors import UserError

MAX_LABEL_BYTES = 8 << 20  # the labels of one image, or a list of class names
MAX_LIST_BYTES = 256 << 20  # a list of images
MAX_JSON_BYTES = 2 << 30

_STRAYS = (".", "__MACOSX", "@eaDir", "lost+found")


def list_folder(folder: Path | str) -> list[os.DirEntry[str]]:
    """The entries by name; none if there is no such folder."""
    if not os.path.isdir(folder):  # noqa: PTH112 (Path.is_dir raises for a name that is too long)
        return []
    try:
        with os.scandir(folder) as entries:
            return sorted((entry for entry in entries if not entry.name.startswith(_STRAYS)), key=lambda e: e.name)
    except PermissionError:
        return []


def files_in(folder: Path, *suffixes: str) -> list[Path]:
    return [Path(e.path) for e in list_folder(folder) if e.name.lower().endswith(suffixes) and e.is_file()]


def folders_in(folder: Path) -> dict[str, Path]:
    """Subfolders by their lower-case names."""
    return {entry.name.lower(): Path(entry.path) for entry in list_folder(folder) if entry.is_dir()}


def walk_files(folder: Path) -> list[Path]:
    """Every file under `folder`, apart from `predict`'s images. Links are followed, but to each folder only once."""
    files: list[Path] = []
    pending, seen = [folder], set()
    while pending:
        current = pending.pop()
        if (real := current.resolve()) not in seen:
            seen.add(real)
            if not os.access(current, os.R_OK):
                raise UserError(f"The folder {current} cannot be read. Check that it exists, and its permissions.")
            for entry in list_folder(current):
                path = current / entry.name
                if not (is_drawing(path) or is_pre_labels(path)):
                    (pending if entry.is_dir() else files).append(path)
    return files


def read_text(path: Path, limit: int) -> str:
    data = read_bytes(path, limit)
    try:
        return data.decode(json.detect_encoding(data))
    except ValueError as error:
        raise UserError(f"{path} cannot be read as text: {error}. Save it as UTF-8.") from error


def read_json(path: Path, limit: int, object_hook: Callable[[dict[str, Any]], Any] | None = None) -> Any:
    try:
        return json.loads(read_text(path, limit), object_hook=object_hook)
    except RecursionError as error:
        raise UserError(f"{path} nests deeper than the JSON parser's limit. Is it a label file?") from error
    except ValueError as error:
        raise UserError(f"{path} is not valid JSON: {error}. Correct it or export it again.") from error


def read_lines(path: Path, limit: int) -> list[str]:
    """The lines that are not blank, without their padding."""
    return [text for line in read_text(path, limit).splitlines() if (text := line.strip())]


def read_bytes(path: Path, limit: int) -> bytes:
    try:
        if path.stat().st_size > limit:
            raise UserError(f"{path} is over the limit of {limit >> 20:,} MiB for a file of its kind. Split it.")
        if not path.is_file():
            raise UserError(f"{path} is not an ordinary file. Check the path.")
        return path.read_bytes()
    except OSError as error:
        raise UserError(f"{path} cannot be read: {error.strerror}. Check the path.") from error
