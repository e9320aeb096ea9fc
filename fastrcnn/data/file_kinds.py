"""What a file is, for the message when it is not what was asked for."""

import zipfile
from contextlib import suppress
from pathlib import Path

import filetype

_ZIPPED = {".pkl": "a PyTorch checkpoint", ".npy": "a NumPy archive"}  # by what they hold
_FAMILIES = {"video": "a video", "audio": "a sound file", "image": "an image"}
_SNIFFED_BYTES = 4096


def file_kind(path: Path | str) -> str | None:
    """Such as "a video (MP4)", going by the content; None if that doesn't tell."""
    with suppress(OSError), Path(path).open("rb") as file:
        start = file.read(_SNIFFED_BYTES)
        if kind := filetype.guess(start):
            if kind.extension == "zip":
                return _zip_kind(path)
            family = _FAMILIES.get(kind.mime.partition("/")[0])
            return f"{family} ({kind.extension.upper()})" if family else f"a file of type {kind.extension.upper()}"
        if start.isascii() and start.split() and b"".join(start.split()).decode().isprintable():
            return "a text file"
    return None


def _zip_kind(path: Path | str) -> str:
    with suppress(zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        for name in archive.namelist()[:1]:
            return _ZIPPED.get(Path(name).suffix, "a ZIP archive")
    return "a ZIP archive"
