"""Starts the processes that are measured. This one stays small, since a child inherits its peak memory."""

import os
import pickle
import platform
import re
import subprocess
import sys
import time
from argparse import Namespace
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any

from fastrcnn.system.threads import core_count
from tools.benchmark.measurement import Measurement

ROOT = Path(__file__).resolve().parents[2]
MAX_DETECTIONS = 100  # an image, on both sides: torchvision's default


class Bench:
    """All that it writes, the proposal cache included, goes in `folder`."""

    def __init__(self, options: Namespace, folder: Path) -> None:
        self.options, self.folder = options, folder
        self.photos = folder / "photos.pickle"
        self.hardware: dict[str, str] = {}
        self._finished: dict[str, Measurement] = {}

    def lay_out_photos(self) -> None:
        laid = self.call("workload.lay_out", self.options.voc, self.photos, self.options.device)
        if laid.error:
            sys.exit(1)  # the worker has said why
        self.hardware = laid.figures

    @cached_property
    def machine(self) -> str:
        names = re.findall(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text())
        processor = f"{names[0] if names else platform.machine()}, {core_count()} cores"
        found = (f"{name}: {value}" for name, value in self.hardware.items())
        return "; ".join([processor, f"torch {version('torch')}", *found])

    def checkpoint(self, backbone: str) -> Path:
        """An untrained detector with a trained one's share of high scores. The peer's head lies beside it."""
        path, options = self.folder / f"{backbone}.pt", self.options
        self.call("untrained.write", self.photos, self.settings(backbone), options.repeats + 1, path)
        return path

    def settings(self, backbone: str, precision: str = "fp32") -> dict[str, Any]:
        """The paper's recipe. Background from any IoU below 0.5 makes sure that every step has all its 128 RoIs."""
        return {
            "model.backbone": backbone,
            "model.weights": self.options.weights,
            "images.short_sides": self.options.short_side,
            "images.flip": True,
            "sampling.background_iou": 0,
            "train.feature_cache_gb": 0,
            "test.max_detections": MAX_DETECTIONS,
            "device": self.options.device,
            "precision": precision,
        }

    def call(self, function: str, *arguments: object, cache: Path | None = None) -> Measurement:
        """What `module.function` returns in a fresh process. The same call is never made twice."""
        request, job = pickle.dumps((function, arguments)), self.folder / "job.pickle"
        key = repr((function, arguments))
        if key not in self._finished:
            job.write_bytes(request)
            process = self.python("-m", "tools.benchmark.worker", job, cache=cache)
            self._finished[key] = process if process.error else pickle.loads(job.read_bytes()) or process
        return self._finished[key]

    def fastrcnn(self, *arguments: object, cache: Path | None = None, status: int = 0) -> Measurement:
        return self.python("-m", "fastrcnn", *arguments, cache=cache, status=status)

    def python(self, *arguments: object, cache: Path | None = None, status: int = 0) -> Measurement:
        """The wall time and peak memory of a whole process, which should exit with `status`."""
        path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
        environment = os.environ | {"FASTRCNN_CACHE": str(cache or self.folder / "cache"), "PYTHONPATH": path}
        command, started = [sys.executable, *map(str, arguments)], time.perf_counter()
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, env=environment) as process:
            assert process.stdout
            output = process.stdout.read().decode(errors="replace").strip()
            _, wait_status, usage = os.wait4(process.pid, 0)
            process.returncode = os.waitstatus_to_exitcode(wait_status)
        if process.returncode != status:
            print(output[-3000:], file=sys.stderr)
            return Measurement(error=f"exit {process.returncode}: " + output.rpartition("\n")[2][:200])
        return Measurement([time.perf_counter() - started], usage.ru_maxrss * 1024 / 1e6)
