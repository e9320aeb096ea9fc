"""The network that a new run starts from: the pretrained backbone, or a checkpoint to fine-tune."""

import math
from pathlib import Path

import torch
from torch import Tensor

from fastrcnn.checkpoint import Checkpoint, read_checkpoint
from fastrcnn.config.schema import Config
from fastrcnn.data.names import match_classes
from fastrcnn.errors import UserError
from fastrcnn.modeling.build import build_network, describe_network
from fastrcnn.modeling.network import FastRCNN
from fastrcnn.system.console import say
from fastrcnn.training.seen_images import training_fingerprints

NEW_CLASS_ODDS = 0.01  # against background, at first


def init_model(config: Config, classes: tuple[str, ...]) -> tuple[Checkpoint, FastRCNN]:
    """The checkpoint describes the network, and has no weights yet."""
    torch.manual_seed(config.seed)
    start = Checkpoint(description=describe_network(config, classes), model={}, config=config)
    if config.train.init_from:
        return _fine_tuned(start, config.train.init_from)
    model = build_network(start.description)
    _check_any_size(model, config.model.backbone)
    return start, model


def _fine_tuned(start: Checkpoint, path: Path) -> tuple[Checkpoint, FastRCNN]:
    source, description = read_checkpoint(path), start.description
    heads = source.description.heads
    if heads.ranks:
        raise UserError(f"train.init_from: {path} is compressed. Give the checkpoint that it was made from.")
    for part in ("backbone", "detail_backbone"):  # timm may have changed its own description since
        if getattr(source.description.settings, part) == getattr(description.settings, part):
            description = description.model_copy(update={part: getattr(source.description, part)})
    model = build_network(description, pretrained=False)
    old_labels = match_classes(start.classes, source.classes, distinct=True)
    old_rows = [0, *(old_labels[name] or None for name in start.classes)]
    afresh = {"classifier": heads.classifier != "softmax", "regressor": heads.regressor != "learned"}
    for name, tensor in model.state_dict().items():
        part = name.split(".")[2] if name.startswith("stages.") else ""
        if afresh.get(part):
            continue
        try:
            if part == "classifier":
                _copy_classifier(tensor, source.model[name], old_rows, len(source.classes) + 1)
            elif part in ("regressor", "coder") and description.settings.box.class_specific:
                _copy_boxes(tensor, source.model[name], old_rows, len(source.classes) + 1)
            else:
                tensor.copy_(source.model[name].view_as(tensor))
        except (KeyError, RuntimeError):
            raise UserError(
                f"train.init_from: {path} has another network (at {name}). Leave out your `model` and `proposals` "
                "settings, and its own are used."
            ) from None
    say(f"Fine-tuning {path}: {sum(map(bool, old_rows))} of {len(start.classes)} classes carry over.")
    if heads.classifier == "svm" or heads.regressor == "ridge":
        say("Note: its refitted layers start afresh. To keep its score, give the checkpoint that it was made from.")
    return start.changed(description=description, trained_on=list(training_fingerprints(source))), model


def _copy_classifier(new: Tensor, old: Tensor, old_rows: list[int | None], old_count: int) -> None:
    """Rows go by classifier and then class. An added class starts as a sliver of background, so no score moves."""
    is_bias = new.ndim == 1
    new, old = new.unflatten(0, (-1, len(old_rows))), old.unflatten(0, (-1, old_count))
    for row, old_row in enumerate(old_rows):
        if old_row is not None:
            new[:, row] = old[:, old_row].view_as(new[:, row])
        elif any(old_rows):
            new[:, row] = old[:, 0].view_as(new[:, row]) + (math.log(NEW_CLASS_ODDS) if is_bias else 0)


def _copy_boxes(new: Tensor, old: Tensor, old_rows: list[int | None], old_count: int) -> None:
    """Rows go by class and then coordinate."""
    new, old = new.unflatten(0, (len(old_rows), -1)), old.unflatten(0, (old_count, -1))
    for row, old_row in enumerate(old_rows):
        if old_row is not None:
            new[row] = old[old_row].view_as(new[row])


@torch.no_grad()
def _check_any_size(model: FastRCNN, backbone: str) -> None:
    """Some timm models take only the size that they were trained at, and only trying tells."""
    cell, least = max(model.backbone.strides), model.backbone.size_multiple
    pixels = torch.zeros(3, 5 * cell + least, 7 * cell + least)
    try:
        model.eval().pooler(model.encode_pixels(pixels), torch.tensor([[0.0, 0, cell, cell]]))
    except (AssertionError, RuntimeError, ValueError) as error:
        raise UserError(
            f"model.backbone={backbone} can't take images of every size ({error}). Choose another."
        ) from error
