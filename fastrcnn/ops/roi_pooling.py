"""RoI pooling and RoI align: our kernels on the CPU, torchvision's elsewhere, with the same results.

Both take one (1, C, H, W) map and float32 (R, 4) boxes measured in its cells, and give (R, S, S, C).
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

import torch
import torchvision
from numpy.typing import NDArray
from torch import Tensor

from fastrcnn.ops import roi_kernels

ROIS_WORTH_A_THREAD = 512


def roi_pool(feature_map: Tensor, boxes: Tensor, size: int) -> Tensor:
    if _kernels_apply(feature_map):
        return _MaxPool.apply(feature_map, round_to_cells(boxes), size)
    return _with_torchvision(torchvision.ops.roi_pool, feature_map, boxes, size)


def roi_align(feature_map: Tensor, boxes: Tensor, size: int) -> Tensor:
    if _kernels_apply(feature_map):
        return _Align.apply(feature_map.float(), boxes.contiguous(), size)
    return _with_torchvision(
        torchvision.ops.roi_align, feature_map, boxes, size, sampling_ratio=roi_kernels.SAMPLES, aligned=True
    )


def round_to_cells(boxes: Tensor) -> Tensor:
    """RoI pooling's rounding: half away from zero."""
    whole = boxes.abs().floor()  # adding a half first could round, and Apple's GPU has no float64
    rounded = boxes.sign() * (whole + (boxes.abs() - whole >= 0.5))
    return rounded.nan_to_num(0).clamp(-(2**20), 2**20).int().contiguous()


def _kernels_apply(feature_map: Tensor) -> bool:
    return feature_map.device.type == "cpu" and not torch.compiler.is_compiling()


def _with_torchvision(
    op: Callable[..., Tensor], feature_map: Tensor, boxes: Tensor, size: int, **options: Any
) -> Tensor:
    rois = torch.nn.functional.pad(boxes, (1, 0))  # all in image 0
    with torch.autocast(feature_map.device.type, enabled=False):
        return op(feature_map.float(), rois, (size, size), 1.0, **options).permute(0, 2, 3, 1)


class _MaxPool(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, feature_map: Tensor, cells: Tensor, size: int) -> Tensor:
        ctx.save_for_backward(feature_map, cells)
        integers = torch.int32 if feature_map.element_size() == 4 else torch.int16
        tables = roi_kernels.max_tables(_channels_last(feature_map.detach().view(integers)))
        pooled = feature_map.new_empty(len(cells), size, size, feature_map.shape[1])
        out = pooled.view(integers).numpy()
        _share_rois(lambda part: roi_kernels.max_pool(tables, cells.numpy()[part], out[part]), len(cells))
        return pooled

    @staticmethod
    def backward(ctx: Any, grad_out: Tensor) -> tuple[Tensor, None, None]:
        feature_map, cells = ctx.saved_tensors
        values = _channels_last(feature_map.float())
        grad_map = torch.zeros(values.shape)
        roi_kernels.max_pool_backward(values, cells.numpy(), grad_out.float().contiguous().numpy(), grad_map.numpy())
        return grad_map[None].permute(0, 3, 1, 2), None, None


class _Align(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, feature_map: Tensor, boxes: Tensor, size: int) -> Tensor:
        values = _channels_last(feature_map)
        ctx.boxes, ctx.shape = boxes.numpy(), values.shape
        pooled = torch.empty(len(boxes), size, size, feature_map.shape[1])
        _share_rois(lambda part: roi_kernels.align(values, ctx.boxes[part], pooled.numpy()[part], False), len(boxes))
        return pooled

    @staticmethod
    def backward(ctx: Any, grad_out: Tensor) -> tuple[Tensor, None, None]:
        grad_map = torch.zeros(ctx.shape)
        roi_kernels.align(grad_map.numpy(), ctx.boxes, grad_out.contiguous().numpy(), True)
        return grad_map[None].permute(0, 3, 1, 2), None, None


def _channels_last(feature_map: Tensor) -> NDArray:
    return feature_map.detach()[0].permute(1, 2, 0).contiguous().numpy()


def _share_rois(work: Callable[[slice], None], count: int) -> None:
    """Run `work` on slices of the RoIs, on as many threads as torch uses."""
    threads = max(1, min(torch.get_num_threads(), count // ROIS_WORTH_A_THREAD))
    parts = [slice(count * index // threads, count * (index + 1) // threads) for index in range(threads)]
    others = [_thread_pool().submit(work, part) for part in parts[1:]]
    work(parts[0])
    for other in others:
        other.result()


@cache
def _thread_pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor()
