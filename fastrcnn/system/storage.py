"""Where the cache lives, and how a file is replaced without ever being half written."""

import json
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from platformdirs import user_cache_path


def cache_folder() -> Path:
    return Path(os.environ.get("FASTRCNN_CACHE") or user_cache_path("fastrcnn")).expanduser()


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
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with atomic_write(path) as file:
        file.write(text.encode())


def write_json(path: Path, content: object, indent: int | None = 1) -> None:
    write_text(path, json.dumps(content, indent=indent, allow_nan=False) + "\n")
