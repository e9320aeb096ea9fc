"""Truncated SVD of a fully connected layer."""

import torch
from torch import Tensor, nn

from fastrcnn.modeling.variants.refitted_layers import LowRankLinear

WEIGHTS_SHARE = 0.05  # against sampled outputs: it settles the directions that the sample leaves open


@torch.no_grad()
def factorise(layer: nn.Module, rank: int, outputs: Tensor | None = None) -> LowRankLinear:
    """A bias-free layer with `rank` outputs, then one with the old bias. `layer` may itself be such a pair.

    Given a sample of the layer's `outputs` (N, F), it keeps the directions that those use most. A layer trained
    briefly from random weights needs that: its own singular values are still those of noise, all nearly equal.
    """
    weight, bias = _dense(layer)
    gram = weight @ weight.T  # its eigenvectors are the left singular vectors, and come far sooner than a full SVD
    if outputs is not None:
        products = outputs - bias
        gram.addmm_(products.T, products, beta=float(WEIGHTS_SHARE * products.square().sum() / gram.trace()))
    basis = torch.linalg.eigh(gram).eigenvectors[:, -rank:].contiguous()
    pair = LowRankLinear(weight.shape[1], rank, len(weight))
    first, second = pair
    first.weight, second.weight, second.bias = map(nn.Parameter, (basis.T @ weight, basis, bias))
    return pair


def _dense(layer: nn.Module) -> tuple[Tensor, Tensor]:
    if isinstance(layer, LowRankLinear):
        return layer.get_parameter("1.weight") @ layer.get_parameter("0.weight"), layer.get_parameter("1.bias")
    return layer.get_parameter("weight"), layer.get_parameter("bias")
