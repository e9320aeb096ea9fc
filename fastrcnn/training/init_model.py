"""The network that a run starts from: a new one, one to fine-tune, or its own last checkpoint."""

from pathlib import Path

import torch
from torch import Tensor

from fastrcnn.checkpoint import Checkpoint, load_checkpoint, read_checkpoint
from fastrcnn.config.loading import changed_keys, override
from fastrcnn.config.schema import Config, settled
from fastrcnn.data.names import fold
from fastrcnn.errors import UserError
from fastrcnn.modeling.build import build_network
from fastrcnn.modeling.network import FastRCNN
from fastrcnn.system.console import say

FIXED_ON_RESUME = ("train.optimizer", "train.init_from", "data.held_out_fraction")


def new_network(config: Config, classes: tuple[str, ...]) -> FastRCNN:
    torch.manual_seed(config.seed)
    source = config.train.init_from
    if source is None:
        return _taking_any_size(build_network(config.model, len(classes)), config.model.backbone)
    stored = read_checkpoint(source)
    model = build_network(config.model.model_copy(update={"weights": "random"}), len(classes))
    old_names = [fold(name) for name in stored["classes"]]
    shared = {new: old_names.index(fold(name)) + 1 for new, name in enumerate(classes, 1) if fold(name) in old_names}
    rows = {0: 0} | shared
    heads = stored["heads"]
    for name, tensor in model.state_dict().items():
        old = stored["model"].get(name)
        part = name.split(".")[2] if name.startswith("stages.") else None
        if (part == "classifier" and heads["classifier"] == "svm") or (
            part == "regressor" and heads["regressor"] == "ridge"
        ):
            continue
        by_class = part == "classifier" or (part in ("regressor", "coder") and config.model.box.class_specific)
        try:
            if by_class:
                _copy_classes(tensor, old, part == "classifier", rows, len(classes) + 1, len(old_names) + 1)
            else:
                tensor.copy_(old.view_as(tensor))
        except (AttributeError, RuntimeError):
            raise UserError(
                f"train.init_from: {source} has another network (at {name}). Use the `model` settings of its run."
            ) from None
    say(f"Fine-tuning {source}: {len(shared)} of {len(classes)} classes carry over.")
    return model


@torch.no_grad()
def _taking_any_size(model: FastRCNN, backbone: str) -> FastRCNN:
    """Some timm models take only the size that they were trained at, and only trying tells."""
    cell, least = max(model.backbone.strides), model.backbone.size_multiple
    pixels = torch.zeros(3, 5 * cell + least, 7 * cell + least)
    try:
        model.pool(model.encode_pixels(pixels), torch.tensor([[0.0, 0, cell, cell]]))
    except (AssertionError, RuntimeError, ValueError) as error:
        raise UserError(
            f"model.backbone={backbone} can't take images of every size ({error}). Choose another."
        ) from error
    return model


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


def resumed(path: Path, config: Config, classes: tuple[str, ...]) -> Checkpoint:
    """The run's last checkpoint. Every change to the config is applied or refused."""
    checkpoint = load_checkpoint(path)
    changed = changed_keys(override(read_checkpoint(path)["config"]), config)
    fixed = [key for key in changed if key.startswith("model.") or key in FIXED_ON_RESUME]
    if not checkpoint.held_out:  # it has trained on every image, so none can be held out now
        fixed += ["data.val"] if not config.data.val else ["train.patience"] if config.train.patience else []
    if fixed or classes != checkpoint.classes:
        what = f"`{fixed[0]}` differs" if fixed else "the classes differ"
        raise UserError(f"Can't resume {path}: {what}. Undo that, or start a new run with train.init_from={path}.")
    if checkpoint.training is None:
        raise UserError(f"{path} has no training state to resume. Start a new run with train.init_from={path}.")
    if checkpoint.step > settled(config.train.steps):
        raise UserError(f"{path} is at step {checkpoint.step}, past train.steps={config.train.steps}. Raise that.")
    say(f"Resuming from step {checkpoint.step}" + (f", with new {', '.join(changed)}." if changed else "."))
    return checkpoint
