"""Eight-bit arithmetic for a transformer's linear layers, and what it costs in accuracy."""

from pathlib import Path
from tempfile import TemporaryDirectory

import onnx
from onnx import ModelProto
from onnxruntime.quantization import QuantType, quantize_dynamic
from torch import nn

from fastrcnn.data.images import load_image
from fastrcnn.errors import UserError
from fastrcnn.evaluation.metrics import compute_metrics
from fastrcnn.export.graphs import quietly
from fastrcnn.inference.onnx_backend import OnnxBackend, open_session
from fastrcnn.structures import LabelledSet
from fastrcnn.system.console import progress


def linear_shapes(backbone: nn.Module) -> set[tuple[int, int]]:
    """Those of its linear layers' weights, by which they are found in the graph."""
    return {(layer.in_features, layer.out_features) for layer in backbone.modules() if isinstance(layer, nn.Linear)}


def quantised(graph: ModelProto, shapes: set[tuple[int, int]]) -> ModelProto:
    """Activations are scaled anew for each image, so there is nothing to calibrate."""
    weights = {weight.name for weight in graph.graph.initializer if tuple(weight.dims) in shapes}
    linear_layers = [node.name for node in graph.graph.node if node.op_type == "MatMul" and node.input[1] in weights]
    if not linear_layers:  # to the quantiser, an empty list means all
        raise UserError("This graph has no linear layers that --int8 can speed up. Leave it out.")
    with TemporaryDirectory() as folder, quietly():
        source, result = Path(folder, "fp32.onnx"), Path(folder, "int8.onnx")
        onnx.save(graph, source)
        quantize_dynamic(
            source,
            result,
            op_types_to_quantize=["MatMul"],
            nodes_to_quantize=linear_layers,
            weight_type=QuantType.QInt8,
            per_channel=True,
            reduce_range=True,  # AVX2 adds pairs of products in 16 bits, which weights of all 8 would overflow
        )
        smaller = onnx.load(result)
    onnx.helper.set_model_props(smaller, {entry.key: entry.value for entry in graph.metadata_props})
    return smaller


def coco_ap(graph: ModelProto, labelled: LabelledSet, name: str) -> float | None:
    backend = OnnxBackend(open_session(graph.SerializeToString()))
    images = progress(labelled.images, f"Scoring {name}", len(labelled.images))
    detections = [backend.detect(load_image(image.path), None, backend.lowest_score) for image in images]
    return compute_metrics(labelled, detections)["coco_ap"]
