"""An exported graph that stands alone, run by onnxruntime. Nothing here imports torch."""

import json
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Self

import numpy as np
from PIL import Image

from fastrcnn.config.loading import Overrides
from fastrcnn.errors import UserError
from fastrcnn.structures import Boxes, Detections
from fastrcnn.system.threads import core_count

METADATA_KEYS = {"classes", "preprocessing", "inputs", "outputs"}  # that every file of ours has
NO_PROPOSALS = "An .onnx file keeps its proposals inside: it neither takes nor gives them. Use the checkpoint."


class OnnxBackend:
    searches = False

    def __init__(self, session: Any) -> None:
        metadata = session.get_modelmeta().custom_metadata_map
        self.classes: tuple[str, ...] = tuple(json.loads(metadata["classes"]))
        self.threshold: float | None = json.loads(metadata["threshold"])
        self.lowest_score: float = json.loads(metadata["postprocessing"])["score_threshold"]
        self._session = session

    @classmethod
    def load(cls, path: Path, overrides: Overrides = ()) -> Self:
        if not find_spec("onnxruntime"):
            raise UserError(f"{path} needs onnxruntime. Install it with: pip install onnxruntime")
        if overrides:
            raise UserError(
                f"`{next(iter(overrides))}` can't apply to {path}: its settings were fixed when it was exported, "
                "and it runs on the CPU. Leave the setting out, or use the checkpoint."
            )
        if not path.is_file():
            raise UserError(f"{path} is not a file. Give one that `fastrcnn export` wrote, or a checkpoint.")
        try:
            session = open_session(path)
        except Exception as error:  # onnxruntime's errors have no base class of their own
            raise UserError(f"onnxruntime can't open {path} ({str(error)[:300]}). Export it again.") from error
        if not session.get_modelmeta().custom_metadata_map.keys() >= METADATA_KEYS:
            raise UserError(f"{path} is not a fastrcnn detector. Give a file that `fastrcnn export` wrote.")
        if len(session.get_inputs()) > 1:
            raise UserError(
                f"{path} holds only the network, and needs proposals from outside. Use its checkpoint, or export one "
                "with learned proposals, such as `best` or `fast`."
            )
        return cls(session)

    def propose(self, image: Image.Image) -> Boxes:
        raise UserError(NO_PROPOSALS)

    def detect(self, image: Image.Image, proposals: Boxes | None, threshold: float) -> Detections:
        if proposals is not None:
            raise UserError(NO_PROPOSALS)
        if threshold < self.lowest_score:
            raise UserError(
                f"This .onnx file gives scores from {self.lowest_score}. For a threshold of {threshold}, "
                "use the checkpoint."
            )
        boxes, scores, labels = self._session.run(None, {"image": np.asarray(image)})
        return Detections(boxes, scores, labels, self.classes).above(threshold)


def open_session(graph: Path | bytes) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = core_count()  # its own count disregards which cores this process may use
    options.log_severity_level = 4  # errors are raised, so need no printing
    return onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
