"""Tiny checkpoints with random weights, built without training."""

from pathlib import Path

import torch

from fastrcnn.checkpoint import Checkpoint, TrainingState
from fastrcnn.config.auto import resolve_auto
from fastrcnn.config.loading import load_config, load_training_config
from fastrcnn.data.images import load_image
from fastrcnn.data.shapes import generate_shapes
from fastrcnn.data.splits import read_sources
from fastrcnn.data.transforms import as_pixels
from fastrcnn.modeling.build import build_network, describe_network
from tests.tiny import TINY as TINY_YAML

TINY = {
    "precision": "fp32",
    "images.short_sides": 96,
    "proposals.method": "dense",
    "proposals.dense_count": 1500,
    "model.backbone": "test_resnet",
    "model.weights": "random",
    "model.stride": 8,
    "model.pooler.size": 3,
    "model.head_width": 64,
    "test.max_detections": 100,
}


def untrained(folder: Path, config="custom", settings=None, extra_classes=(), kinds=None):
    """A checkpoint for six pictures of shapes, and those pictures."""
    data = generate_shapes(folder / "shapes", count=6, side=96)
    config = load_training_config(config, TINY | {"data.train": data, "data.val": data} | (settings or {}))
    labelled = read_sources(config.data.train, "train")
    config = resolve_auto(config, labelled)
    classes = (*labelled.classes, *extra_classes)
    torch.manual_seed(0)
    description = describe_network(config, classes)
    if kinds:
        description = description.model_copy(update={"heads": kinds})
    weights, training = build_network(description).state_dict(), TrainingState(optimizer={}, scaler={})
    return Checkpoint(description=description, model=weights, config=config, training=training), labelled.images


def tiny_network(classes=3, **model):
    """That of tiny.yaml, with other `model` settings."""
    torch.manual_seed(0)
    description = describe_network(load_config(TINY_YAML, {"model": model}), tuple(map(str, range(classes))))
    return build_network(description).eval()


def planes(path):
    """(3, H, W) pixels."""
    return as_pixels(load_image(path)).permute(2, 0, 1)


def saved(checkpoint, path):
    checkpoint.save(path)
    return path


def random_rois(count, width, height):
    return (torch.rand(count, 2, 2) * torch.tensor([width, height])).sort(dim=1).values.flatten(1)
