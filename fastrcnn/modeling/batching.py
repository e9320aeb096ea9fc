"""Runs the backbone's trained layers on several images at once."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from fastrcnn.modeling.backbone import Backbone

MOST_PADDING = 1 / 3  # of the images' own area; a wide photo and a tall one are better run apart


def in_one_batch(backbone: Backbone, frozen_maps: Sequence[list[Tensor]], may_pad: bool) -> list[list[Tensor]]:
    """Each image's maps. Images of unequal size run one at a time, unless a little padding is allowed to join them."""
    if len(frozen_maps) == 1:
        return [backbone(frozen_maps[0])]
    sizes = [maps[0].shape[2:] for maps in frozen_maps]
    height, width = (max(sides) for sides in zip(*sizes, strict=True))
    padding = len(sizes) * height * width / sum(size.numel() for size in sizes) - 1
    is_convolutional = backbone.size_multiple == 1  # attention would carry the padding into every cell
    if padding > (MOST_PADDING if may_pad and is_convolutional else 0):
        return [backbone(maps) for maps in frozen_maps]
    levels = backbone([joined(level) for level in zip(*frozen_maps, strict=True)])
    by_image = zip(*map(_split, levels), strict=True)
    if not padding:
        return [list(maps) for maps in by_image]
    return [[_unpadded(own, size, height) for own in maps] for maps, size in zip(by_image, sizes, strict=True)]


def joined(maps: Sequence[Tensor]) -> Tensor:
    """As one batch, padded to the largest."""
    if len(maps) == 1:
        return maps[0]
    height, width = (max(own.shape[axis] for own in maps) for axis in (2, 3))
    margins = [(0, width - own.shape[3], 0, height - own.shape[2]) for own in maps]
    return torch.cat(
        [functional.pad(own, margin) if any(margin) else own for own, margin in zip(maps, margins, strict=True)]
    )


def _split(feature_maps: Tensor) -> list[Tensor]:
    """Split channels last, so that the gradients are joined in that layout: another is several times slower."""
    return [cells.permute(0, 3, 1, 2) for cells in feature_maps.permute(0, 2, 3, 1).split(1)]


def _unpadded(feature_map: Tensor, input_size: torch.Size, padded_height: int) -> Tensor:
    stride = 2 ** round(math.log2(padded_height / feature_map.shape[2]))
    return feature_map[:, :, : math.ceil(input_size[0] / stride), : math.ceil(input_size[1] / stride)]
