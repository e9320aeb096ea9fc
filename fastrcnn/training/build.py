"""Builds the parts of training from a resolved config. They take plain arguments and never see it."""

import math
from collections.abc import Sequence
from dataclasses import replace

from fastrcnn.config.schema import Config, resolved
from fastrcnn.data.resizing import training_resizings
from fastrcnn.inference.build import resize_for
from fastrcnn.modeling.backbone import Backbone
from fastrcnn.modeling.loss import DetectionLoss
from fastrcnn.modeling.network import FastRCNN
from fastrcnn.ops.sampling import RoiSampler
from fastrcnn.proposals.source import ProposalSource
from fastrcnn.structures import Annotations
from fastrcnn.system import distributed
from fastrcnn.system.devices import Runtime
from fastrcnn.training.crops import Crops, plan_views
from fastrcnn.training.encoder import Encoder
from fastrcnn.training.examples import TrainingBatches
from fastrcnn.training.feature_cache import FeatureCache
from fastrcnn.training.objective import Objective
from fastrcnn.training.optimizer import Schedule, build_optimizer
from fastrcnn.training.step import Trainer
from fastrcnn.training.validation import Validator
from fastrcnn.training.views import Samples, WholeImages


def build_encoder(config: Config, model: FastRCNN, runtime: Runtime) -> Encoder:
    return Encoder(model.backbone, resize_for(model), runtime, FeatureCache(config.train.feature_cache_gb, runtime))


def build_trainer(config: Config, model: FastRCNN, encoder: Encoder) -> Trainer:
    train = config.train
    drops = tuple(train.lr_drops) if train.schedule == "step" else None
    schedule = Schedule(resolved(train.steps), train.lr, train.warmup, drops)
    # Dividing by the ranks' mean count of RoIs makes the mean of their gradients that of the whole batch.
    loss = replace(_loss(config), mean_over_processes=distributed.mean)
    objective = Objective(loss, build_sampler(config), encoder.runtime.put, config.sampling.hard_examples)
    return Trainer(model, encoder, objective, build_optimizer(model, train), schedule, train.clip_norm, config.seed)


def build_batches(
    config: Config, images: Sequence[Annotations], source: ProposalSource, backbone: Backbone, encoder: Encoder
) -> TrainingBatches:
    ranks, workers = distributed.world_size(), config.train.workers
    return TrainingBatches(
        _samples(config, images, backbone),
        source,
        encoder,
        math.ceil(config.train.images_per_step / ranks) * ranks,
        config.seed,
        encoder.runtime.loader_threads if workers is None else workers,
        config.data.train_on_difficult,
    )


def build_validator(config: Config, source: ProposalSource, runtime: Runtime, cache: FeatureCache | None) -> Validator:
    objective = Objective(_loss(config), build_sampler(config), runtime.put)
    cache = FeatureCache(0, runtime) if cache is None else cache
    return Validator(source, objective, cache, config.data.train_on_difficult)


def build_sampler(config: Config) -> RoiSampler:
    settings = config.sampling.model_dump(exclude={"hard_examples"})
    return RoiSampler(foreground_iou=config.model.stages[0].iou[0], **settings)


def _loss(config: Config) -> DetectionLoss:
    box = config.model.box
    return DetectionLoss(box.loss, box.weight, config.model.iou_scores, not config.proposals.learned)


def _samples(config: Config, images: Sequence[Annotations], backbone: Backbone) -> Samples:
    settings, flip = config.images, resolved(config.images.flip)
    resizings = training_resizings(settings, backbone.size_multiple)
    if settings.crop is None:
        return WholeImages(images, resizings, config.seed, flip, settings.scale_jitter)
    multiple = math.lcm(backbone.size_multiple, backbone.frozen_stride)
    side = multiple * math.ceil(settings.crop / multiple)
    views = plan_views(images, training_resizings(settings, multiple), side, config.seed)
    return Crops(views, side, backbone.frozen_stride, config.seed, flip, settings.scale_jitter)
