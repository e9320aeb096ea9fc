"""What the solvers of linear layers share."""

from typing import NamedTuple

from torch import Tensor

MEAN_NORM = 20  # R-CNN's penalties are tuned for features of this length


class Affine(NamedTuple):
    weight: Tensor  # (outputs, F)
    bias: Tensor  # (outputs,)


def feature_scale(norms: Tensor) -> float:
    """The factor that brings features of these lengths to `MEAN_NORM` on average."""
    return MEAN_NORM / (float(norms.float().mean()) or MEAN_NORM)
