"""A large fully connected layer under mixed precision, without autocast's whole copies of its weight and gradient."""

from typing import Any

import torch
from torch import Tensor, nn

BLOCK_ELEMENTS = 2**24


def lean_linear(layer: nn.Module, inputs: Tensor) -> Tensor:
    """`layer(inputs)`. Training VGG's fc6 on a CPU, this takes 0.4 GB less."""
    is_huge = isinstance(layer, nn.Linear) and layer.weight.numel() > 2 * BLOCK_ELEMENTS
    if is_huge and inputs.is_cpu and torch.is_grad_enabled() and torch.is_autocast_enabled("cpu"):
        return _BlockwiseLinear.apply(inputs.to(torch.get_autocast_dtype("cpu")), layer.weight, layer.bias)
    return layer(inputs)


class _BlockwiseLinear(torch.autograd.Function):
    """`inputs` are in the low precision; `weight` and `bias` are float32."""

    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        ctx.save_for_backward(inputs, weight)
        rows, low = max(1, BLOCK_ELEMENTS // weight.shape[1]), inputs.dtype
        blocks = zip(weight.split(rows), bias.to(low).split(rows), strict=True)
        return torch.cat([torch.addmm(shift, inputs, block.to(low).T) for block, shift in blocks], dim=1)

    @staticmethod
    def backward(ctx: Any, grad_out: Tensor) -> tuple[Tensor | None, Tensor, Tensor]:
        inputs, weight = ctx.saved_tensors
        rows, columns = (max(1, BLOCK_ELEMENTS // side) for side in reversed(weight.shape))
        grad_weight, grad_inputs = torch.empty_like(weight), None
        for block, grads in zip(grad_weight.split(rows), grad_out.T.contiguous().split(rows), strict=True):
            block.copy_(grads @ inputs)
        if ctx.needs_input_grad[0]:
            grad_inputs = torch.cat(
                [grad_out @ block.to(inputs.dtype) for block in weight.split(columns, dim=1)], dim=1
            )
        return grad_inputs, grad_weight, grad_out.float().sum(dim=0)
