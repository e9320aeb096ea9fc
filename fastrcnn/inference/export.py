"""`fastrcnn export`: the network as one ONNX file."""

import json
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from fastrcnn.checkpoint import Checkpoint, read_checkpoint
from fastrcnn.errors import UserError
from fastrcnn.inference.build import build_pipeline
from fastrcnn.system.console import say
from fastrcnn.system.devices import choose_runtime
from fastrcnn.system.outputs import check_output
from fastrcnn.system.storage import atomic_write

INPUTS = {
    "image": "float32 (1, 3, H, W), RGB from 0 to 255, already resized; the graph applies mean and std",
    "rois": "float32 (R, 4), x1, y1, x2, y2 in the pixels of `image`",
}
OUTPUTS = {
    "scores": "float32 (R, K + 1); column 0 is background, and column k is classes[k - 1]",
    "boxes": "float32 (R, K + 1, 4), x1, y1, x2, y2 in the pixels of `image`, before NMS",
}


def export(checkpoint: str | Path, out: str | Path) -> None:
    """Write a graph from `INPUTS` to `OUTPUTS`, for any image size and number of RoIs. Its metadata is JSON."""
    if not (find_spec("onnx") and find_spec("onnxscript")):
        raise UserError("Export needs onnx and onnxscript. Install them with: pip install onnx onnxscript")
    from fastrcnn.inference.onnx_graph import onnx_graph

    target = check_output(Path(out), "export", _is_our_graph, [Path(checkpoint)])
    source = read_checkpoint(checkpoint)
    if source.config.model.box.targets == "absolute" and source.description.heads.regressor != "none":
        raise UserError(
            f"{checkpoint} has model.box.targets=absolute, which moves boxes in the full-size image's pixels, and the "
            "graph sees only the resized image. Train with other targets to export."
        )
    pipeline = build_pipeline(source.network(), source.config, choose_runtime("cpu", "fp32"))
    route = replace(pipeline.cascade, prune_below=0)  # so that row i is RoI i's
    graph = onnx_graph(pipeline.model, route)
    for key, value in _metadata(source, pipeline.model.backbone.size_multiple).items():
        graph.metadata_props.add(key=key, value=json.dumps(value))
    with atomic_write(target) as file:
        file.write(graph.SerializeToString())
    if len(source.config.images.tested_short_sides) > 1:
        say("Note: the checkpoint tests at several scales, but the graph sees only the one image that it is given.")
    say(f"Wrote {out}")


def _is_our_graph(path: Path) -> bool:
    import onnx

    graph = onnx.load(path, "protobuf", load_external_data=False)
    return {"classes", "preprocessing", "inputs", "outputs"} <= {entry.key for entry in graph.metadata_props}


def _metadata(source: Checkpoint, size_multiple: int) -> dict[str, Any]:
    return {
        "classes": source.classes,
        "preprocessing": {
            "mean": source.description.backbone.mean,
            "std": source.description.backbone.std,
            "short_sides": source.config.images.tested_short_sides,
            "long_side_limit": source.config.images.long_side_limit,
            "size_multiple": size_multiple,
        },
        "proposals": source.config.proposals.model_dump(exclude={"train_file", "val_file"}),
        "postprocessing": source.config.test.model_dump(
            include={"score_threshold", "nms_iou", "soft_nms_sigma", "max_detections"}
        ),
        "inputs": INPUTS,
        "outputs": OUTPUTS,
    }
