"""What one stage of a frozen network sees of the training images."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fastrcnn.checkpoint import Checkpoint
from fastrcnn.data.problems import say_problems
from fastrcnn.data.splits import read_sources
from fastrcnn.errors import UserError
from fastrcnn.inference.predictor import Predictor
from fastrcnn.modeling.poolers import EncodedImage
from fastrcnn.ops.box_coder import well_formed
from fastrcnn.ops.matching import Truth
from fastrcnn.proposals.sources import Proposals
from fastrcnn.structures import Annotations
from fastrcnn.training.examples import ProposalsOf, sample_rois


class Candidates(NamedTuple):
    """One image's boxes before the first stage."""

    proposals: Tensor
    minibatch: Tensor  # RoIs as training samples them
    truth: Truth


class StageExample(NamedTuple):
    image: EncodedImage
    rois: Tensor
    truth: Truth


def training_images(checkpoint: Checkpoint) -> tuple[list[Annotations], Proposals]:
    """`data.train`, without the images that the run held out."""
    config, held_out = checkpoint.config, set(checkpoint.held_out)
    whole = read_sources(config.data.train or [], "train", checkpoint.classes)
    say_problems(whole.problems)
    images = [image for image in whole.images if image.digest not in held_out]
    if not images:
        raise UserError("data.train has only images that this checkpoint held out. Set it to the training images.")
    proposals = Proposals(config.proposals)
    proposals.attach_files(config, "train", whole)
    return images, proposals


@dataclass(frozen=True)
class StageExamples:
    predictor: Predictor
    index: int  # of the stage
    images: Sequence[Annotations]
    proposals_of: ProposalsOf

    def each(self, choose: Callable[[Candidates], Tensor], label: str) -> Iterator[StageExample]:
        """Each image's chosen boxes, as the earlier stages refine them."""
        config, put = self.predictor.config, self.predictor.runtime.put
        rng = np.random.default_rng(config.seed)
        for annotations, image, proposals in self.predictor.encode_each(self.images, self.proposals_of, label):
            minibatch, truth = sample_rois(config, annotations, proposals, rng)
            rois = put(choose(Candidates(torch.tensor(proposals), minibatch, truth)))
            yield StageExample(image, self._refined(image, rois), truth.map(put))

    def pooled(self, image: EncodedImage, rois: Tensor) -> Tensor:
        return self.map_pooled(lambda pooled: (pooled,), image, rois)[0]

    def hidden(self, image: EncodedImage, rois: Tensor) -> Tensor:
        stage = self.predictor.model.stages[self.index]
        return self.map_pooled(lambda pooled: (stage.hidden(pooled),), image, rois)[0]

    def map_pooled(
        self, work: Callable[[Tensor], tuple[Tensor, ...]], image: EncodedImage, rois: Tensor
    ) -> list[Tensor]:
        with self.predictor.runtime.autocast():
            return self.predictor.model.map_pooled(work, image, rois)

    def _refined(self, image: EncodedImage, rois: Tensor) -> Tensor:
        model = self.predictor.model
        for stage in model.stages[: self.index]:
            with self.predictor.runtime.autocast():
                rois = stage.refine(rois, *model.run_heads(image, rois, [stage]), image.size)
        return rois[well_formed(rois)]
