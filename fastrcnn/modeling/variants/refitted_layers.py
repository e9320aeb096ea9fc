"""The layers that `refit` and `compress` put in place of a stage's own."""

import torch
from torch import Tensor, nn

from fastrcnn.modeling.layers import Linear
from fastrcnn.modeling.stage import Classifier, Regressor


class SvmClassifier(Classifier):
    """R-CNN's SVMs, one a class. Their calibration is folded into the weights."""

    def scores(self, logits: Tensor) -> Tensor:
        scores = logits[:, :, 1:].sigmoid().mean(dim=1)
        background = 1 - scores.amax(dim=1, keepdim=True)
        return torch.cat([background, scores], dim=1)


class RidgeRegressor(Regressor):
    """R-CNN's regressors, which read the pooled features."""

    def deltas(self, pooled: Tensor, hidden: Tensor) -> Tensor:
        return self(pooled)


class LowRankLinear(nn.Sequential):
    """A fully connected layer after truncated SVD."""

    def __init__(self, inputs: int, rank: int, outputs: int) -> None:
        super().__init__(Linear(inputs, rank, bias=False), Linear(rank, outputs))
        self.rank = rank
