"""Convolutions on each RoI's pooled grid. They find an edge wherever it lies, so boxes get tight on little data."""

import math

import torch
from torch import Tensor, nn


class RoiConvolutions(nn.Module):
    """Residual pairs of 3×3 convolutions, on the grid that (R, F) features begin with. The rest pass through."""

    def __init__(self, grid: int, channels: int, pairs: int) -> None:
        super().__init__()
        self.shape = (grid, grid, channels)
        self.pairs = nn.ModuleList(nn.Sequential(*_layer(channels), *_layer(channels)) for _ in range(pairs))
        self.to(memory_format=torch.channels_last)

    def forward(self, pooled: Tensor) -> Tensor:
        in_grid = math.prod(self.shape)
        cells, others = pooled.split([in_grid, pooled.shape[1] - in_grid], dim=1)
        cells = cells.unflatten(1, self.shape).permute(0, 3, 1, 2)
        for pair in self.pairs:
            cells = cells + pair(cells)
        return torch.cat([cells.permute(0, 2, 3, 1).flatten(1), others], dim=1)


def _layer(channels: int) -> list[nn.Module]:
    return [nn.Conv2d(channels, channels, 3, padding=1), nn.ReLU(inplace=True)]
