"""A trained network and all that it takes to use it, stored as tensors and plain data only."""

import pickle
from pathlib import Path
from typing import Any, Literal, Self

import torch
from pydantic import BaseModel, ConfigDict, Field, ValidationError
from torch import Tensor

from fastrcnn.config.loading import RECIPES_VERSION, Overrides, as_plain_data, changed_keys, flatten, override
from fastrcnn.config.schema import Config
from fastrcnn.data.file_kinds import file_kind
from fastrcnn.errors import UserError
from fastrcnn.migrations import FORMAT_VERSION, migrated
from fastrcnn.modeling.build import blank_network, describe_heads
from fastrcnn.modeling.description import ModelDescription
from fastrcnn.modeling.network import FastRCNN
from fastrcnn.system.storage import atomic_write

ALWAYS_AUTO = ("device", "precision", "test.max_detections")  # the other `auto` settings come from training data


class _Record(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, arbitrary_types_allowed=True)


class TrainingState(_Record):
    """What resuming needs besides the weights. Only `last.pt` has it."""

    optimizer: dict[str, dict[str, Tensor]]  # by weight name
    scaler: dict[str, Any]


class Selection(_Record):
    """What `best.pt` was chosen by."""

    coco_ap: float
    images: str  # a digest of those that were scored


class Checkpoint(_Record):
    description: ModelDescription
    model: dict[str, Tensor]  # the weights and the box statistics
    config: Config  # of its run. Its `model` section is stored only in the description
    made_by: Literal["train", "refit", "compress"] = "train"
    step: int = 0
    threshold: float | None = None  # the score with the best F1 in validation
    held_out: list[str] = []
    trained_on: list[str] = []
    training: TrainingState | None = None
    validation: Selection | None = None
    path: Path | None = Field(default=None, exclude=True)  # that it was read from
    recipes: int = RECIPES_VERSION  # of the bundled configs when its run began

    @property
    def classes(self) -> tuple[str, ...]:
        return self.description.classes

    def changed(self, **fields: Any) -> Self:
        return self.model_copy(update=fields)

    def with_weights_of(self, network: FastRCNN) -> Self:
        description = self.description.model_copy(update={"heads": describe_heads(network)})
        return self.changed(description=description, model=network.state_dict())

    def network(self, fc6_dtype: torch.dtype = torch.float32) -> FastRCNN:
        """On the CPU. For inference, fc6 can be read straight into the precision that it runs in, to save memory."""
        network = blank_network(self.description)
        for stage in network.stages:
            stage.fc6.to(fc6_dtype)
        try:
            network.load_state_dict(self.model)
        except RuntimeError as error:
            raise UserError(f"The weights in {self.path} don't fit its own description: {str(error)[:300]}") from error
        return network.eval()

    def configured(self, overrides: Overrides = ()) -> Self:
        """For use on this machine. Overrides may change anything but the network itself."""
        # Every machine has fp32, so a run that asked for it gives its figures again.
        precision = "fp32" if self.config.precision == "fp32" else "auto"
        stored = override(self.config, {"device": "auto", "precision": precision})
        config = override(stored, overrides)
        values = flatten(as_plain_data(config))
        for key in changed_keys(stored, config):
            if key.startswith("model.") or key == "data.classes":
                raise UserError(f"`{key}` is fixed by the checkpoint's weights. Train again to change it.")
            if values[key] == "auto" and key not in ALWAYS_AUTO:
                raise UserError(f"`{key}=auto` is worked out only for training. Give a value, or leave the key out.")
        if config.proposals.learned and not self.description.proposal_head:
            raise UserError("proposals.method=learned needs a checkpoint that was trained with it.")
        return self.changed(config=config)

    def save(self, path: Path) -> None:
        content = self.model_dump(exclude={"config", "description"})
        content["format_version"] = FORMAT_VERSION
        content["description"] = self.description.model_dump(mode="json")
        content["config"] = self.config.model_dump(mode="json", exclude={"model"})
        with atomic_write(path) as file:
            try:
                torch.save(content, file)
            except RuntimeError as error:  # torch hides a full disk behind its own error
                raise (error.__context__ if isinstance(error.__context__, OSError) else error) from None


def read_checkpoint(path: str | Path) -> Checkpoint:
    """Of any released format. Its tensors are mapped rather than read, so a look at one field is cheap."""
    content = _read_plain_data(Path(path))
    version = content["format_version"]
    if version not in range(1, FORMAT_VERSION + 1):
        raise UserError(f"{path} has checkpoint format {version}. Upgrade fastrcnn to read it.")
    try:
        content = migrated(content)
        content.pop("format_version", None)
        content["config"]["model"] = content["description"]["settings"]
        return Checkpoint.model_validate(content | {"path": path})
    except (KeyError, ValidationError) as error:
        raise UserError(f"{path} is not a whole checkpoint: {str(error)[:300]}") from error


def _read_plain_data(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise UserError(f"{path} is not a file. Give a checkpoint, such as a run folder's last.pt or best.pt.")
    try:
        content = torch.load(path, map_location="cpu", weights_only=True, mmap=True)
    except pickle.UnpicklingError as error:
        raise UserError(f"{path} holds pickled code or is damaged, so it was not loaded and nothing ran.") from error
    except Exception as error:  # a damaged archive fails in many ways
        kind = file_kind(path)
        cause = f"is {kind}, not" if kind and "checkpoint" not in kind else "is damaged or is not"
        raise UserError(f"{path} {cause} a checkpoint. Use one that `fastrcnn train` wrote.") from error
    if not isinstance(content, dict) or not {"format_version", "config", "model"} <= content.keys():
        raise UserError(f"{path} is not a fastrcnn checkpoint. A backbone's weights go in model.weights.")
    return content
