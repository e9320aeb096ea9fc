"""What one stage of a frozen network sees of the training images. Boxes are in the network's pixels."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from torch import Tensor

from fastrcnn.checkpoint import Checkpoint
from fastrcnn.data.holding_out import hold_out_again
from fastrcnn.data.problems import say_problems
from fastrcnn.data.splits import read_training_set
from fastrcnn.errors import UserError
from fastrcnn.inference.pipeline import Pipeline
from fastrcnn.modeling.encoded_image import EncodedImage
from fastrcnn.ops.boxes import well_formed
from fastrcnn.ops.matching import Truth
from fastrcnn.proposals.build import build_source
from fastrcnn.proposals.source import ProposalSource
from fastrcnn.structures import Annotations, digests_of
from fastrcnn.training.validation import LabelledExample, Validator


class Candidates(NamedTuple):
    """One image's boxes before the first stage."""

    proposals: Tensor
    minibatch: Tensor  # RoIs as training samples them
    truth: Truth


class StageExample(NamedTuple):
    image: EncodedImage
    rois: Tensor
    truth: Truth


def training_images(checkpoint: Checkpoint) -> tuple[list[Annotations], ProposalSource]:
    """`data.train`, without the images that the run held out and their near-copies."""
    config, held_out = checkpoint.config, set(checkpoint.held_out)
    whole = read_training_set(config, checkpoint.classes)
    say_problems(whole.problems)
    images = hold_out_again(whole, held_out)[0].images if held_out & digests_of(whole.images) else whole.images
    if not images:
        raise UserError("data.train has only images that this checkpoint held out. Set it to the training images.")
    return images, build_source(config, train=whole)


@dataclass(frozen=True)
class StageExamples:
    pipeline: Pipeline
    validator: Validator
    index: int  # of the stage
    images: Sequence[Annotations]
    classes: tuple[str, ...]
    seed: int = 0

    def each(self, choose: Callable[[Candidates], Tensor], label: str) -> Iterator[StageExample]:
        """Each image's chosen boxes, as the earlier stages refine them."""
        put, rng = self.pipeline.runtime.put, np.random.default_rng(self.seed)
        for example in self.validator.encode_each(self.pipeline, self.images, label):
            proposals, truth = self._proposals(example), self.validator.truth(example)
            minibatch = self.validator.objective.sampler(proposals, truth, rng)
            rois = put(choose(Candidates(proposals, minibatch, truth)))
            yield StageExample(example.middle.image, self._refined(example.middle.image, rois), truth.map(put))

    def pooled(self, image: EncodedImage, rois: Tensor) -> Tensor:
        return self.map_pooled(lambda pooled: (pooled,), image, rois)[0]

    def hidden(self, image: EncodedImage, rois: Tensor) -> Tensor:
        stage = self.pipeline.model.stages[self.index]
        return self.map_pooled(lambda pooled: (stage.hidden(pooled),), image, rois)[0]

    def map_pooled(
        self, work: Callable[[Tensor], tuple[Tensor, ...]], image: EncodedImage, rois: Tensor
    ) -> list[Tensor]:
        with self.pipeline.runtime.autocast():
            return self.pipeline.model.map_pooled(work, image, rois)

    def _proposals(self, example: LabelledExample) -> Tensor:
        transform, image = example.middle
        if example.proposals is not None:
            return transform.apply_to_boxes(example.proposals)
        assert self.pipeline.model.proposal_head
        with self.pipeline.runtime.autocast():
            return self.pipeline.model.proposal_head.propose(image)[0].cpu()

    def _refined(self, image: EncodedImage, rois: Tensor) -> Tensor:
        model = self.pipeline.model
        for stage in model.stages[: self.index]:
            with self.pipeline.runtime.autocast():
                _, rois = model.refine(image, rois, stage)
        return rois[well_formed(rois)]
