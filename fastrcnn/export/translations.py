"""ONNX for the operators that torch's exporter lacks, or writes in a form that some runtimes refuse."""

import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from onnxscript import FLOAT, ir, opset18

op: Any = opset18  # while tracing, its operators also take plain Python values


def translations() -> dict[Callable[..., Any], Any]:
    table: dict[Callable[..., Any], Callable[..., Any]] = {
        torch.ops.torchvision.roi_pool.default: _roi_pool,
        torch.ops.aten.adaptive_max_pool2d.default: _adaptive_max_pool,
        torch.ops.aten._upsample_bicubic2d_aa.default: _antialiased_bicubic,
        torch.ops.aten.sort.stable: _stable_sort,
        operator.le: _at_most,
    }
    # torch 2.9 passes over a plain function whose arguments aren't named as the operator's.
    return {target: partial(function) for target, function in table.items()}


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


def _at_most(size: Any, bound: Any) -> Any:
    """torch asserts bounds on sizes, and those of a product can pass what 64 bits hold."""
    return op.LessOrEqual(size, min(bound, 2**63 - 1) if isinstance(bound, int) else bound)


def _stable_sort(values: Any, stable: bool = True, dim: int = -1, descending: bool = False) -> Any:
    """ONNX's TopK puts the first of equal values first."""
    axis = dim % len(values.shape)
    return op.TopK(values, op.Shape(values, start=axis, end=axis + 1), axis=axis, largest=descending)


def _antialiased_bicubic(
    maps: Any, size: Sequence[Any], align_corners: bool, scales_h: float | None = None, scales_w: float | None = None
) -> Any:
    """How transformers resize their position embeddings. TensorRT refuses such a Resize, and OpenVINO gets it wrong."""
    down = _bicubic_weights(maps.shape[2], size[0], align_corners)
    across = _bicubic_weights(maps.shape[3], size[1], align_corners)
    return op.MatMul(down, op.MatMul(maps, op.Transpose(across, perm=[1, 0])))


def _bicubic_weights(old: int, new: Any, align_corners: bool) -> Any:
    """(new, old) of Pillow's kernel, which widens as it shrinks."""
    new = op.Cast(new, to=FLOAT.dtype)
    step = op.Div(old - 1.0, op.Max(op.Sub(new, 1.0), 1.0)) if align_corners else op.Div(float(old), new)
    centres = op.Unsqueeze(op.Mul(op.Range(0.5, new, 1.0), step), [1])
    distances = op.Div(op.Abs(op.Sub(op.Range(0.5, float(old), 1.0), centres)), op.Max(step, 1.0))
    near = _polynomial(distances, 1.5, -2.5, 0.0, 1.0)
    far = _polynomial(op.Min(distances, 2.0), -0.5, 2.5, -4.0, 2.0)
    weights = op.Where(op.Less(distances, 1.0), near, far)
    return op.Div(weights, op.ReduceSum(weights, [1]))


def _polynomial(values: Any, highest: float, *lower: float) -> Any:
    result = highest
    for coefficient in lower:
        result = op.Add(op.Mul(values, result), coefficient)
    return result
