"""Muon (Jordan et al., 2024): a weight matrix moves along its orthogonalised momentum, every direction alike.

torch's own takes no convolutions, and works in bf16, which most CPUs only emulate.
"""

from collections.abc import Sequence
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
            weights = [weight for weight in group["params"] if weight.grad is not None]
            if group["orthogonalise"] and weights:
                self._move(weights, group)
        return super().step()

    def _move(self, weights: list[Any], group: dict[str, Any]) -> None:
        for weight in weights:
            if not self.state[weight]:
                self.state[weight]["momentum_buffer"] = torch.zeros_like(weight)
        gradients, beta = [weight.grad for weight in weights], group["betas"][0]
        momenta = [self.state[weight]["momentum_buffer"] for weight in weights]
        torch._foreach_lerp_(momenta, gradients, 1 - beta)
        torch._foreach_lerp_(gradients, momenta, beta)  # Nesterov's
        torch._foreach_mul_(weights, 1 - group["lr"] * group["weight_decay"])
        matrices = [gradient.movedim(1, -1).flatten(1) for gradient in gradients]  # channels last, as in memory
        for weight, direction in zip(weights, orthogonalised(matrices), strict=True):
            moved = weight.movedim(1, -1)
            moved.sub_(direction.reshape(moved.shape), alpha=group["lr"] * ADAM_RMS * max(direction.shape) ** 0.5)
            weight.grad = None  # so that AdamW passes over it


def orthogonalised(matrices: Sequence[Tensor]) -> list[Tensor]:
    """With their singular values brought near 1. Those whose short sides are equal are iterated on as one batch."""
    is_tall = [matrix.shape[0] > matrix.shape[1] for matrix in matrices]
    wide = [matrix.T if tall else matrix for matrix, tall in zip(matrices, is_tall, strict=True)]
    for side in {len(matrix) for matrix in wide}:
        alike = [index for index, matrix in enumerate(wide) if len(matrix) == side]
        grams = torch.stack([wide[index] @ wide[index].T for index in alike])
        for index, root in zip(alike, _inverse_roots(grams), strict=True):
            wide[index] = root @ wide[index]
    return [matrix.T if tall else matrix for matrix, tall in zip(wide, is_tall, strict=True)]


def _inverse_roots(grams: Tensor) -> Tensor:
    """Roughly, of (B, N, N) Gram matrices, by the Newton-Schulz iteration."""
    norms = grams.diagonal(dim1=1, dim2=2).sum(dim=1)[:, None, None].sqrt() + 1e-7
    a, b, c = NEWTON_SCHULZ
    grams, product = grams / norms**2, None
    for iteration in range(ITERATIONS):
        factor = torch.baddbmm(grams, grams, grams, beta=b, alpha=c)
        factor.diagonal(dim1=1, dim2=2).add_(a)
        product = factor if product is None else factor @ product
        if iteration < ITERATIONS - 1:
            grams = factor @ grams @ factor
    assert product is not None
    return product / norms
