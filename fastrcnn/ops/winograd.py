"""Winograd's F(4×4, 3×3): a padded 3×3 convolution and both its gradients, with a quarter of the multiplications.

See Lavin and Gray, "Fast Algorithms for Convolutional Neural Networks". T is the number of tiles, C and K those of
the channels in and out. Maps are channels-last.
"""

from itertools import product
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

TILE, PATCH = 4, 6  # the side of a tile of outputs, and of the inputs that it reads
POINTS = (0, 1, -1, 0.5, -2)  # these round less than the paper's 0, ±1, ±2


def _evaluation(terms: int) -> Tensor:
    """From a polynomial's coefficients to its values at `POINTS` and at infinity, along both axes."""
    rows = [[point**power for power in range(terms)] for point in POINTS]
    matrix = torch.tensor([*rows, [0] * (terms - 1) + [1]], dtype=torch.float64, device="cpu")
    return torch.kron(matrix, matrix)


KERNEL_TRANSFORM = _evaluation(3).float()  # (36, 9)
PATCH_TRANSFORM = _evaluation(PATCH).inverse().T.float()  # (36, 36)
TILE_TRANSFORM = _evaluation(TILE).T.float()  # (16, 36)


def winograd_conv2d(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`conv2d(inputs, weight, bias, padding=1)` for float32 on a CPU."""
    return _Winograd.apply(inputs, weight, bias)


class _Winograd(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        patches = _transform(PATCH_TRANSFORM, _cut(inputs, border=1))  # (36, T, C)
        kernels = _transform(KERNEL_TRANSFORM, weight.permute(2, 3, 0, 1).flatten(0, 1))  # (36, K, C)
        ctx.save_for_backward(patches, kernels)
        outputs = _join(_transform(TILE_TRANSFORM, patches @ kernels.mT), inputs.shape, border=0)
        return outputs if bias is None else outputs.add_(bias[:, None, None])

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        patches, kernels = ctx.saved_tensors
        products = _transform(TILE_TRANSFORM.T, _cut(gradient, border=0))  # (36, T, K)
        of_inputs = of_weight = of_bias = None
        if ctx.needs_input_grad[0]:
            of_inputs = _join(_transform(PATCH_TRANSFORM.T, products @ kernels), gradient.shape, border=1)
        if ctx.needs_input_grad[1]:
            of_weight = _transform(KERNEL_TRANSFORM.T, products.mT @ patches).unflatten(0, (3, 3)).permute(2, 3, 0, 1)
        if ctx.needs_input_grad[2]:
            of_bias = gradient.sum(dim=(0, 2, 3))
        return of_inputs, of_weight, of_bias


def _transform(matrix: Tensor, stack: Tensor) -> Tensor:
    return (matrix @ stack.flatten(1)).unflatten(1, stack.shape[1:])


def _cut(maps: Tensor, border: int) -> Tensor:
    """(B, C, H, W) as (cells, T, C): every tile, with a `border` of its neighbours' cells."""
    _, channels, height, width = maps.shape
    padding = (0, 0, border, border + -width % TILE, border, border + -height % TILE)
    padded, side = functional.pad(maps.permute(0, 2, 3, 1), padding), TILE + 2 * border
    tiles = padded.unfold(1, side, TILE).unfold(2, side, TILE)  # (B, down, across, C, side, side)
    return tiles.permute(4, 5, 0, 1, 2, 3).reshape(side * side, -1, channels)


def _join(tiles: Tensor, shape: torch.Size, border: int) -> Tensor:
    """The transpose of `_cut`: where borders overlap, they add up."""
    batch, _, height, width = shape
    rows, columns, side = height + -height % TILE, width + -width % TILE, TILE + 2 * border
    padded = tiles.new_zeros(batch, rows + 2 * border, columns + 2 * border, tiles.shape[2])
    for (row, column), cells in zip(product(range(side), repeat=2), tiles, strict=True):
        places = padded[:, row : row + rows : TILE, column : column + columns : TILE]
        places += cells.view(places.shape)
    inside = padded[:, border : border + height, border : border + width]
    return inside.permute(0, 3, 1, 2).clone(memory_format=torch.channels_last)
