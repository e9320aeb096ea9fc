"""Rewrites of layers that give the same result in less time."""

import copy
from itertools import pairwise
from typing import cast

import torch
from timm.layers import Attention, BatchNormAct2d
from torch import Tensor, nn
from torch.nn import functional

from fastrcnn.modeling.layers import Linear

SCORES_IN_CACHE = 2**21  # attention scores computed at once


class FoldedConv(nn.Module):
    """A convolution and its frozen batch norm as one.

    The norm scales the weights on each call, not once, so that training takes the steps it would take unfolded.
    """

    scale: Tensor
    shift: Tensor

    def __init__(self, conv: nn.Conv2d, norm: nn.BatchNorm2d) -> None:
        super().__init__()
        assert norm.running_var is not None and norm.running_mean is not None
        scale = norm.weight.detach() / (norm.running_var + norm.eps).sqrt()
        self.conv = conv
        self.register_buffer("scale", scale.view(-1, 1, 1, 1))
        self.register_buffer("shift", norm.bias.detach() - norm.running_mean * scale)

    def forward(self, inputs: Tensor) -> Tensor:
        conv = self.conv
        weight = conv.weight * self.scale
        return functional.conv2d(inputs, weight, self.shift, conv.stride, conv.padding, conv.dilation, conv.groups)

    def baked(self) -> nn.Conv2d:
        conv = copy.deepcopy(self.conv)
        conv.weight, conv.bias = nn.Parameter(conv.weight.detach() * self.scale), nn.Parameter(self.shift)
        return conv


def fold_batch_norms(model: nn.Module) -> None:
    """Fold each norm into the convolution listed before it, which in ResNets and MobileNets feeds it."""
    for parent in list(model.modules()):
        for (conv_name, conv), (norm_name, norm) in pairwise(list(parent.named_children())):
            if type(norm) in (nn.BatchNorm2d, BatchNormAct2d) and type(conv) is nn.Conv2d and conv.bias is None:
                setattr(parent, conv_name, FoldedConv(conv, cast(nn.BatchNorm2d, norm)))
                setattr(parent, norm_name, getattr(norm, "act", nn.Identity()))


class HeadByHeadAttention(Attention):
    """Plain matrix products, one head at a time: torch's fused CPU kernel is several times slower in bf16."""

    def forward(self, x: Tensor, *args: object, **kwargs: object) -> Tensor:
        masked = any(option is not None and option is not False for option in (*args, *kwargs.values()))
        if masked or x.device.type != "cpu" or torch.is_grad_enabled() or not torch.is_autocast_enabled("cpu"):
            return super().forward(x, *args, **kwargs)  # type: ignore[arg-type]
        queries, keys, values = self.qkv(x).unflatten(2, (3, self.num_heads, -1)).permute(2, 0, 3, 1, 4)
        queries, keys, values = self.q_norm(queries) * self.scale, self.k_norm(keys), values.contiguous()
        heads = [_attend(queries[:, head], keys[:, head], values[:, head]) for head in range(self.num_heads)]
        return self.proj(self.norm(torch.cat(heads, dim=2)))


def _attend(queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    keys = keys.contiguous().mT
    blocks = queries.split(max(256, SCORES_IN_CACHE // keys.shape[2]), dim=1)
    return torch.cat([(block @ keys).softmax(dim=-1) @ values for block in blocks], dim=1)


def use_fast_layers(model: nn.Module) -> None:
    for layer in model.modules():
        if type(layer) is nn.Linear:
            layer.__class__ = Linear
        if type(layer) is Attention and getattr(layer, "gate", None) is None:
            layer.__class__ = HeadByHeadAttention


def for_inference[AnyModule: nn.Module](
    module: AnyModule, dtype: torch.dtype, *, frozen_only: bool = False
) -> AnyModule:
    """A twin that can't train, with norms baked in and weights cast once instead of on every call.

    What is not cast shares its memory with `module`. With `frozen_only`, that is every layer that trains.
    """
    shared = {id(weight): nn.Parameter(weight.detach(), weight.requires_grad) for weight in module.parameters()}
    twin = copy.deepcopy(module, shared)
    for parent in twin.modules():
        for name, layer in list(parent.named_children()):
            if frozen_only and any(weight.requires_grad for weight in layer.parameters()):
                continue
            if isinstance(layer, FoldedConv):
                setattr(parent, name, layer.baked().to(dtype))
            elif type(layer) in (nn.Conv2d, nn.Linear, Linear):
                layer.to(dtype)
    return twin.eval().requires_grad_(False)
