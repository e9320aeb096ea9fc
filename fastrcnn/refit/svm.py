"""R-CNN's linear SVM for one class, with hard-negative mining, and the sigmoid that turns its margins into scores."""

import warnings

import numpy as np
import torch
from sklearn.exceptions import ConvergenceWarning
from sklearn.svm import LinearSVC
from torch import Tensor
from torch.nn import functional

from fastrcnn.ops.fitting import minimise
from fastrcnn.refit.samples import STORED

C, POSITIVE_WEIGHT, BIAS_FEATURE = 0.001, 2, 10
HARD_ABOVE, EASY_BELOW = -1.0, -1.2
REFIT_AFTER = 2000  # new hard negatives


class MinedSvm:
    """The solver sees features times `scale`; `weight` and `bias` are for raw ones. It keeps `capacity` negatives.

    Where only a sample of the images is mined, each negative stands for `negative_weight` others.
    """

    def __init__(self, positives: Tensor, scale: float, capacity: int, negative_weight: float = 1.0) -> None:
        self.weight, self.bias = torch.zeros(positives.shape[1]), 0.0
        self.negatives = positives[:0]
        self._positives, self._scale, self._capacity = positives, scale, capacity
        self._class_weights = {0: negative_weight, 1: POSITIVE_WEIGHT}
        self._new: list[Tensor] = []

    def margins(self, features: Tensor) -> Tensor:
        return features.float() @ self.weight + self.bias

    def mine(self, features: Tensor, is_negative: Tensor) -> None:
        """Take the hard negatives among one image's features (R, F)."""
        hard = features[is_negative & (self.margins(features) > HARD_ABOVE)]
        if len(hard):
            self._new.append(hard.to(STORED))
            if sum(map(len, self._new)) >= REFIT_AFTER:
                self.fit()

    def fit(self) -> None:
        """Learn from the negatives taken since the last fit too, then evict the easy ones."""
        if not self._new:
            return
        negatives, self._new = torch.cat([self.negatives, *self._new]), []
        inputs = torch.cat([self._positives, negatives]).double().mul_(self._scale).numpy()
        count, width = self._positives.shape
        solver = LinearSVC(
            C=C * min(1, width / count),  # R-CNN chose C with more features than positives
            loss="hinge",
            class_weight=self._class_weights,
            intercept_scaling=BIAS_FEATURE,
            tol=0.01,
            random_state=0,
        )
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # the user has nothing to tune
            solver.fit(inputs, (np.arange(len(inputs)) < count).astype(int))
        self.weight, self.bias = torch.from_numpy(solver.coef_[0] * self._scale).float(), float(solver.intercept_[0])
        margins, hardest = self.margins(negatives).topk(min(self._capacity, len(negatives)))
        self.negatives = negatives[hardest[margins >= EASY_BELOW]]


def fit_sigmoid(margins: Tensor, is_positive: Tensor, weights: Tensor) -> tuple[float, float]:
    """Platt's slope and offset, from examples that each stand for `weights` others.

    The slope is positive, so the SVM's ranking stays. Soft targets keep it finite on separable examples.
    """
    positives, negatives = weights[is_positive].sum(), weights[~is_positive].sum()
    targets = torch.where(is_positive, (positives + 1) / (positives + 2), 1 / (negatives + 2))
    log_slope, offset = torch.zeros((), requires_grad=True), torch.zeros((), requires_grad=True)

    def loss() -> Tensor:
        logits = margins * log_slope.clamp(-5, 5).exp() + offset
        return functional.binary_cross_entropy_with_logits(logits, targets, weights, reduction="sum")

    minimise(loss, [log_slope, offset])
    return log_slope.clamp(-5, 5).exp().item(), offset.item()
