"""An end-to-end Fast R-CNN trainer. The public names load on first use, so that `--help` doesn't wait for torch."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fastrcnn.errors import UserError
    from fastrcnn.inference.detector import Detector
    from fastrcnn.structures import Detections
    from fastrcnn.training.evaluate import evaluate
    from fastrcnn.training.train import train

__all__ = ["Detections", "Detector", "UserError", "evaluate", "train"]

_HOMES = {
    "Detections": "structures",
    "Detector": "inference.detector",
    "UserError": "errors",
    "evaluate": "training.evaluate",
    "train": "training.train",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'fastrcnn' has no attribute {name!r}")
    return getattr(import_module(f"fastrcnn.{_HOMES[name]}"), name)
