"""What is measured, and the clocks and gauges that measure it. Nothing heavy is imported here."""

import re
import sys
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any


@dataclass
class Measurement:
    seconds: list[float] = field(default_factory=list)
    peak_mb: float = 0.0
    figures: dict[str, Any] = field(default_factory=dict)
    error: str = ""


def time_each(work: Callable[[Any], object], items: Iterable[Any], device: str = "cpu") -> Measurement:
    """The first item is a warm-up. On a GPU, the peak is that of the GPU's memory."""
    on_gpu, seconds = device.startswith("cuda"), []
    cuda = sys.modules["torch"].cuda
    for item in items:
        started = time.perf_counter()
        work(item)
        if on_gpu:
            cuda.synchronize(device)
        seconds.append(time.perf_counter() - started)
    return Measurement(seconds[1:], cuda.max_memory_allocated(device) / 1e6 if on_gpu else peak_mb())


def peak_mb() -> float:
    return _status_mb("VmHWM")


def resident_mb() -> float:
    return _status_mb("VmRSS")


def _status_mb(name: str) -> float:
    return int(re.findall(rf"{name}:\s+(\d+)", Path("/proc/self/status").read_text())[0]) * 1024 / 1e6
