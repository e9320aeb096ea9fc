"""Cross-validation: detections on every image, from a network that never trained on it or on a near-copy of it."""

import copy
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fastrcnn.config.loading import override
from fastrcnn.config.schema import Config, resolved
from fastrcnn.data.near_copies import near_copy_groups
from fastrcnn.errors import UserError
from fastrcnn.inference.build import build_pipeline
from fastrcnn.inference.pipeline import Found, Pipeline
from fastrcnn.modeling.network import FastRCNN
from fastrcnn.proposals.source import ProposalSource
from fastrcnn.structures import Annotations, Detections, LabelledSet
from fastrcnn.system.console import progress, say
from fastrcnn.system.devices import Runtime
from fastrcnn.system.threads import map_ahead
from fastrcnn.training.box_statistics import measure_box_statistics
from fastrcnn.training.build import build_batches, build_encoder, build_trainer
from fastrcnn.training.encoder import Encoder
from fastrcnn.training.forecast import Forecast
from fastrcnn.training.init_model import init_model
from fastrcnn.training.monitor import Monitor
from fastrcnn.training.tensorboard import TensorBoardLogger
from fastrcnn.training.views import Sample, View

FOLDS = 3  # they share `train.steps`, so with more of them each would learn less


def assign_folds(images: Sequence[Annotations], seed: int) -> NDArray[np.int64]:
    """(images,) each one's fold. Near-copies share one, and each class is spread over all."""
    groups = near_copy_groups(images)
    if groups.max() == 0:
        raise UserError("An audit needs at least two different images. Add images to data.train.")
    classes = max(image.labels.max(initial=0) for image in images)
    contents = np.zeros((groups.max() + 1, classes + 1))  # images in all, and then with each class
    for group, image in zip(groups, images, strict=True):
        contents[group, [0, *set(image.labels)]] += 1
    shares = contents / contents.sum(axis=0).clip(min=1)
    shuffled = np.random.default_rng(seed).permutation(len(shares))
    largest_first = shuffled[np.argsort(-shares[shuffled].max(axis=1), kind="stable")]
    filled, fold_of = np.zeros((FOLDS, classes + 1)), np.zeros(len(shares), np.int64)
    for group in largest_first:
        fold_of[group] = (filled @ shares[group]).argmin()
        filled[fold_of[group]] += shares[group]
    return fold_of[groups]


def out_of_fold_detections(
    config: Config, labelled: LabelledSet, source: ProposalSource, runtime: Runtime
) -> list[Detections]:
    """One for each image. The folds start from the same weights, so one feature cache serves them all."""
    folds = assign_folds(labelled.images, config.seed)
    count = len(set(folds))
    config = override(config, {"train.steps": max(1, resolved(config.train.steps) // count)})
    untrained = init_model(config, labelled.classes)[1].to(runtime.device)
    encoder = build_encoder(config, untrained, runtime)
    detections: dict[int, Detections] = {}
    for fold in range(count):
        judged = np.flatnonzero(folds == fold).tolist()
        rest = replace(labelled, images=[labelled.images[index] for index in np.flatnonzero(folds != fold)])
        say(f"Fold {fold + 1} of {count}: training on {len(rest.images):,} images, to judge {len(judged):,}.")
        model = copy.deepcopy(untrained)
        _train(model, config, rest, source, encoder)
        images = [labelled.images[index] for index in judged]
        found = _detect(build_pipeline(model, config, runtime), images, source, encoder)
        for index, own in zip(judged, progress(found, "Judging", len(judged)), strict=True):
            detections[index] = own.as_detections(labelled.classes)
    return [detections[index] for index in range(len(folds))]


def _train(model: FastRCNN, config: Config, labelled: LabelledSet, source: ProposalSource, encoder: Encoder) -> None:
    if config.model.box.standardise == "measured":
        measure_box_statistics(model.cpu(), config, labelled, source)
    trainer = build_trainer(config, model.to(encoder.runtime.device), encoder)
    batches = build_batches(config, labelled.images, source, model.backbone, encoder)
    steps, is_first = trainer.schedule.steps, len(encoder.cache) == 0  # later folds find their images in the cache
    with closing(TensorBoardLogger(None, config, 0)) as no_curves:
        monitor = Monitor(steps, trainer.schedule, no_curves, trainer.scaler.is_enabled())
        forecast = Forecast(batches, steps, validation_pixels=0, validations=0)
        for batch in batches.between(0, steps):
            losses = trainer.train_on(batch)
            paths = [example.sample.view.image.path for example in batch]
            monitor.record(trainer.step, paths, losses.figures, losses.ious)
            if trainer.step % config.train.log_every == 0 or trainer.step == steps:
                monitor.leave_out(forecast.new_caching_seconds())
                monitor.report(forecast.seconds_besides_steps if is_first else lambda _: 0)


def _detect(
    pipeline: Pipeline, images: Sequence[Annotations], source: ProposalSource, encoder: Encoder
) -> Iterator[Found]:
    """Through training's encoder, so that an image is encoded once for the folds that train on it and this one."""

    def load(image: Annotations) -> tuple[list[tuple[View, Tensor | None]], Tensor | None]:
        views = [View(image, transform) for transform in pipeline.transforms(image.width, image.height)]
        boxes = source.of_file(image)
        return [(view, encoder.load(view)) for view in views], None if boxes is None else torch.tensor(boxes)

    for views, proposals in map_ahead(load, images, pipeline.loader_threads(images)):
        scales = []
        for view, pixels in views:
            with pipeline.runtime.autocast():
                frozen_maps = encoder.frozen_maps(Sample(view), pixels)
            scales.append(pipeline.encode(view.transform, frozen_maps))
        yield pipeline.detect(scales, proposals)
