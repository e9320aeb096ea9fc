"""`fastrcnn compress`: truncated SVD of every stage's fully connected layers."""

from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor

from fastrcnn.checkpoint import Checkpoint
from fastrcnn.config.loading import Overrides
from fastrcnn.errors import UserError
from fastrcnn.inference.build import build_pipeline
from fastrcnn.modeling.network import FastRCNN
from fastrcnn.refit.derived import load_source, save_derived
from fastrcnn.refit.stage_examples import Candidates, StageExamples, training_images
from fastrcnn.refit.svd import factorise
from fastrcnn.system.console import say
from fastrcnn.system.devices import choose_runtime
from fastrcnn.system.subsets import evenly_spaced
from fastrcnn.training.build import build_validator

SAMPLED_IMAGES, SAMPLED_PROPOSALS = 64, 128


@torch.no_grad()
def compress(
    checkpoint: str | Path,
    out: str | Path,
    fc6_fraction: float = 1 / 4,
    fc7_fraction: float = 1 / 16,
    overrides: Overrides = (),
) -> None:
    """Cut each layer's rank to a fraction of its width, keeping what matters most on a few training images."""
    if not (0 < fc6_fraction <= 1 and 0 < fc7_fraction <= 1):
        raise UserError("--fc6 and --fc7 are fractions of the layer's width: above 0, and at most 1.")
    source = load_source(checkpoint, out, "compress", overrides)
    model = source.network()
    width = model.stages[0].classifier.in_features
    ranks = max(1, round(width * fc6_fraction)), max(1, round(width * fc7_fraction))
    say(f"Cutting fc6 to rank {ranks[0]} and fc7 to rank {ranks[1]}, of {width}.")
    for stage, (outputs6, outputs7) in zip(model.stages, _sampled_outputs(source, model), strict=True):
        stage.fc6, stage.fc7 = factorise(stage.fc6, ranks[0], outputs6), factorise(stage.fc7, ranks[1], outputs7)
    save_derived(source, model, out)


def _sampled_outputs(source: Checkpoint, model: FastRCNN) -> list[Sequence[Tensor | None]]:
    """For each stage, those of fc6 and fc7."""
    config = source.config
    try:
        images, proposals = training_images(source)
    except UserError as error:
        say(f"Note: {error}\nWithout data.train the SVD sees only the weights, which costs more accuracy.")
        return [(None, None)] * len(model.stages)
    images = evenly_spaced(images, SAMPLED_IMAGES)
    proposals.prepare(images)
    runtime = choose_runtime(config.device, config.precision)
    pipeline, validator = build_pipeline(model, config, runtime), build_validator(config, proposals, runtime, None)
    return [
        _outputs(StageExamples(pipeline, validator, index, images, source.classes, config.seed))
        for index in range(len(model.stages))
    ]


def _outputs(examples: StageExamples) -> list[Tensor]:
    stage = examples.pipeline.model.stages[examples.index]

    def both_layers(pooled: Tensor) -> tuple[Tensor, Tensor]:
        outputs6 = stage.fc6(stage.convolutions(pooled))
        return outputs6, stage.fc7(outputs6.relu())

    each = [examples.map_pooled(both_layers, image, rois) for image, rois, _ in examples.each(_some_rois, "Sampling")]
    return [torch.cat(parts).float().cpu() for parts in zip(*each, strict=True)]


def _some_rois(candidates: Candidates) -> Tensor:
    """A minibatch for the objects, and proposals of every rank for the background that testing meets."""
    rows = evenly_spaced(range(len(candidates.proposals)), SAMPLED_PROPOSALS)
    return torch.cat([candidates.minibatch, candidates.proposals[rows]])
