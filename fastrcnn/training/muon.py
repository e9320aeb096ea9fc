"""Muon (Jordan et al., 2024): a weight matrix moves along its orthogonalised momentum, every direction alike.

torch's own takes no convolutions, and works in bf16, which most CPUs only emulate.
"""

from typing import Any

import torch
from torch import Tensor
from torch.optim import AdamW

NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)
ITERATIONS = 5
ADAM_RMS = 0.2  # updates are scaled to the size of AdamW's, so that the same learning rates suit both


class MuonWithAdamW(AdamW):
    """Muon for the groups that have `orthogonalise` set, and AdamW for the others."""

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            if group["orthogonalise"]:
                for weight in group["params"]:
                    self._move(weight, group)
        return super().step()

    def _move(self, weight: Tensor, group: dict[str, Any]) -> None:
        if weight.grad is None:
            return
        state, beta = self.state[weight], group["betas"][0]
        if not state:
            state["momentum_buffer"] = torch.zeros_like(weight)
        momentum = state["momentum_buffer"].lerp_(weight.grad, 1 - beta)
        update = weight.grad.lerp(momentum, beta).movedim(1, -1)  # Nesterov's; channels last, as it lies in memory
        direction = orthogonalised(update.flatten(1))
        weight.mul_(1 - group["lr"] * group["weight_decay"])
        weight.movedim(1, -1).sub_(
            direction.reshape(update.shape), alpha=group["lr"] * ADAM_RMS * max(direction.shape) ** 0.5
        )
        weight.grad = None  # so that AdamW passes over it


def orthogonalised(matrix: Tensor) -> Tensor:
    """With its singular values brought near 1. The iteration runs on the Gram matrix of its short side."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalised(matrix.T).T
    matrix = matrix / (matrix.norm() + 1e-7)
    a, b, c = NEWTON_SCHULZ
    gram, product = matrix @ matrix.T, None
    for iteration in range(ITERATIONS):
        factor = torch.addmm(gram, gram, gram, beta=b, alpha=c)
        factor.diagonal().add_(a)
        product = factor if product is None else factor @ product
        if iteration < ITERATIONS - 1:
            gram = factor @ gram @ factor
    assert product is not None
    return product @ matrix
