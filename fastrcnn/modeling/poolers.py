"""Turns an image's feature maps and (R, 4) boxes into (R, F) features, laid out as rows, columns, channels."""

from collections.abc import Callable
from functools import reduce
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional
from torchvision.ops import box_area

from fastrcnn.ops.box_coder import grow
from fastrcnn.ops.roi_pooling import roi_align, roi_pool, round_to_cells

PoolingOp = Callable[[Tensor, Tensor, int], Tensor]

# Each kind's op, and its grids unless they follow the config. `warp` pools the crops' own maps, and needs no op.
POOLERS: dict[str, tuple[PoolingOp, tuple[int, ...]]] = {
    "max": (roi_pool, ()),
    "align": (roi_align, ()),
    "pyramid": (roi_pool, (1, 2, 3, 6)),
    "warp": (roi_pool, ()),
}
OUTSIDE = -9.0  # a box here touches no cell
ROW_MULTIPLE = 64  # of distinct boxes, since torch builds and keeps a CPU kernel for each shape that it meets


class EncodedImage(NamedTuple):
    """One image after the backbone. It has L maps: one, a pyramid's levels, or one for each test scale."""

    maps: list[Tensor]  # each (1, C, H, W)
    cells_per_pixel: Tensor  # (L, 4) what turns a box in the full-size image into cells of each map
    size: Tensor  # (4,) the full-size image's width, height, width, height


class Pooler:
    """Pools each RoI, on one or more grids, from the map in which its area is nearest `ideal_cells`."""

    def __init__(
        self,
        op: PoolingOp = roi_pool,
        grids: tuple[int, ...] = (7,),
        context: float = 0.0,
        ideal_cells: float = 14**2,
    ) -> None:
        self.op, self.grids, self.context, self.ideal_cells = op, grids, context, ideal_cells
        self.bins = sum(grid * grid for grid in grids)

    def __call__(self, image: EncodedImage, boxes: Tensor) -> Tensor:
        levels, cells = self._locate(image, boxes)
        if len(image.maps) == 1:
            return self._pool(image.maps[0], cells)
        pool_levels = self._pool_by_rows if cells.is_cpu else self._pool_by_masks
        return pool_levels(image.maps, levels, cells)

    def distinct(self, image: EncodedImage, boxes: Tensor) -> tuple[Tensor, Tensor] | None:
        """Under max pooling, one box for each set that pools the same cells, and each box's row among those."""
        if self.op is not roi_pool:
            return None
        keys, cells = self._locate(image, boxes)
        for corner in round_to_cells(cells).unbind(1):
            keys = keys * 2**14 + corner + 2**13
        unique, rows = keys.unique(return_inverse=True)
        chosen = torch.empty_like(unique).scatter_(0, rows, torch.arange(len(rows), device=rows.device))
        return boxes[functional.pad(chosen, (0, -len(chosen) % ROW_MULTIPLE))], rows

    def _locate(self, image: EncodedImage, boxes: Tensor) -> tuple[Tensor, Tensor]:
        scales = image.cells_per_pixel
        levels = (box_area(boxes)[:, None] * scales[:, 0] * scales[:, 1] - self.ideal_cells).abs().argmin(dim=1)
        return levels, grow(boxes, self.context) * scales[levels]

    def _pool_by_masks(self, maps: list[Tensor], levels: Tensor, cells: Tensor) -> Tensor:
        """Every map pools every RoI, the others' as zeros: the host then needn't wait to learn how many each has."""
        own = [cells.where(levels[:, None] == level, OUTSIDE) for level in range(len(maps))]
        return reduce(torch.add, map(self._pool, maps, own))

    def _pool_by_rows(self, maps: list[Tensor], levels: Tensor, cells: Tensor) -> Tensor:
        rows = [torch.nonzero(levels == level)[:, 0] for level in range(len(maps))]
        pooled = [self._pool(feature_map, cells[own]) for feature_map, own in zip(maps, rows, strict=True)]
        return torch.cat(pooled)[torch.cat(rows).argsort()]

    def _pool(self, feature_map: Tensor, cells: Tensor) -> Tensor:
        pooled = [self.op(feature_map, cells, grid).flatten(1) for grid in self.grids]
        return pooled[0] if len(pooled) == 1 else torch.cat(pooled, dim=1)
