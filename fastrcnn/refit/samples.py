"""A bounded sample of each class's features, however many images go by."""

import numpy as np
import torch
from torch import Tensor

MEMORY = 4e9  # bytes, over all classes
STORED = torch.bfloat16


def rows_that_fit(classes: int, width: int, at_most: int) -> int:
    """For each class."""
    return min(at_most, int(MEMORY / (classes * width * STORED.itemsize)))


class ClassSamples:
    """A uniform sample of at most `capacity` rows of each class, on the CPU: reservoir sampling."""

    def __init__(self, classes: int, width: int, capacity: int, seed: int) -> None:
        self.seen, self.capacity = [0] * classes, capacity
        self._features = torch.empty(classes, capacity, width, dtype=STORED)  # takes memory only as it fills
        self._targets = torch.empty(classes, capacity, 4)
        self._rng = np.random.default_rng(seed)

    def add(self, labels: Tensor, features: Tensor, targets: Tensor | None = None) -> None:
        """`labels` (R,), `features` (R, F), and for regression `targets` (R, 4)."""
        features, targets = features.to("cpu", STORED), None if targets is None else targets.cpu()
        for row, label in enumerate(labels.tolist()):
            seen = self.seen[label]
            self.seen[label] += 1
            place = seen if seen < self.capacity else int(self._rng.integers(seen + 1))
            if place < self.capacity:
                self._features[label, place] = features[row]
                if targets is not None:
                    self._targets[label, place] = targets[row]

    def features(self, label: int) -> Tensor:
        return self._features[label, : self.seen[label]]

    def targets(self, label: int) -> Tensor:
        return self._targets[label, : self.seen[label]]
