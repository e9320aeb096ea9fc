"""Traces a pipeline, or only its network, into an ONNX graph."""

import io
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import Any

import numpy as np
import torch
from onnx import ModelProto, numpy_helper
from torch import Tensor, nn

from fastrcnn.errors import UserError
from fastrcnn.export.translations import op, translations
from fastrcnn.inference.pipeline import Pipeline
from fastrcnn.modeling.network import CascadeOptions, FastRCNN

LARGEST_FILE = 2**31  # protobuf's limit


class _ImageToDetections(nn.Module):
    def __init__(self, pipeline: Pipeline) -> None:
        super().__init__()
        self.pipeline = pipeline

    def forward(self, image: Tensor, threshold: Any) -> tuple[Tensor, Tensor, Tensor]:
        found = self.pipeline(image, None, threshold)
        return found.boxes, found.scores, found.labels


class _RoisToBoxes(nn.Module):
    def __init__(self, model: FastRCNN, options: CascadeOptions) -> None:
        super().__init__()
        self.model, self.options = model, options

    def forward(self, image: Tensor, rois: Tensor) -> tuple[Tensor, Tensor]:
        return tuple(self.model(self.model.encode_pixels(image[0]), rois, self.options))


def stand_alone_graph(pipeline: Pipeline) -> ModelProto:
    """From `image` and `threshold` to `boxes`, `scores` and `labels`."""
    example = {"image": torch.zeros(301, 403, 3, dtype=torch.uint8), "threshold": torch.tensor(0.5)}
    sides = ({0: "height", 1: "width"}, None)
    graph = _traced(_ImageToDetections(pipeline), example, sides, ["boxes", "scores", "labels"])
    for output in graph.graph.output:
        output.type.tensor_type.shape.dim[0].dim_param = "detections"
    return graph


def fix_threshold(graph: ModelProto, threshold: float) -> None:
    """Leaves `image` as a stand-alone graph's only input."""
    name = graph.graph.input.pop().name
    graph.graph.initializer.append(numpy_helper.from_array(np.array(threshold, np.float32), name))


def network_graph(model: FastRCNN, options: CascadeOptions) -> ModelProto:
    """From `image` and `rois` to `scores` and `boxes`."""
    cell = max(model.backbone.strides)
    rois = torch.tensor([[0.0, 0, cell, cell]]).repeat(11, 1)
    example = {"image": torch.zeros(1, 3, 5 * cell, 6 * cell), "rois": rois}
    sides = ({2: "height", 3: "width"}, {0: "rois"})
    return _traced(_RoisToBoxes(model, options), example, sides, ["scores", "boxes"])


def _traced(module: nn.Module, example: dict[str, Tensor], dynamic_shapes: Any, outputs: list[str]) -> ModelProto:
    if sum(weight.nbytes for weight in module.parameters()) >= LARGEST_FILE:
        raise UserError(
            "This network is over the 2 GB that one ONNX file holds. `fastrcnn compress` shrinks its heads."
        )
    try:
        with quietly(), torch.no_grad():
            program = torch.onnx.export(
                module.eval(),
                tuple(example.values()),
                input_names=list(example),
                output_names=outputs,
                dynamic_shapes=dynamic_shapes,
                custom_translation_table=translations(),
                opset_version=op.version,
                dynamo=True,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise UserError(
            f"torch can't export this network to ONNX ({cause[:300]}). Try another model.backbone."
        ) from error
    assert program
    for node in program.model.graph:
        node.metadata_props.clear()  # stack traces, with this machine's paths
    program.model.graph.metadata_props.clear()
    return program.model_proto


@contextmanager
def quietly() -> Iterator[None]:
    """The exporter and the quantiser warn, log and print about their own internals."""
    level = logging.root.manager.disable
    logging.disable()
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stderr(io.StringIO()), redirect_stdout(io.StringIO()):
            yield
    finally:
        logging.disable(level)
