"""A fully connected layer that, when it is large and trains on a CPU, works on a block of its weight at a time.

That spares autocast's whole copies of the weight and its gradient. With `update_rows`, no whole gradient exists at all.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

BLOCK_ELEMENTS = 2**22
RowUpdate = Callable[[slice, Tensor], None]


class BlockwiseLinear(nn.Linear):
    update_rows: RowUpdate | None = None  # if set, it is handed each block of the gradient, and `weight.grad` is not

    def forward(self, inputs: Tensor) -> Tensor:
        if not (inputs.is_cpu and torch.is_grad_enabled() and self.weight.numel() > 2 * BLOCK_ELEMENTS):
            return super().forward(inputs)
        dtype = torch.get_autocast_dtype("cpu") if torch.is_autocast_enabled("cpu") else inputs.dtype
        return _Blockwise.apply(inputs.to(dtype), self.weight, self.bias, self.update_rows)


class _Blockwise(torch.autograd.Function):
    """The products are in the precision of `inputs`."""

    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor, bias: Tensor, update_rows: RowUpdate | None) -> Tensor:
        ctx.save_for_backward(inputs, weight)
        ctx.update_rows, low = update_rows, inputs.dtype
        blocks = [torch.addmm(bias[rows].to(low), inputs, weight[rows].to(low).T) for rows in _blocks(weight)]
        return torch.cat(blocks, dim=1)

    @staticmethod
    def backward(ctx: Any, grad_out: Tensor) -> tuple[Tensor | None, Tensor | None, Tensor, None]:
        inputs, weight = ctx.saved_tensors
        grad_inputs = None
        if ctx.needs_input_grad[0]:  # first, while the weight is as it was
            grad_inputs = torch.cat([grad_out @ weight[:, own].to(inputs.dtype) for own in _blocks(weight.T)], dim=1)
        grad_weight = None if ctx.update_rows else torch.empty_like(weight)
        take, by_row = ctx.update_rows if grad_weight is None else grad_weight.__setitem__, grad_out.T.contiguous()
        for rows in _blocks(weight):
            take(rows, by_row[rows] @ inputs)
        return grad_inputs, grad_weight, grad_out.float().sum(dim=0), None


def _blocks(matrix: Tensor) -> list[slice]:
    rows = max(1, BLOCK_ELEMENTS // matrix.shape[1] // 32 * 32)  # whole vector registers
    return [slice(start, start + rows) for start in range(0, len(matrix), rows)]
