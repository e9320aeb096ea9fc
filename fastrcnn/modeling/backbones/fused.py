"""The backbone of `best` and `fast`: pretrained maps of any strides, joined by `FusionNeck`, for photos of any size."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from fastrcnn.modeling.backbone import Backbone
from fastrcnn.modeling.backbones.windows import Windowed, in_bands, stored
from fastrcnn.modeling.necks import FusionNeck


class FusedBackbone(Backbone):
    """A `detail` network may add fine maps, which show edges that a transformer's coarse cells can't."""

    def __init__(
        self,
        frozen: Sequence[nn.Module],
        trained: Sequence[nn.Module],
        neck: FusionNeck,
        mean: Sequence[float],
        std: Sequence[float],
        first_frozen_stride: int,
        detail: Backbone | None = None,
    ) -> None:
        super().__init__(frozen, trained, neck, neck.pooled_width, neck.strides, mean, std, size_multiple=32)
        self.detail, self.first_frozen_stride = detail, first_frozen_stride

    def frozen_maps(self, pixels: Tensor) -> list[Tensor]:
        in_windows = any(isinstance(block, Windowed) for block in self.frozen)
        maps = super().frozen_maps(pixels) if in_windows else _frozen_in_bands(super().frozen_maps, pixels)
        return (_frozen_in_bands(self.detail.frozen_maps, pixels) if self.detail else []) + maps

    def forward(self, frozen_maps: list[Tensor]) -> list[Tensor]:
        return in_bands(self._fuse, frozen_maps, self.first_frozen_stride)

    def _fuse(self, frozen_maps: list[Tensor]) -> list[Tensor]:
        maps = [own.float() if own.dtype == torch.float16 else own for own in frozen_maps]
        if self.detail is None:
            return self.neck(self.trained(maps))
        details = len(self.detail.strides) if self.detail.frozen else 1  # its maps, or else the pixels
        return self.neck(self.detail(maps[:details]) + self.trained(maps[details:]))


def _frozen_in_bands(frozen_maps: Callable[[Tensor], list[Tensor]], pixels: Tensor) -> list[Tensor]:
    return in_bands(lambda band: [stored(own) for own in frozen_maps(band[0])], [pixels], stride=1)
