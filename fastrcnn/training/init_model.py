"""The network that a new run starts from: the pretrained backbone, or a checkpoint to fine-tune."""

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
    if source.description.settings.backbone == description.settings.backbone:
        description = description.model_copy(update={"backbone": source.description.backbone})
    model = build_network(description, pretrained=False)
    old_labels = match_classes(start.classes, source.classes, distinct=True)
    rows = {0: 0} | {label: old_labels[name] for label, name in enumerate(start.classes, 1) if old_labels[name]}
    counts = len(start.classes) + 1, len(source.classes) + 1
    heads = source.description.heads
    afresh = {"classifier": heads.classifier != "softmax", "regressor": heads.regressor != "learned"}
    for name, tensor in model.state_dict().items():
        part = name.split(".")[2] if name.startswith("stages.") else ""
        if afresh.get(part):
            continue
        by_class = part == "classifier" or (part in ("regressor", "coder") and description.settings.box.class_specific)
        try:
            if by_class:
                _copy_classes(tensor, source.model[name], part == "classifier", rows, *counts)
            else:
                tensor.copy_(source.model[name].view_as(tensor))
        except (KeyError, RuntimeError):
            raise UserError(
                f"train.init_from: {path} has another network (at {name}). Use the `model` settings of its run."
            ) from None
    say(f"Fine-tuning {path}: {len(rows) - 1} of {len(start.classes)} classes carry over.")
    return start.changed(description=description, trained_on=list(training_fingerprints(source))), model


def _copy_classes(
    new: Tensor, old: Tensor, class_minor: bool, rows: dict[int, int], count: int, old_count: int
) -> None:
    """A classifier's rows go by head and then class; a regressor's by class and then coordinate."""
    if class_minor:
        new, old = new.unflatten(0, (-1, count)).transpose(0, 1), old.unflatten(0, (-1, old_count)).transpose(0, 1)
    else:
        new, old = new.unflatten(0, (count, -1)), old.unflatten(0, (old_count, -1))
    for row, old_row in rows.items():
        new[row].copy_(old[old_row].view_as(new[row]))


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
