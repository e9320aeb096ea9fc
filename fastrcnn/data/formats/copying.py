"""The files of a data set that is being written: copies of its images, and its label files."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from fastrcnn.data.images import is_plain_image, load_pages
from fastrcnn.data.names import fold, tidy
from fastrcnn.structures import Annotations
from fastrcnn.system.console import progress
from fastrcnn.system.storage import atomic_write

_PHOTOS = (".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".heic", ".heif", ".hif", ".avif")
_LONGEST_STEM = 200  # bytes, of the 255 that a file's name may have
_UNSAFE = str.maketrans(dict.fromkeys('\\/:*?"<>|', "_"))


def copy_images(folder: Path, images: Sequence[Annotations]) -> list[Annotations]:
    """`images` with the paths of their copies, each under a stem of its own. A path that recurs is its next page.

    Labelling tools disagree on EXIF rotation and few open HEIC, so all but plain files are saved as they were seen.
    """
    pages: dict[Path, list[int]] = {}
    for index, image in enumerate(images):
        pages.setdefault(image.path, []).append(index)
    stems = list(_unique_stems(images, pages))
    copies = list(images)
    for path, indices in progress(pages.items(), "Copying images", len(pages)):
        targets = _copy(path, folder, [stems[index] for index in indices])
        for index, target in zip(indices, targets, strict=True):
            copies[index] = replace(images[index], path=target)
    return copies


def save_texts(folder: Path, texts: dict[str, str]) -> list[Path]:
    for name, text in texts.items():
        with atomic_write(folder / name, durable=False) as file:
            file.write(text.encode())
    return [folder / name for name in texts]


def _copy(path: Path, folder: Path, stems: list[str]) -> Iterator[Path]:
    if is_plain_image(path):
        target = folder / (stems[0] + path.suffix.lower())
        with atomic_write(target, durable=False) as file:
            file.write(path.read_bytes())
        yield target
        return
    suffix, kind = (".jpg", "JPEG") if path.suffix.lower() in _PHOTOS else (".png", "PNG")
    for stem, page in zip(stems, load_pages(path), strict=False):
        target = folder / (stem + suffix)
        page.info = {}  # its rotation and colour profile were for the pixels as they were stored
        with atomic_write(target, durable=False) as file:
            page.save(file, kind, quality=95, subsampling=0)
        yield target


def _unique_stems(images: Sequence[Annotations], pages: dict[Path, list[int]]) -> Iterator[str]:
    """A file's own stem where that is unique, even on a disk that ignores case; else with its folder in front."""
    uses = Counter(fold(path.stem) for path in pages)
    page_numbers: Counter[Path] = Counter()
    taken = Counter(["classes"])  # YOLO's list of names
    for image in images:
        path = image.path
        stem = path.stem if uses[fold(path.stem)] == 1 else f"{path.absolute().parent.name}_{path.stem}"
        stem = tidy(stem).translate(_UNSAFE).encode()[:_LONGEST_STEM].decode(errors="ignore").strip(". ") or "image"
        if len(pages[path]) > 1:
            stem += f"_{page_numbers[path]:04}"
            page_numbers[path] += 1
        unique = stem
        while fold(unique) in taken:
            taken[fold(stem)] += 1
            unique = f"{stem}_{taken[fold(stem)]}"
        taken[fold(unique)] = 1
        yield unique
