"""Keeps what the frozen layers gave for each view of an image."""

import os
import shutil
import tempfile
import weakref
from collections.abc import Hashable
from contextlib import suppress
from functools import cached_property
from io import FileIO
from typing import NamedTuple

import torch
from torch import Tensor

from fastrcnn.system.storage import cache_folder

DISK_RESERVE = 3e9  # bytes that stay free, for checkpoints


class _Filed(NamedTuple):
    offset: int
    shape: torch.Size  # channels last
    dtype: torch.dtype


class FeatureCache:
    """Keeps the first `budget` bytes. It never evicts: over shuffled epochs that gains nothing.

    A CPU's maps go to a nameless file, whose pages the system holds only while it has memory to spare. A GPU's stay
    where they are, and so do those that the disk can't take.
    """

    def __init__(self, budget: float) -> None:
        self._kept: dict[Hashable, list[Tensor | _Filed]] = {}
        self._room = budget

    def __contains__(self, key: Hashable) -> bool:
        return key in self._kept

    def __len__(self) -> int:
        return len(self._kept)

    def __getitem__(self, key: Hashable) -> list[Tensor]:
        return [self._read(kept) if isinstance(kept, _Filed) else kept for kept in self._kept[key]]

    def offer(self, key: Hashable, maps: list[Tensor]) -> None:
        cost = sum(feature_map.untyped_storage().nbytes() for feature_map in maps)
        if cost <= self._room:
            self._kept[key], self._room = [self._keep(feature_map) for feature_map in maps], self._room - cost

    def _keep(self, feature_map: Tensor) -> Tensor | _Filed:
        if feature_map.is_cpu:
            cells = feature_map.permute(0, 2, 3, 1).contiguous()
            with suppress(OSError):
                offset = self._file.seek(0, os.SEEK_END)
                has_room = shutil.disk_usage(cache_folder()).free > DISK_RESERVE
                if has_room and self._file.write(cells.view(torch.uint8).numpy().data) == cells.nbytes:
                    return _Filed(offset, cells.shape, cells.dtype)
        return feature_map

    @cached_property
    def _file(self) -> FileIO:
        cache_folder().mkdir(parents=True, exist_ok=True)
        file = tempfile.TemporaryFile(buffering=0, dir=cache_folder())  # noqa: SIM115
        weakref.finalize(self, file.close)
        return file

    def _read(self, filed: _Filed) -> Tensor:
        cells = torch.empty(filed.shape, dtype=filed.dtype)
        self._file.seek(filed.offset)
        self._file.readinto(cells.view(torch.uint8).numpy().data)
        return cells.permute(0, 3, 1, 2)
