"""What an exported file says about itself. Each value is JSON."""

import json
from pathlib import Path
from typing import Any

import onnx
from onnx import ModelProto

from fastrcnn.checkpoint import Checkpoint
from fastrcnn.inference.onnx_backend import METADATA_KEYS


def describe_stand_alone(graph: ModelProto, source: Checkpoint, lowest_score: float) -> None:
    metadata: dict[str, Any] = {
        "classes": source.classes,
        "threshold": source.threshold,
        "preprocessing": {},
        "postprocessing": {"score_threshold": lowest_score},
        "inputs": {"image": "uint8 (H, W, 3), upright RGB of any size; the graph resizes it"},
        "outputs": {
            "boxes": "float32 (D, 4), x1, y1, x2, y2 in the pixels of `image`, after NMS, best first",
            "scores": "float32 (D,); `threshold`, if not null, is the one that had the best F1 in validation",
            "labels": "int64 (D,), from 1: label k is classes[k - 1]",
        },
    }
    _write(graph, metadata)


def describe_network(graph: ModelProto, source: Checkpoint, size_multiple: int) -> None:
    config = source.config
    postprocessing = config.test.model_dump(
        include={"score_threshold", "nms_iou", "soft_nms_sigma", "voting_iou", "max_detections"}
    )
    if config.test.max_detections == "auto":
        postprocessing["max_detections"] = config.test.usual_detections
    metadata: dict[str, Any] = {
        "classes": source.classes,
        "preprocessing": {
            "mean": source.description.backbone.mean,
            "std": source.description.backbone.std,
            "short_sides": config.images.tested_short_sides,
            "long_side_limit": config.images.long_side_limit,
            "size_multiple": size_multiple,
        },
        "proposals": config.proposals.model_dump(exclude={"train_file", "val_file"}),
        "postprocessing": postprocessing,
        "inputs": {
            "image": "float32 (1, 3, H, W), RGB from 0 to 255, already resized; the graph applies mean and std",
            "rois": "float32 (R, 4), x1, y1, x2, y2 in the pixels of `image`",
        },
        "outputs": {
            "scores": "float32 (R, K + 1); column 0 is background, and column k is classes[k - 1]",
            "boxes": "float32 (R, K + 1, 4), x1, y1, x2, y2 in the pixels of `image`, before NMS",
        },
    }
    if config.images.reference_side:
        metadata["preprocessing"]["reference_side"] = config.images.reference_side
    _write(graph, metadata)


def is_our_graph(path: Path) -> bool:
    graph = onnx.load(path, "protobuf", load_external_data=False)
    return {entry.key for entry in graph.metadata_props} >= METADATA_KEYS


def _write(graph: ModelProto, metadata: dict[str, Any]) -> None:
    onnx.helper.set_model_props(graph, {key: json.dumps(value) for key, value in metadata.items()})
