"""Traces a network into an ONNX graph."""

import io
import logging
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from functools import partial
from typing import Any

import torch
from onnx import ModelProto
from onnxscript import ir, opset18
from torch import Tensor, nn

from fastrcnn.errors import UserError
from fastrcnn.modeling.network import CascadeOptions, FastRCNN

op: Any = opset18  # while tracing, its operators also take plain Python values
LARGEST_FILE = 2**31  # protobuf's limit


class _ImageToBoxes(nn.Module):
    def __init__(self, model: FastRCNN, route: CascadeOptions) -> None:
        super().__init__()
        self.model, self.route = model, route

    def forward(self, image: Tensor, rois: Tensor) -> tuple[Tensor, Tensor]:
        return tuple(self.model(self.model.encode_pixels(image[0]), rois, self.route))


def onnx_graph(model: FastRCNN, route: CascadeOptions) -> ModelProto:
    """From `image` and `rois` to `scores` and `boxes`."""
    if sum(weight.nbytes for weight in model.parameters()) >= LARGEST_FILE:
        raise UserError(
            "This network is over the 2 GB that one ONNX file holds. `fastrcnn compress` shrinks its heads."
        )
    cell = max(model.backbone.strides)
    example = torch.zeros(1, 3, 5 * cell, 6 * cell), torch.tensor([[0.0, 0, cell, cell]]).repeat(11, 1)
    try:
        with _quiet():
            program = torch.onnx.export(
                _ImageToBoxes(model, route).eval(),
                example,
                input_names=["image", "rois"],
                output_names=["scores", "boxes"],
                dynamic_shapes=({2: "height", 3: "width"}, {0: "rois"}),
                # torch 2.9 passes over a plain function whose arguments aren't named as the operator's.
                custom_translation_table={
                    torch.ops.torchvision.roi_pool.default: partial(_roi_pool),
                    torch.ops.aten.adaptive_max_pool2d.default: partial(_adaptive_max_pool),
                    torch.ops.aten._upsample_bicubic2d_aa.default: partial(_antialiased_bicubic),
                },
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
    return program.model_proto


def _roi_pool(feature_map: Any, rois: Any, spatial_scale: float, pooled_height: int, pooled_width: int) -> Any:
    pooled = op.MaxRoiPool(feature_map, rois, pooled_shape=(pooled_height, pooled_width), spatial_scale=spatial_scale)
    return pooled, _no_indices()


def _adaptive_max_pool(maps: Any, grid: Sequence[int]) -> Any:
    """For R-CNN's crops, whose size is fixed. A short bin repeats its last cell."""
    for axis, side, bins in zip((2, 3), maps.shape[2:], grid, strict=True):
        edges = torch.arange(bins + 1) * side / bins
        starts, ends = edges[:-1, None].floor().long(), edges[1:, None].ceil().long()
        cells = (starts + torch.arange(int((ends - starts).max()))).minimum(ends - 1)
        maps = op.ReduceMax(
            op.Gather(maps, op.Constant(value=ir.tensor(cells.numpy())), axis=axis), [axis + 1], keepdims=0
        )
    return maps, _no_indices()


def _no_indices() -> Any:
    """In place of a max pool's second output, which serves only its backward pass."""
    return op.Constant(value_int=0)


def _antialiased_bicubic(
    maps: Any, size: Sequence[Any], align_corners: bool, scales_h: float | None = None, scales_w: float | None = None
) -> Any:
    """How transformers resize their position embeddings. With antialiasing, torch's kernel is Pillow's, not ONNX's."""
    sizes = op.Concat(op.Shape(maps, end=2), *(op.Reshape(side, [1]) for side in size), axis=0)
    return op.Resize(
        maps,
        None,
        None,
        sizes,
        mode="cubic",
        antialias=1,
        cubic_coeff_a=-0.5,
        exclude_outside=1,
        coordinate_transformation_mode="align_corners" if align_corners else "half_pixel",
    )


@contextmanager
def _quiet() -> Iterator[None]:
    """The exporter warns, logs and prints about its own internals."""
    level = logging.root.manager.disable
    logging.disable()
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stderr(io.StringIO()), redirect_stdout(io.StringIO()):
            yield
    finally:
        logging.disable(level)
