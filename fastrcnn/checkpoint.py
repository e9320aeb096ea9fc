"""A trained network and all that it takes to use it, as tensors and plain data only."""

import pickle
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import torch

from fastrcnn.config.loading import Overrides, as_plain_data, changed_keys, flatten, override
from fastrcnn.config.schema import Config
from fastrcnn.errors import UserError
from fastrcnn.modeling.build import blank_network
from fastrcnn.modeling.network import FastRCNN
from fastrcnn.modeling.stage import HeadKinds
from fastrcnn.system.devices import choose_runtime
from fastrcnn.system.storage import atomic_write

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Checkpoint:
    config: Config
    classes: tuple[str, ...]
    model: FastRCNN  # its state includes the box statistics
    step: int = 0
    held_out: list[str] = field(default_factory=list)  # digests of the images of `data.train` kept from training
    training: dict[str, Any] | None = None  # what resuming needs, in `last.pt`
    validation: dict[str, Any] | None = None  # what it was chosen by, in `best.pt`

    @property
    def preprocessing(self) -> dict[str, Any]:
        backbone = self.model.backbone
        return {
            "mean": backbone.normalise.mean,
            "std": backbone.normalise.std,
            "short_sides": self.config.images.tested_short_sides,
            "long_side_limit": self.config.images.long_side_limit,
            "size_multiple": backbone.size_multiple,
        }

    def save(self, path: Path) -> None:
        content = {
            "format_version": FORMAT_VERSION,
            "config": as_plain_data(self.config),
            "classes": list(self.classes),
            "preprocessing": self.preprocessing,
            "heads": asdict(self.model.stages[0].kinds),
            "model": self.model.state_dict(),
            "step": self.step,
            "held_out": self.held_out,
            "training": self.training,
            "validation": self.validation,
        }
        with atomic_write(path) as file:
            try:
                torch.save(content, file)
            except RuntimeError as error:  # torch hides a full disk behind its own error
                raise (error.__context__ if isinstance(error.__context__, OSError) else error) from None


def load_checkpoint(path: str | Path, overrides: Overrides = (), *, inference_only: bool = False) -> Checkpoint:
    """The network comes on the CPU. Overrides may change anything but the network itself.

    With `inference_only`, fc6 is read straight into the precision that it runs in, to save memory.
    """
    content = read_checkpoint(Path(path))
    config = _config_here(content["config"], overrides, path)
    model = blank_network(config.model, len(content["classes"]), HeadKinds(**content["heads"]))
    for stage in model.stages if inference_only else ():
        stage.fc6.to(choose_runtime(config.device, config.precision).dtype)
    try:
        model.load_state_dict(content["model"])
    except RuntimeError as error:
        raise UserError(f"The weights in {path} don't fit its own config: {str(error)[:300]}") from error
    model.backbone.normalise.mean, model.backbone.normalise.std = (content["preprocessing"][k] for k in ("mean", "std"))
    extras = {key: content[key] for key in ("step", "held_out", "validation")}
    extras["training"] = None if inference_only else content["training"]
    return Checkpoint(config, tuple(content["classes"]), model.eval(), **extras)


def _config_here(settings: dict[str, Any], overrides: Overrides, path: str | Path) -> Config:
    # This may be another machine. Every one has fp32, so a run that asked for it gives its figures again.
    precision = "fp32" if settings["precision"] == "fp32" else "auto"
    stored = override(settings, {"device": "auto", "precision": precision})
    config = override(stored, overrides)
    values = flatten(as_plain_data(config))
    for key in changed_keys(stored, config):
        if key.startswith("model.") or key == "data.classes":
            raise UserError(f"`{key}` is fixed by the weights in {path}. Train again to change it.")
        if values[key] == "auto" and key != "precision":
            raise UserError(f"`{key}=auto` is worked out only for training. Give a value, or leave the key out.")
    return config


def read_checkpoint(path: Path) -> dict[str, Any]:
    """The stored data, mapped rather than read, so that a look at one field is cheap."""
    if not path.is_file():
        raise UserError(f"{path} is not a file. Give a checkpoint, such as a run folder's last.pt or best.pt.")
    try:
        content = torch.load(path, map_location="cpu", weights_only=True, mmap=True)
    except pickle.UnpicklingError as error:
        raise UserError(f"{path} holds pickled code or is damaged, so it was not loaded and nothing ran.") from error
    except Exception as error:  # a damaged archive fails in many ways
        raise UserError(f"{path} is damaged or is not a checkpoint. Use one that `fastrcnn train` wrote.") from error
    if not isinstance(content, dict) or not {"format_version", "config", "model"} <= content.keys():
        raise UserError(f"{path} is not a fastrcnn checkpoint. A backbone's weights go in model.weights.")
    if content["format_version"] != FORMAT_VERSION:
        raise UserError(f"{path} has checkpoint format {content['format_version']}. Upgrade fastrcnn to read it.")
    return content
