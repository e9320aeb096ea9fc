"""A plain vision transformer in two parts, so that what its frozen blocks give can be cached."""

from typing import Any

import torch
from torch import Tensor, nn


class FirstBlocks(nn.Module):
    """Pixels to tokens. Only maps can be cached and cropped, so each cell also carries the class tokens."""

    def __init__(self, model: Any, count: int) -> None:
        super().__init__()
        self.model, self.prefix_count = model, model.num_prefix_tokens
        model.blocks, model.norm = model.blocks[:count], nn.Identity()

    def forward(self, images: Tensor) -> Tensor:
        rows, columns = self.model.patch_embed.dynamic_feat_size(images.shape[2:])
        tokens = self.model.forward_features(images)
        prefix, cells = tokens[:, : self.prefix_count], tokens[:, self.prefix_count :]
        repeated = prefix.flatten(1)[:, None].expand(-1, cells.shape[1], -1)
        return torch.cat([cells, repeated], dim=2).unflatten(1, (rows, columns)).permute(0, 3, 1, 2)


class LastBlocks(nn.Module):
    """From what `FirstBlocks` gives to the last block's map."""

    def __init__(self, model: Any, start: int, stop: int) -> None:
        super().__init__()
        self.blocks, self.norm, self.width = model.blocks[start:stop], model.norm, model.embed_dim

    def forward(self, feature_map: Tensor) -> Tensor:
        carried = feature_map.flatten(2).mT.float()
        prefix = carried[:, :, self.width :].mean(dim=1)
        prefix = prefix.unflatten(1, (prefix.shape[1] // self.width, self.width))
        tokens = self.norm(self.blocks(torch.cat([prefix, carried[:, :, : self.width]], dim=1)))
        return tokens[:, prefix.shape[1] :].mT.unflatten(2, feature_map.shape[2:])
