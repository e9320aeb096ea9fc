"""The device and the precision that the network runs in."""

import os
import shutil
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import psutil
import torch
from torch import Tensor

from fastrcnn.errors import UserError
from fastrcnn.system.console import say_once
from fastrcnn.system.threads import core_count, local_ranks

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
CPU = torch.device("cpu")
INSTALL_HINT = "See https://pytorch.org/get-started/locally/ for a torch that suits it."


@dataclass(frozen=True)
class Runtime:
    device: torch.device
    dtype: torch.dtype

    def __str__(self) -> str:
        return f"{self.device} in {str(self.dtype).removeprefix('torch.')}"

    @property
    def loader_threads(self) -> int:
        # On a small CPU a loader thread only stalls torch's own.
        return min(8, core_count() // 4 if self.device.type == "cpu" else core_count())

    def affordable_bytes(self, gigabytes: float) -> float:
        """So much, or half of this process's share of the device's free memory if that is less."""
        if self.device.type == "cuda":
            return min(gigabytes * 1e9, torch.cuda.mem_get_info(self.device)[0] / 2)
        return min(gigabytes * 1e9, psutil.virtual_memory().available / 2 / local_ranks())

    @contextmanager
    def autocast(self) -> Iterator[None]:
        """For a forward pass."""
        mixed = self.dtype != torch.float32
        with self.without_tf32(), torch.autocast(self.device.type, self.dtype if mixed else None, enabled=mixed):
            yield

    @contextmanager
    def without_tf32(self) -> Iterator[None]:
        """For a backward pass. By default CUDA's fp32 convolutions keep only 10 bits of the fraction."""
        if self.device.type != "cuda" or self.dtype != torch.float32:
            yield
            return
        before, torch.backends.cudnn.allow_tf32 = torch.backends.cudnn.allow_tf32, False
        try:
            yield
        finally:
            torch.backends.cudnn.allow_tf32 = before

    def put(self, tensor: Tensor) -> Tensor:
        """Start copying to the device. From pinned memory, the host doesn't wait for it."""
        if tensor.device == self.device:
            return tensor
        if self.device.type == "cuda" and tensor.device.type == "cpu":
            with torch.cuda.device(self.device):
                return tensor.pin_memory().to(self.device, non_blocking=True)
        if self.device.type == "mps" and tensor.dtype == torch.float64:  # which it lacks
            tensor = tensor.float()
        return tensor.to(self.device)


def choose_runtime(device: str = "auto", precision: str = "auto") -> Runtime:
    """It changes nothing in the process, which may be someone else's program."""
    chosen = _choose_device(device)
    return Runtime(chosen, _fastest_dtype(chosen) if precision == "auto" else DTYPES[precision])


def _choose_device(name: str) -> torch.device:
    if name == "cpu":
        return CPU
    if name == "mps":
        return _apple_gpu()
    with warnings.catch_warnings(action="ignore"):  # torch's own, on drivers and kernels: we say it in one line
        if torch.cuda.is_available():
            return _cuda_gpu(name)
    reason = _why_no_cuda()
    if name != "auto":
        raise UserError(f"device={name} needs a GPU, but torch sees none. {reason or 'Try device=cpu.'}")
    if reason:
        say_once(f"Note: using the CPU. {reason}")
    return CPU


def _apple_gpu() -> torch.device:
    if not torch.backends.mps.is_available():
        raise UserError("device=mps needs a Mac with an Apple GPU, but torch sees none. Try device=cpu.")
    if local_ranks() > 1:
        raise UserError("device=mps is one GPU, which several processes can't share. Run without torchrun.")
    return torch.device("mps", 0)


def _cuda_gpu(name: str) -> torch.device:
    count = torch.cuda.device_count()
    if ":" in name and local_ranks() > 1:
        raise UserError(f"device={name} would put every process on one GPU. Use device=cuda, or CUDA_VISIBLE_DEVICES.")
    if name == "auto" and int(os.environ.get("WORLD_SIZE", 1)) == 1:  # ranks must not each choose for themselves
        return _first_working_gpu(count)
    index = int(name.partition(":")[2] or os.environ.get("LOCAL_RANK", "0"))
    if index >= count:
        raise UserError(f"device={name} needs GPU {index}, but torch sees {count}. Try device=cpu.")
    if fault := _fault_of_gpu(index):
        raise UserError(f"{fault} Or try device=cpu.")
    return torch.device("cuda", index)


def _first_working_gpu(count: int) -> torch.device:
    for index in range(count):
        fault = _fault_of_gpu(index)
        if not fault:
            return torch.device("cuda", index)
        say_once(f"Note: using {'the next GPU' if index + 1 < count else 'the CPU'}. {fault}")
    return CPU


def _fault_of_gpu(index: int) -> str | None:
    """Torch lists GPUs that it has no kernels for, and running one is the sure way to tell."""
    try:
        torch.ones(1, device=f"cuda:{index}").item()
    except RuntimeError as error:
        cause = str(error).splitlines()[0]
        hint = f" {INSTALL_HINT}" if "kernel image" in cause else ""
        return (
            f"Torch {torch.__version__} can't run on GPU {index}, {torch.cuda.get_device_name(index)} ({cause}).{hint}"
        )
    return None


def _why_no_cuda() -> str | None:
    """None where there is no GPU to be missed."""
    if torch.backends.mps.is_available():
        return "This Mac's GPU is used only with device=mps."
    if not shutil.which("nvidia-smi") or os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return None
    if torch.version.cuda is None:
        return (
            f"This computer has an NVIDIA driver, but torch {torch.__version__} was built without CUDA. {INSTALL_HINT}"
        )
    try:
        torch.cuda.init()
    except RuntimeError as error:
        cause = str(error).split(". ")[0].strip()
        return f"Torch, built for CUDA {torch.version.cuda}, can't use the NVIDIA driver ({cause}). {INSTALL_HINT}"
    return None


def _fastest_dtype(device: torch.device) -> torch.dtype:
    if device.type == "cuda":
        major = torch.cuda.get_device_capability(device)[0]
        return torch.bfloat16 if major >= 8 else torch.float16 if major == 7 else torch.float32
    # Without these instructions bf16 is emulated, and slower than fp32. The public check says yes to emulation.
    if device.type == "cpu" and torch.cpu._is_avx512_bf16_supported():
        return torch.bfloat16
    return torch.float32
