"""Training examples: a framed image, its objects and its sampled RoIs."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fastrcnn.config.schema import Config, settled
from fastrcnn.data.framing import Framing, frame
from fastrcnn.data.images import load_image
from fastrcnn.data.transforms import framed_boxes
from fastrcnn.ops.matching import Truth
from fastrcnn.ops.sampling import RoiSampler
from fastrcnn.structures import Annotations, Boxes
from fastrcnn.system import distributed
from fastrcnn.system.threads import map_ahead
from fastrcnn.training.encoding import Encoder, View
from fastrcnn.training.order import image_at

ProposalsOf = Callable[[Annotations], Boxes]


class Example(NamedTuple):
    annotations: Annotations
    framing: Framing
    view: View
    rois: Tensor  # (R, 4)
    truth: Truth


def sample_rois(
    config: Config, image: Annotations, proposals: Boxes, rng: np.random.Generator, framing: Framing | None = None
) -> tuple[Tensor, Truth]:
    framing = framing or Framing((image.width, image.height), (image.width, image.height))
    ignored = torch.tensor(image.crowd if config.data.train_on_difficult else image.ignored)
    boxes = framed_boxes(image.boxes, framing)
    truth = Truth(boxes[~ignored], torch.tensor(image.labels)[~ignored], boxes[ignored])
    settings = config.sampling.model_dump(exclude={"hard_examples"})
    sampler = RoiSampler(foreground_iou=config.model.stages[0].iou[0], **settings)
    return sampler(framed_boxes(proposals, framing), truth, rng), truth


@dataclass(frozen=True)
class TrainingBatches:
    config: Config
    images: Sequence[Annotations]
    proposals_of: ProposalsOf
    encoder: Encoder
    size_multiple: int

    @property
    def images_per_step(self) -> int:
        ranks = distributed.world_size()
        return -(-self.config.train.images_per_step // ranks) * ranks

    def between(self, start: int, stop: int) -> Iterator[list[Example]]:
        """This process's part of each step's batch."""
        size, workers = self.images_per_step, self.config.train.workers
        positions = distributed.own_share(range(start * size, stop * size))
        examples = map_ahead(
            self.example, positions, self.encoder.runtime.loader_threads if workers is None else workers
        )
        while batch := list(islice(examples, size // distributed.world_size())):
            yield batch

    def example(self, position: int) -> Example:
        settings, put = self.config.images, self.encoder.runtime.put
        index, mirrored = image_at(position, len(self.images), self.config.seed)
        image, rng = self.images[index], np.random.default_rng([self.config.seed, position, 1])
        side = rng.choice(settled(settings.short_sides)) * (1 + settings.scale_jitter * rng.uniform(-1, 1))
        framing = frame(
            (image.width, image.height), side, settings.long_side_limit, self.size_multiple, mirrored and settings.flip
        )
        rois, truth = sample_rois(self.config, image, self.proposals_of(image), rng, framing)
        # Training may decode a large JPEG at a fraction of its size, so it doesn't share evaluation's cache entries.
        view = self.encoder.view(lambda: load_image(image.path, framing.size), framing, (image.digest, "draft"))
        return Example(image, framing, view, put(rois), truth.map(put))
