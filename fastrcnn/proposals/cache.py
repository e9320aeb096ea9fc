"""Proposals on disk: one small file an image, keyed by its content, the settings and the algorithm's version."""

import hashlib
import json
import zlib
from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np

from fastrcnn.errors import UserError
from fastrcnn.proposals.selective_search.search import VERSION
from fastrcnn.structures import Boxes
from fastrcnn.system.storage import atomic_write, cache_folder

CHECKSUM_BYTES = 4


class ProposalCache:
    """Entries appear by rename and equal keys hold equal boxes, so threads and runs share it without locks."""

    def __init__(self, settings: Mapping[str, object]) -> None:
        key = json.dumps([VERSION, dict(settings)], sort_keys=True, default=str)
        self.folder = cache_folder() / "proposals" / hashlib.sha256(key.encode()).hexdigest()[:16]

    def __contains__(self, digest: str) -> bool:
        """Whether there is an entry. Only `get` finds out if it is damaged."""
        return self._path(digest).exists()

    def get(self, digest: str, compute: Callable[[], Boxes]) -> Boxes:
        """The stored boxes, else those from `compute`, which are then stored."""
        boxes = self._read(digest)
        if boxes is None:
            boxes = compute()
            self._write(digest, boxes)
        return boxes

    def _path(self, digest: str) -> Path:
        if not digest:
            raise ValueError("An image without a content digest cannot be cached.")
        return self.folder / f"{digest[:2]}/{digest}.boxes"

    def _read(self, digest: str) -> Boxes | None:
        try:
            entry = self._path(digest).read_bytes()
        except OSError:
            return None
        checksum, payload = entry[:CHECKSUM_BYTES], entry[CHECKSUM_BYTES:]
        if checksum != _checksum(digest, payload):
            return None
        return np.frombuffer(payload, "<f4").reshape(-1, 4).astype(np.float32)

    def _write(self, digest: str, boxes: Boxes) -> None:
        payload = boxes.astype("<f4").tobytes()
        try:
            with atomic_write(self._path(digest), durable=False) as file:
                file.write(_checksum(digest, payload) + payload)
        except OSError as error:
            raise UserError(
                f"Cannot write to the proposal cache {self.folder}: {error.strerror}. "
                "Set FASTRCNN_CACHE to a writable folder with free space."
            ) from error


def _checksum(digest: str, payload: bytes) -> bytes:
    return zlib.crc32(payload, zlib.crc32(digest.encode())).to_bytes(CHECKSUM_BYTES)
