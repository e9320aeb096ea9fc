"""Keeps what the frozen layers gave for each view of an image."""

import mmap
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

from fastrcnn.system.devices import Runtime
from fastrcnn.system.storage import cache_folder
from fastrcnn.system.threads import local_ranks

DISK_RESERVE = 3e9  # bytes that stay free, for checkpoints


class _Filed(NamedTuple):
    offset: int
    shape: torch.Size  # channels last
    dtype: torch.dtype


class FeatureCache:
    """Keeps the first `gigabytes`, shared among a machine's ranks. It never evicts: shuffled epochs gain nothing by it.

    Maps go to a nameless file, whose pages the system holds only while it has memory to spare. A GPU first keeps what
    fits in half of its free memory, and a CPU keeps that much of what the disk can't take.
    """

    def __init__(self, gigabytes: float, runtime: Runtime) -> None:
        self._kept: dict[Hashable, list[Tensor | _Filed]] = {}
        self._runtime = runtime
        self._room, self._room_in_memory = gigabytes * 1e9 / local_ranks(), runtime.affordable_bytes(gigabytes)
        self.is_full = gigabytes == 0

    def __contains__(self, key: Hashable) -> bool:
        return key in self._kept

    def __len__(self) -> int:
        return len(self._kept)

    def __getitem__(self, key: Hashable) -> list[Tensor]:
        return [self._read(kept) if isinstance(kept, _Filed) else kept for kept in self._kept[key]]

    def offer(self, key: Hashable, maps: list[Tensor]) -> None:
        cost = sum(feature_map.nbytes for feature_map in maps)
        fits_in_memory = cost <= self._room_in_memory
        kept: list[Tensor | _Filed] = []
        if cost <= self._room and not (fits_in_memory and self._runtime.device.type == "cuda"):
            with suppress(OSError):
                kept = [self._write(feature_map) for feature_map in maps]
        if cost <= self._room and fits_in_memory and not kept:
            kept = list(maps)
            self._room_in_memory -= cost
        if kept:
            self._kept[key] = kept
            self._room -= cost
        self.is_full = not kept

    @cached_property
    def _file(self) -> FileIO:
        cache_folder().mkdir(parents=True, exist_ok=True)
        file = tempfile.TemporaryFile(buffering=0, dir=cache_folder())  # noqa: SIM115
        weakref.finalize(self, file.close)
        return file

    def _write(self, feature_map: Tensor) -> _Filed:
        cells = feature_map.permute(0, 2, 3, 1).contiguous().cpu()
        end = self._file.seek(0, os.SEEK_END)
        offset = self._file.seek(end + -end % mmap.ALLOCATIONGRANULARITY)
        has_room = shutil.disk_usage(cache_folder()).free > DISK_RESERVE
        if not has_room or self._file.write(cells.view(torch.uint8).numpy().data) != cells.nbytes:
            raise OSError("The disk is full.")
        return _Filed(offset, cells.shape, cells.dtype)

    def _read(self, filed: _Filed) -> Tensor:
        """Mapped, so that a crop reads only its own part."""
        length = filed.shape.numel() * filed.dtype.itemsize
        mapped = mmap.mmap(self._file.fileno(), length, access=mmap.ACCESS_COPY, offset=filed.offset)
        cells = torch.frombuffer(mapped, dtype=filed.dtype).view(filed.shape)
        return self._runtime.put(cells).permute(0, 3, 1, 2)
