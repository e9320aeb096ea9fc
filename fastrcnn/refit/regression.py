"""Box regressors for one class. Each takes features (N, F) and targets (N, 4), and gives a layer for raw features."""

import torch
from torch import Tensor
from torch.nn import functional

from fastrcnn.ops.box_losses import smooth_l1
from fastrcnn.ops.fitting import minimise
from fastrcnn.refit.linear import Affine, feature_scale


def fit_ridge(features: Tensor, targets: Tensor, penalty: float = 1000) -> Affine:
    """R-CNN's: summed squared error + `penalty`·‖w‖², on scaled features and a constant, in closed form.

    The paper also whitens the targets. With one penalty for all four, that cancels out of the solution.
    """
    scale, mean = feature_scale(features.norm(dim=1)), targets.mean(dim=0)
    inputs = functional.pad(features, (0, 1), value=1).float()
    inputs[:, :-1] *= scale
    if len(inputs) < inputs.shape[1]:  # the dual form has the smaller system
        solution = inputs.T @ _solve(inputs @ inputs.T, penalty, targets - mean)
    else:
        solution = _solve(inputs.T @ inputs, penalty, inputs.T @ (targets - mean))
    return Affine(solution[:-1].T * scale, solution[-1] + mean)


def fit_smooth_l1(features: Tensor, targets: Tensor, penalty: float = 300) -> Affine:
    """Fast R-CNN's box layer alone: summed smooth-L1 + `penalty`·‖w‖²/2, on scaled features."""
    scale, centre = feature_scale(features.norm(dim=1)), features.float().mean(dim=0)
    inputs = (features - centre) * scale  # centred, they converge much sooner
    weight, bias = torch.zeros(4, inputs.shape[1], requires_grad=True), torch.zeros(4, requires_grad=True)

    def loss() -> Tensor:
        errors = smooth_l1(functional.linear(inputs, weight, bias), targets)
        return (errors.sum() + penalty * weight.square().sum() / 2) / len(inputs)

    minimise(loss, [weight, bias])
    unscaled = weight.detach() * scale
    return Affine(unscaled, bias.detach() - unscaled @ centre)


def _solve(gram: Tensor, penalty: float, right: Tensor) -> Tensor:
    gram.diagonal().add_(penalty)
    return torch.cholesky_solve(right, torch.linalg.cholesky(gram))
