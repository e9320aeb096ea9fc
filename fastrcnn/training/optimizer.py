"""The optimiser and its learning-rate schedule."""

import math
from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.optim import SGD, AdamW, Optimizer

from fastrcnn.config.schema import TrainConfig
from fastrcnn.modeling.backbone import Backbone
from fastrcnn.modeling.layers import Float32Linear
from fastrcnn.modeling.network import FastRCNN
from fastrcnn.training.muon import MuonWithAdamW


@dataclass(frozen=True)
class Schedule:
    """From the number of finished steps to the next one's learning rate. Times are fractions of `steps`."""

    steps: int
    peak: float
    warmup: float = 0.0
    drops: tuple[float, ...] | None = None  # tenfold; without them, it falls along a cosine

    def __call__(self, step: int) -> float:
        rate = self.peak * min(1.0, (step + 1) / max(1.0, self.warmup * self.steps))
        if self.drops is None:
            return rate * (1 + math.cos(math.pi * step / self.steps)) / 2
        return rate * 0.1 ** sum(step >= round(drop * self.steps) for drop in self.drops)


class _Group(NamedTuple):
    lr_scale: float
    weight_decay: float
    orthogonalise: bool


def build_optimizer(model: FastRCNN, config: TrainConfig, fused: bool = True) -> Optimizer:
    """For every weight that trains. Each group's `lr_scale` multiplies the schedule's rate."""
    scales = _lr_scales(model, config.backbone_lr_scale)
    matrices = _hidden_matrices(model) if config.optimizer == "muon" else set()
    grouped: dict[_Group, list[nn.Parameter]] = defaultdict(list)
    for weight in model.parameters():
        if not weight.requires_grad:
            continue
        scale = scales.get(weight, 1.0)
        if weight.ndim == 1:
            grouped[_Group(scale * config.bias_lr_scale, 0.0, False)].append(weight)
        else:
            grouped[_Group(scale, config.weight_decay, weight in matrices)].append(weight)
    groups = [{"params": own} | group._asdict() for group, own in grouped.items()]
    if config.optimizer == "muon":
        return MuonWithAdamW(groups, config.lr, betas=(config.momentum, 0.99), foreach=True)
    if config.optimizer == "adamw":
        return AdamW(groups, config.lr, betas=(config.momentum, 0.999), fused=fused)
    optimizer = SGD(groups, config.lr, momentum=config.momentum, fused=fused)
    for own in grouped.values() if config.momentum else ():
        for weight in own:  # fused SGD leaves these uninitialised if fp16 overflows on the first step
            optimizer.state[weight]["momentum_buffer"] = torch.zeros_like(weight)
    return optimizer


def _lr_scales(model: FastRCNN, pretrained_scale: float) -> dict[Tensor, float]:
    """For the weights that don't learn at the schedule's own rate."""
    scales: dict[Tensor, float] = {}
    for module in model.modules():
        if isinstance(module, Backbone):
            scales |= dict.fromkeys(module.trained.parameters(), pretrained_scale)
    # A later stage's loss weighs half as much, to spare the shared layers; its own layers make that up.
    for index, stage in enumerate(model.stages):
        scales |= dict.fromkeys(stage.parameters(), 2**index)
    return scales


def _hidden_matrices(model: FastRCNN) -> set[Tensor]:
    """What Muon suits: not the output layers, whose rows are classes, nor a convolution of separate channels."""
    return {
        layer.weight
        for layer in model.modules()
        if (isinstance(layer, nn.Conv2d) and layer.groups == 1)
        or (isinstance(layer, nn.Linear) and not isinstance(layer, Float32Linear))
    }


def optimizer_state(model: FastRCNN, optimizer: Optimizer) -> dict[str, dict[str, Tensor]]:
    """By weight name, and without the settings: on a resume those come from the config."""
    return {name: optimizer.state[weight] for name, weight in model.named_parameters() if weight in optimizer.state}


def restore_optimizer(model: FastRCNN, optimizer: Optimizer, state: dict[str, dict[str, Tensor]]) -> None:
    for name, saved in state.items():
        weight = model.get_parameter(name)
        counted_on = weight.device if optimizer.defaults["fused"] else "cpu"  # or reading the step would wait for a GPU
        # A fused optimiser is silently wrong unless its state has the weight's memory layout.
        optimizer.state[weight] = {
            key: torch.empty_like(weight).copy_(value) if value.ndim else value.to(counted_on, copy=True)
            for key, value in saved.items()
        }
