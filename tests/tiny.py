"""A network and a data set small enough to train in a second."""

from pathlib import Path

import torch

from fastrcnn.config.auto import resolve_auto
from fastrcnn.config.loading import load_config
from fastrcnn.data.shapes import generate_shapes
from fastrcnn.data.splits import read_splits
from fastrcnn.proposals.build import source_for_splits
from fastrcnn.system.devices import choose_runtime
from fastrcnn.training.build import build_batches, build_encoder, build_trainer
from fastrcnn.training.init_model import init_model

ROOT = Path(__file__).parent.parent
TINY = ROOT / "tests" / "tiny.yaml"
LEARNING = {
    "train.steps": 500,
    "train.optimizer": "adamw",
    "train.lr": 0.002,
    "train.schedule": "cosine",
    "train.validations": 2,
    "train.log_every": 20,
    "sampling.background_iou": 0,
    "sampling.rois_per_image": 32,
    "model.dropout": 0,
    "images.flip": False,
}
# Over tiny.yaml, `custom` or `best`: a detector in the shape of `best`.
LEARNED = {
    "images.crop": 64,
    "images.scale_jitter": 0.3,
    "proposals.method": "learned",
    "model.backbone": "test_vit",
    "model.detail_backbone": "test_resnet",
    "model.detail_frozen_stages": 2,
    "model.frozen_stages": "all",
    "model.stride": 16,
    "model.joined_depths": 2,
    "model.neck": "fusion",
    "model.neck_width": 32,
    "model.pooler.kind": "align",
    "model.pooler.context": 1,
    "model.head_convolutions": 2,
    "model.stages": [{"iou": 0.5}, {"iou": 0.6}],
    "model.iou_scores": True,
    "model.box.loss": "giou",
    "model.box.class_specific": False,
    "train.optimizer": "muon",
    "train.lr": 0.003,
    "train.feature_cache_gb": 1,
    "test.nms_iou": 0.6,
    "test.voting_iou": 0.6,
}


def make_data(folder):
    """Two ranks can't share the five validation images evenly."""
    return {
        "data.train": str(generate_shapes(folder / "train", count=12, side=64, seed=0)),
        "data.val": str(generate_shapes(folder / "val", count=5, side=64, seed=1)),
    }


def as_arguments(settings):
    return [f"{key}={value}" for key, value in settings.items()]


def trainer_and_batches(settings):
    config = load_config(TINY, settings)
    splits = read_splits(config)
    config = resolve_auto(config, splits.train)
    runtime = choose_runtime(config.device, config.precision)
    model = init_model(config, splits.train.classes)[1].to(runtime.device)
    encoder = build_encoder(config, model, runtime)
    batches = build_batches(config, splits.train.images, source_for_splits(config, splits), model.backbone, encoder)
    return build_trainer(config, model, encoder), batches


def stored(path):
    return torch.load(path, weights_only=True)


def assert_same_weights(path, other):
    torch.testing.assert_close(stored(path)["model"], stored(other)["model"], rtol=0, atol=0)
