"""A network and a data set small enough to train in a second."""

from pathlib import Path

import torch

from fastrcnn.config.auto import resolve_auto
from fastrcnn.config.loading import load_config
from fastrcnn.data.shapes import generate_shapes
from fastrcnn.data.splits import read_splits
from fastrcnn.proposals.sources import proposals_for
from fastrcnn.system.devices import choose_runtime
from fastrcnn.training.encoding import Encoder
from fastrcnn.training.examples import TrainingBatches
from fastrcnn.training.init_model import new_network
from fastrcnn.training.step import Trainer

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
    model = new_network(config, splits.train.classes).to(runtime.device)
    encoder = Encoder(model, runtime, config.train.feature_cache_gb * 1e9)
    proposals = proposals_for(config, splits)
    batches = TrainingBatches(config, splits.train.images, proposals, encoder, model.backbone.size_multiple)
    return Trainer(model, encoder, config), batches


def stored(path):
    return torch.load(path, weights_only=True)


def assert_same_weights(path, other):
    torch.testing.assert_close(stored(path)["model"], stored(other)["model"], rtol=0, atol=0)
