"""Learns what a fault looks like in this set, by planting it in copies of the labels.

Most disagreements are the detector's errors or the labellers' habits. One is a likely fault if it is more like the
planted ones than like the rest of the set's own: learning from positive and unlabelled examples (Elkan and Noto, 2008).
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import NDArray
from torch.nn.functional import softplus

from fastrcnn.audit.faults import Fault
from fastrcnn.audit.scene import NONE, Scene
from fastrcnn.ops.fitting import minimise

PLANTED, MOST_PER_LABEL = 2000, 10
LABELS_PER_FAULT = 20  # in a crowded image, so that planted faults seldom meet
PENALTY = 2  # on the squares of the weights
LEAST_SPREAD = 0.2  # so that a clue that hardly varies can't be given a large weight


def fault_scores(fault: Fault, scenes: Sequence[Scene], clues: NDArray[np.float64]) -> NDArray[np.float64]:
    """(N,) from 0 to 1, for all the disagreements of this fault's sort in `scenes`, which have the `clues` (N, F)."""
    planted, tried = _rehearse(fault, scenes, np.random.default_rng(0))
    if not len(planted):  # the detector can't see this fault
        return np.zeros(len(clues))
    return logistic_regression(planted, fault.expected / tried, clues)


def _rehearse(fault: Fault, scenes: Sequence[Scene], rng: Generator) -> tuple[NDArray[np.float64], int]:
    """The clues of the planted faults that show, and how many were planted."""
    usable = [scene for scene in scenes if not scene.image.ignored.all()]
    wanted = min(PLANTED, MOST_PER_LABEL * sum(len(scene.image.boxes) for scene in usable))
    clues: list[NDArray[np.float64]] = []
    tried = 0
    while tried < wanted:
        scene = usable[rng.integers(len(usable))]
        labels = np.flatnonzero(~scene.image.ignored)
        chosen = rng.choice(labels, 1 + len(labels) // LABELS_PER_FAULT, replace=False)
        found = fault.find(replace(scene, image=fault.plant(scene, chosen, rng)))
        paired_labels, sightings = scene.pairs
        their_sightings = sightings[np.isin(paired_labels, chosen)]
        lost_their_label = (found.labels == NONE) & np.isin(found.sightings, their_sightings)
        clues.extend(found.clues[np.isin(found.labels, chosen) | lost_their_label])
        tried += len(chosen)
    return np.array(clues), tried


def logistic_regression(positives: NDArray, weight: float, others: NDArray) -> NDArray[np.float64]:
    """The probability that it gives each of `others`. A positive counts `weight` times as much as one of those."""
    both = np.vstack([positives, others])
    standardised = torch.from_numpy((both - both.mean(axis=0)) / both.std(axis=0).clip(min=LEAST_SPREAD))
    planted, own = standardised.split([len(positives), len(others)])
    weights, bias = (torch.zeros(size, dtype=torch.float64, requires_grad=True) for size in (both.shape[1], 1))

    def loss() -> torch.Tensor:
        misfit = weight * softplus(-(planted @ weights + bias)).sum() + softplus(own @ weights + bias).sum()
        return misfit + PENALTY * weights.square().sum()

    minimise(loss, [weights, bias])
    return (own @ weights + bias).detach().sigmoid().numpy()
