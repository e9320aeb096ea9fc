"""RoI extractors: they turn an encoded image and (R, 4) boxes into (R, F) features, as rows, columns, channels."""

from collections.abc import Callable
from functools import reduce

import torch
from torch import Tensor, nn
from torch.nn import functional

from fastrcnn.modeling.encoded_image import EncodedImage
from fastrcnn.ops.boxes import area, sizes
from fastrcnn.ops.roi_pooling import roi_align, roi_pool, round_to_cells

PoolingOp = Callable[[Tensor, Tensor, int], Tensor]

# Each kind's op, and its grids unless they follow the config.
POOLERS: dict[str, tuple[PoolingOp, tuple[int, ...]]] = {
    "max": (roi_pool, ()),
    "align": (roi_align, ()),
    "pyramid": (roi_pool, (1, 2, 3, 6)),
}
# The nearest area to this is the FPN paper's rule: the level on which a box's side spans 14 to 28 cells.
IDEAL_CELLS = (14**2 + 28**2) / 2
OUTSIDE = -9.0  # a box here touches no cell
ROW_MULTIPLE = 64  # of distinct boxes, since torch builds and keeps a CPU kernel for each shape that it meets


class RoiExtractor(nn.Module):
    """A subclass defines `forward(image, rois)`, which gives `bins` vectors of channels for each RoI."""

    rois_per_pass = 1024  # bounds the memory of their features

    def __init__(self, bins: int) -> None:
        super().__init__()
        self.bins = bins

    def origins(self, image: EncodedImage, rois: Tensor) -> Tensor:
        """The boxes that regression is measured from."""
        return rois

    def distinct(self, image: EncodedImage, rois: Tensor) -> tuple[Tensor, Tensor | slice]:
        """One RoI for each set whose features are the same, and each RoI's row among those."""
        return rois, slice(None)


class Pooler(RoiExtractor):
    """Pools each RoI on one or more grids, from the level that suits its size among the first `levels` maps.

    Max pooling rounds a RoI to cells, so the head can't see where in them it lay. With `from_cells`, boxes are
    regressed from the cells that were read, which takes that noise out of the targets.
    """

    def __init__(
        self,
        op: PoolingOp = roi_pool,
        grids: tuple[int, ...] = (7,),
        context: float = 0.0,
        from_cells: bool = False,
        levels: int | None = None,
    ) -> None:
        super().__init__(bins=sum(grid * grid for grid in grids))
        self.op, self.grids, self.context, self.levels = op, grids, context, levels
        self.from_cells = from_cells and op is roi_pool

    def forward(self, image: EncodedImage, rois: Tensor) -> Tensor:
        maps, strides = image.maps[: self.levels], self._strides(image, rois)
        cells = grow(rois, self.context) / strides
        if len(maps) == 1:
            return self._pool(maps[0], cells)
        pool_levels = self._pool_by_masks if torch.compiler.is_compiling() else self._pool_by_rows
        return pool_levels(maps, self._levels(image, rois), cells)

    def origins(self, image: EncodedImage, rois: Tensor) -> Tensor:
        if not self.from_cells:
            return rois
        strides = self._strides(image, rois)
        corners = round_to_cells(grow(rois, self.context) / strides)
        read = torch.cat([corners[:, :2] - 0.5, corners[:, 2:] + 0.5], dim=1) * strides
        return grow(read, 1 / (1 + self.context) - 1)

    def distinct(self, image: EncodedImage, rois: Tensor) -> tuple[Tensor, Tensor | slice]:
        if self.op is not roi_pool:
            return super().distinct(image, rois)
        keys = self._levels(image, rois)
        for corner in round_to_cells(grow(rois, self.context) / self._strides(image, rois)).unbind(1):
            keys = keys * 2**14 + corner + 2**13
        unique, rows = keys.unique(return_inverse=True)
        chosen = torch.empty_like(unique).scatter_(0, rows, torch.arange(len(rows), device=rows.device))
        return rois[functional.pad(chosen, (0, -len(chosen) % ROW_MULTIPLE))], rows

    def _levels(self, image: EncodedImage, rois: Tensor) -> Tensor:
        cells = torch.stack([area(rois) / stride**2 for stride in image.strides[: self.levels]], dim=1)
        return (cells - IDEAL_CELLS).abs().argmin(dim=1)

    def _strides(self, image: EncodedImage, rois: Tensor) -> Tensor | int:
        """(R, 1) of each RoI's level, or that of the only level."""
        strides = image.strides[: self.levels]
        if len(strides) == 1:
            return strides[0]
        levels = self._levels(image, rois)[:, None]
        return reduce(torch.add, ((levels == level) * stride for level, stride in enumerate(strides)))

    def _pool_by_rows(self, maps: list[Tensor], levels: Tensor, cells: Tensor) -> Tensor:
        order = levels.argsort(stable=True)
        counts = levels.bincount(minlength=len(maps)).tolist()
        pooled = [self._pool(*level) for level in zip(maps, cells[order].split(counts), strict=True)]
        return torch.cat(pooled)[order.argsort()]

    def _pool_by_masks(self, maps: list[Tensor], levels: Tensor, cells: Tensor) -> Tensor:
        """For an exported graph: every map pools every RoI, the other levels' as zeros."""
        own = [cells.where(levels[:, None] == level, OUTSIDE) for level in range(len(maps))]
        return reduce(torch.add, map(self._pool, maps, own))

    def _pool(self, feature_map: Tensor, cells: Tensor) -> Tensor:
        pooled = [self.op(feature_map, cells, grid).flatten(1) for grid in self.grids]
        return pooled[0] if len(pooled) == 1 else torch.cat(pooled, dim=1)


def grow(boxes: Tensor, fraction: float) -> Tensor:
    """About their centres, by a `fraction` of their size."""
    if not fraction:
        return boxes
    margins = sizes(boxes) * (fraction / 2)
    return torch.cat([boxes[..., :2] - margins, boxes[..., 2:] + margins], dim=-1)
