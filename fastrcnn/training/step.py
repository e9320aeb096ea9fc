"""One training step."""

import warnings
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from fastrcnn.config.schema import Config, TrainConfig
from fastrcnn.modeling.loss import DetectionLoss, Losses
from fastrcnn.modeling.mining import hardest_rois
from fastrcnn.modeling.network import FastRCNN
from fastrcnn.system import distributed
from fastrcnn.training.encoding import Encoder
from fastrcnn.training.examples import Example
from fastrcnn.training.optimizer import (
    build_optimizer,
    learning_rate,
    optimizer_state,
    restore_optimizer,
    update_during_backward,
)


class Trainer:
    def __init__(self, model: FastRCNN, encoder: Encoder, config: Config) -> None:
        self.model, self.config, self.runtime = model, config, encoder.runtime
        self.step = 0  # finished so far
        self.optimizer = build_optimizer(model, config.train)
        self.scaler = torch.GradScaler(self.runtime.device.type, enabled=self.runtime.dtype == torch.float16)
        # Dividing by the mean RoI count makes the mean of the ranks' gradients that of the whole batch.
        loss = DetectionLoss(config.model.box.loss, config.model.box.weight, distributed.mean)
        self._objective = _Objective(model, encoder, loss, config.sampling.hard_examples)
        self._synchronised: nn.Module = self._objective
        if distributed.world_size() > 1:
            # Newer versions of torch deprecate `broadcast_buffers`, for an argument that the older ones lack.
            with warnings.catch_warnings(action="ignore", category=FutureWarning):
                self._synchronised = DistributedDataParallel(
                    self._objective, broadcast_buffers=False, gradient_as_bucket_view=True, static_graph=True
                )
        elif _is_plain_sgd(config.train) and not self.scaler.is_enabled():
            update_during_backward(model, self.optimizer)

    def train_on(self, batch: Sequence[Example]) -> Losses:
        self._begin_step()
        with self.runtime.autocast():
            total = self._synchronised(batch)
        self.scaler.scale(total).backward()
        if self.config.train.clip_norm:
            self.scaler.unscale_(self.optimizer)
            nn.utils.clip_grad_norm_(self.model.parameters(), self.config.train.clip_norm)
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.step += 1
        return self._objective.latest

    def state(self) -> dict[str, Any]:
        return {"optimizer": optimizer_state(self.model, self.optimizer), "scaler": self.scaler.state_dict()}

    def restore(self, step: int, state: dict[str, Any]) -> None:
        self.step = step
        restore_optimizer(self.model, self.optimizer, state["optimizer"])
        if state["scaler"]:
            self.scaler.load_state_dict(state["scaler"])

    def _begin_step(self) -> None:
        # Seeding each step leaves no generator state to save.
        torch.manual_seed(hash((self.config.seed, self.step, distributed.rank())))
        self.optimizer.zero_grad()
        for group in self.optimizer.param_groups:
            group["lr"] = learning_rate(self.config.train, self.step) * group["lr_scale"]


def _is_plain_sgd(config: TrainConfig) -> bool:
    return config.optimizer == "sgd" and config.momentum > 0 and not config.clip_norm


class _Objective(nn.Module):
    """All that a step differentiates, as the one module with one output that DistributedDataParallel wants."""

    latest: Losses

    def __init__(self, model: FastRCNN, encoder: Encoder, loss: DetectionLoss, hard_examples: int | None) -> None:
        super().__init__()
        self.model, self.encoder, self.loss, self.hard_examples = model.train(), encoder, loss, hard_examples

    def forward(self, batch: Sequence[Example]) -> Tensor:
        images = self.encoder.encode(self.model, [example.view for example in batch])
        rois, truths = [example.rois for example in batch], [example.truth for example in batch]
        if count := self.hard_examples:
            rois = [hardest_rois(self.model, *each, count) for each in zip(images, rois, truths, strict=True)]
            torch.clear_autocast_cache()  # weights that were cast without a gradient must not be reused
        self.latest = self.loss(self.model, images, rois, truths)
        return self.latest.total
