"""The device and the precision that the network runs in."""

import ctypes
import os
import platform
from dataclasses import dataclass

import psutil
import torch
from torch import Tensor

from fastrcnn.errors import UserError
from fastrcnn.system.threads import core_count

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


@dataclass(frozen=True)
class Runtime:
    device: torch.device
    dtype: torch.dtype

    def __str__(self) -> str:
        return f"{self.device} in {str(self.dtype).removeprefix('torch.')}"

    @property
    def loader_threads(self) -> int:
        # On a small CPU a loader thread only stalls torch's own.
        return min(8, core_count() if self.device.type == "cuda" else core_count() // 4)

    def affordable_bytes(self, gigabytes: float) -> float:
        """So much, or half of this process's share of the device's free memory if that is less."""
        if self.device.type == "cuda":
            return min(gigabytes * 1e9, torch.cuda.mem_get_info(self.device)[0] / 2)
        return min(gigabytes * 1e9, psutil.virtual_memory().available / 2 / int(os.environ.get("LOCAL_WORLD_SIZE", 1)))

    def autocast(self) -> torch.autocast:
        mixed = self.dtype != torch.float32
        return torch.autocast(self.device.type, self.dtype if mixed else None, enabled=mixed)

    def put(self, tensor: Tensor) -> Tensor:
        """Start copying to the device. From pinned memory, the host doesn't wait for it."""
        if tensor.device == self.device:
            return tensor
        with torch.cuda.device(self.device):
            return tensor.pin_memory().to(self.device, non_blocking=True)


def choose_runtime(device: str = "auto", precision: str = "auto") -> Runtime:
    chosen = _choose_device(device)
    if chosen.type == "cpu":
        _keep_freed_memory()
    elif precision == "fp32":
        torch.backends.cudnn.allow_tf32 = False  # by default, convolutions keep only 10 bits of the fraction
    return Runtime(chosen, _fastest_dtype(chosen) if precision == "auto" else DTYPES[precision])


def _choose_device(name: str) -> torch.device:
    if name == "cpu" or (name == "auto" and not torch.cuda.is_available()):
        return torch.device("cpu")
    if ":" in name and int(os.environ.get("LOCAL_WORLD_SIZE", 1)) > 1:
        raise UserError(f"device={name} would put every process on one GPU. Use device=cuda, or CUDA_VISIBLE_DEVICES.")
    index = int(name.partition(":")[2] or os.environ.get("LOCAL_RANK", "0"))
    if index >= torch.cuda.device_count():
        raise UserError(f"device={name} needs GPU {index}, but torch sees {torch.cuda.device_count()}. Try device=cpu.")
    torch.cuda.set_device(index)
    return torch.device("cuda", index)


def _fastest_dtype(device: torch.device) -> torch.dtype:
    if device.type == "cuda":
        major = torch.cuda.get_device_capability(device)[0]
        return torch.bfloat16 if major >= 8 else torch.float16 if major == 7 else torch.float32
    # Without these instructions bf16 is emulated, and slower than fp32. The public check says yes to emulation.
    return torch.bfloat16 if torch.cpu._is_avx512_bf16_supported() else torch.float32


def _keep_freed_memory() -> None:
    """glibc hands large blocks back to the kernel, which then has to zero them again on every step."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        ctypes.CDLL(None).mallopt(mmap_threshold, 2**30)
        ctypes.CDLL(None).mallopt(trim_threshold, 2**31 - 1)
