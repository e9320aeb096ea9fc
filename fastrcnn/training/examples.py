"""Training examples: a sample of an image, with its objects and proposals in the network's pixels."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import batched
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fastrcnn.ops.boxes import clip, well_formed
from fastrcnn.ops.matching import Truth
from fastrcnn.proposals.source import ProposalSource
from fastrcnn.system import distributed
from fastrcnn.system.threads import map_ahead
from fastrcnn.training.crops import cropped_truth
from fastrcnn.training.encoder import Encoder
from fastrcnn.training.views import Sample, Samples, truth_of


class Example(NamedTuple):
    sample: Sample
    pixels: Tensor | None  # of the view, if they were loaded ahead
    truth: Truth  # on the host, as `proposals` are
    proposals: Tensor | None  # (N, 4), unless the network makes them
    seed: tuple[int, ...]  # for what is drawn at random after encoding


@dataclass(frozen=True)
class TrainingBatches:
    samples: Samples
    source: ProposalSource
    encoder: Encoder
    images_per_step: int  # over all ranks, and a multiple of their number
    seed: int
    workers: int = 0
    train_on_difficult: bool = False

    def between(self, start: int, stop: int) -> Iterator[list[Example]]:
        """This process's part of each step's batch."""
        positions = distributed.own_share(range(start * self.images_per_step, stop * self.images_per_step))
        examples = map_ahead(self.example, positions, self.workers)
        return map(list, batched(examples, self.images_per_step // distributed.world_size()))

    def example(self, position: int) -> Example:
        sample = self.samples.at(position, self.images_per_step, np.random.default_rng([self.seed, position, 1]))
        view, crop = sample
        truth = truth_of(view.image, view.transform, self.train_on_difficult)
        boxes = self.source.of_file(view.image)
        proposals = None if boxes is None else view.transform.apply_to_boxes(torch.tensor(boxes))
        if crop:
            truth = cropped_truth(truth, view, crop)
            if proposals is not None:
                proposals = clip(crop.apply_to_boxes(proposals), crop.limits())
                proposals = proposals[well_formed(proposals)]
        return Example(sample, self.encoder.load(view), truth, proposals, (self.seed, position, 2))
