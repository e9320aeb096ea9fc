"""Fits small, smooth models."""

from collections.abc import Callable

import torch
from torch import Tensor


def minimise(loss: Callable[[], Tensor], parameters: list[Tensor], iterations: int = 100) -> None:
    """L-BFGS, in place: it needs no learning rate."""
    optimizer = torch.optim.LBFGS(parameters, max_iter=iterations, history_size=20, line_search_fn="strong_wolfe")

    def evaluate() -> Tensor:
        optimizer.zero_grad()
        value = loss()
        value.backward()
        return value.detach()

    optimizer.step(evaluate)
