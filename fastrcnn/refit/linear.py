"""What the solvers of linear layers share."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

MEAN_NORM = 20  # R-CNN's penalties are tuned for features of this length


class Affine(NamedTuple):
    weight: Tensor  # (outputs, F)
    bias: Tensor  # (outputs,)


def feature_scale(norms: Tensor) -> float:
    """The factor that brings features of these lengths to `MEAN_NORM` on average."""
    return MEAN_NORM / (float(norms.float().mean()) or MEAN_NORM)


def minimise(loss: Callable[[], Tensor], parameters: list[Tensor], iterations: int = 100) -> None:
    """L-BFGS, in place: it needs no learning rate."""
    optimizer = torch.optim.LBFGS(parameters, max_iter=iterations, history_size=20, line_search_fn="strong_wolfe")

    def evaluate() -> Tensor:
        optimizer.zero_grad()
        value = loss()
        value.backward()
        return value.detach()

    optimizer.step(evaluate)
