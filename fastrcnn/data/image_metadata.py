"""Verifies, measures and digests images, and remembers the results until a file changes."""

import os
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from fastrcnn.data.images import ImageMetadata, inspect_image
from fastrcnn.errors import UserError
from fastrcnn.system.console import progress
from fastrcnn.system.storage import cache_folder
from fastrcnn.system.threads import map_ahead

_DATABASE = "images-2.sqlite"  # a change to what `inspect_image` returns needs a new number
_TABLE = "CREATE TABLE IF NOT EXISTS images (path BLOB PRIMARY KEY, stamp, width, height, orientation, digest, pages)"


def image_metadata(paths: Sequence[Path]) -> list[ImageMetadata | UserError]:
    """For each path its facts, or why it cannot be read."""
    keys = [_cache_key(path) for path in paths]
    results: dict[int, ImageMetadata | UserError] = {}
    with suppress(sqlite3.Error, OSError), _database() as database:
        query = "SELECT width, height, orientation, digest, pages FROM images WHERE path = ? AND stamp = ?"
        database.execute("BEGIN")  # one lock for all the look-ups
        for index, key in enumerate(keys):
            if row := database.execute(query, key).fetchone():
                results[index] = ImageMetadata(*row)
    if new := [index for index in range(len(paths)) if index not in results]:
        inspected = map_ahead(_inspect, (paths[index] for index in new))
        results.update(zip(new, progress(inspected, "Checking images", len(new)), strict=True))
        with suppress(sqlite3.Error, OSError), _database() as database:
            rows = ((*keys[index], *facts) for index in new if isinstance(facts := results[index], ImageMetadata))
            database.executemany("INSERT OR REPLACE INTO images VALUES (?, ?, ?, ?, ?, ?, ?)", rows)
    return [results[index] for index in range(len(paths))]


def _inspect(path: Path) -> ImageMetadata | UserError:
    try:
        return inspect_image(path)
    except UserError as error:
        return UserError(str(error))  # without the traceback, which holds the half-decoded image


def _cache_key(path: Path) -> tuple[bytes, str]:
    try:
        status = path.stat()
    except OSError:
        return b"", ""
    return os.fsencode(path.absolute()), f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


@contextmanager
def _database() -> Iterator[sqlite3.Connection]:
    """Callers suppress its errors: a cache that is locked, full or read-only only costs time."""
    file = cache_folder() / _DATABASE
    file.parent.mkdir(parents=True, exist_ok=True)
    try:
        with closing(sqlite3.connect(file, timeout=10)) as database, database:
            database.execute(_TABLE)
            yield database
    except sqlite3.DatabaseError as error:
        if not isinstance(error, sqlite3.OperationalError):  # damaged, not merely busy
            file.unlink(missing_ok=True)
        raise
