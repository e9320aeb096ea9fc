"""Proposals on disk: one small file an image, keyed by its content, the settings and the algorithm's version."""

import hashlib
import json
import os
import zlib
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

import numpy as np

from fastrcnn.errors import UserError
from fastrcnn.proposals.selective_search.search import VERSION
from fastrcnn.structures import Boxes
from fastrcnn.system.storage import atomic_write, chosen_cache_folder, temporary_cache_folder

CHECKSUM_BYTES = 4


class ProposalCache:
    """Entries appear by rename and equal keys hold equal boxes, so threads and runs share it without locks."""

    def __init__(self, settings: Mapping[str, object]) -> None:
        key = json.dumps([VERSION, dict(settings)], sort_keys=True, default=str)
        self._subfolder = Path("proposals", hashlib.sha256(key.encode()).hexdigest()[:16])
        self.folder = chosen_cache_folder() / self._subfolder
        self._spare: Path | None = None  # takes the new entries once `folder` has refused one

    def __contains__(self, digest: str) -> bool:
        """Whether there is an entry. Only `get` finds out if it is damaged."""
        return any(os.access(path, os.R_OK) for path in self._paths(digest))

    def get(self, digest: str, compute: Callable[[], Boxes]) -> Boxes:
        """The stored boxes, else those from `compute`, which are then stored."""
        boxes = self._read(digest)
        if boxes is None:
            boxes = compute()
            self._write(digest, boxes)
        return boxes

    def _paths(self, digest: str) -> list[Path]:
        if not digest:
            raise ValueError("An image without a content digest cannot be cached.")
        return [folder / digest[:2] / f"{digest}.boxes" for folder in (self._spare, self.folder) if folder]

    def _read(self, digest: str) -> Boxes | None:
        for path in self._paths(digest):
            with suppress(OSError):
                entry = path.read_bytes()
                checksum, payload = entry[:CHECKSUM_BYTES], entry[CHECKSUM_BYTES:]
                if checksum == _checksum(digest, payload):
                    return np.frombuffer(payload, "<f4").reshape(-1, 4).astype(np.float32)
        return None

    def _write(self, digest: str, boxes: Boxes) -> None:
        payload = boxes.astype("<f4").tobytes()
        path = self._paths(digest)[0]
        try:
            with atomic_write(path, durable=False) as file:
                file.write(_checksum(digest, payload) + payload)
        except OSError as error:
            if self._spare and path.is_relative_to(self._spare):
                raise UserError(
                    f"Cannot write to the proposal cache {self.folder}, or to {self._spare}: {error.strerror}. "
                    "Set FASTRCNN_CACHE to a writable folder with free space."
                ) from error
            self._spare = temporary_cache_folder() / self._subfolder
            self._write(digest, boxes)


def _checksum(digest: str, payload: bytes) -> bytes:
    return zlib.crc32(payload, zlib.crc32(digest.encode())).to_bytes(CHECKSUM_BYTES)
