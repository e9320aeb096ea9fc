"""Where the cache lives, and how a file is replaced without ever being half written."""

import json
import os
import tempfile
import threading
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import BinaryIO

from platformdirs import user_cache_path

from fastrcnn.system.console import say

_making_temporary = threading.Lock()


def cache_folder() -> Path:
    """A folder that can be written in: the chosen one, or else one that lasts as long as this process."""
    chosen = chosen_cache_folder()
    return chosen if _is_writable(chosen) else temporary_cache_folder()


def chosen_cache_folder() -> Path:
    """It may be read-only, and still worth reading."""
    return Path(os.environ.get("FASTRCNN_CACHE") or user_cache_path("fastrcnn")).expanduser()


def temporary_cache_folder() -> Path:
    with _making_temporary:
        return Path(_temporary_instead_of(chosen_cache_folder()).name)


@cache
def _temporary_instead_of(chosen: Path) -> tempfile.TemporaryDirectory[str]:
    say(f"Note: the cache {chosen} can't be written, so this work is not kept. FASTRCNN_CACHE sets another folder.")
    return tempfile.TemporaryDirectory(prefix="fastrcnn-", ignore_cleanup_errors=True)


@cache
def _is_writable(folder: Path) -> bool:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:
        return False
    return True


def is_stream(path: Path) -> bool:
    """A pipe, a terminal or the like of /dev/stdout, which is written to and never replaced."""
    is_descriptor = path.as_posix().startswith(("/dev/stdout", "/dev/stderr", "/dev/fd/", "/proc/self/fd/"))
    return is_descriptor or path.is_fifo() or path.is_char_device()


@contextmanager
def atomic_write(path: Path, *, durable: bool = True) -> Iterator[BinaryIO]:
    """Write beside `path`, then rename. `durable` also survives a power cut, which a cache need not pay for."""
    if is_stream(path):
        with path.open("ab") as stream:
            yield stream
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            if durable:
                file.flush()
                os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        if error.errno is None or error.filename not in (None, str(partial)):  # it is about another file
            raise
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with atomic_write(path) as file:
        file.write(text.encode())


def write_json(path: Path, content: object, indent: int | None = 1) -> None:
    write_text(path, json.dumps(content, indent=indent, allow_nan=False) + "\n")
