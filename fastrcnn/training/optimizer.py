"""The optimiser and its learning-rate schedule."""

import math
from collections import defaultdict
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import SGD, AdamW, Optimizer
from torch.optim.sgd import sgd

from fastrcnn.config.schema import TrainConfig, settled
from fastrcnn.modeling.network import FastRCNN
from fastrcnn.ops.blockwise_linear import BlockwiseLinear

SGD_SETTINGS = ("lr", "momentum", "weight_decay", "dampening", "nesterov", "maximize", "fused")


def build_optimizer(model: FastRCNN, config: TrainConfig, fused: bool = True) -> Optimizer:
    grouped: dict[tuple[float, float], list[nn.Parameter]] = defaultdict(list)
    parts: list[tuple[nn.Module, float]] = [
        (model.backbone.trained, config.backbone_lr_scale),
        (model.backbone.neck, 1),
    ]
    # A later stage's loss weighs half as much, to spare the shared layers; its own layers make that up.
    for part, scale in parts + [(stage, 2**index) for index, stage in enumerate(model.stages)]:
        for weight in part.parameters():
            if weight.requires_grad:
                key = (scale * config.bias_lr_scale, 0.0) if weight.ndim == 1 else (scale, config.weight_decay)
                grouped[key].append(weight)
    groups = [{"params": own, "lr_scale": scale, "weight_decay": decay} for (scale, decay), own in grouped.items()]
    if config.optimizer == "adamw":
        return AdamW(groups, config.lr, betas=(config.momentum, 0.999), fused=fused)
    optimizer = SGD(groups, config.lr, momentum=config.momentum, fused=fused)
    for own in grouped.values() if config.momentum else ():
        for weight in own:  # fused SGD leaves these uninitialised if fp16 overflows on the first step
            optimizer.state[weight]["momentum_buffer"] = torch.zeros_like(weight)
    return optimizer


def update_during_backward(model: FastRCNN, optimizer: Optimizer) -> None:
    """Large layers take SGD's step block by block, while the gradient is in the cache. VGG16's fc6 is 0.4 GB.

    Only for steps in which nothing comes between the backward pass and the optimiser.
    """
    groups = {weight: group for group in optimizer.param_groups for weight in group["params"]}

    def update_rows(weight: Tensor, rows: slice, gradient: Tensor) -> None:
        settings = {key: groups[weight][key] for key in SGD_SETTINGS}
        momentum = optimizer.state[weight]["momentum_buffer"]
        sgd([weight.detach()[rows]], [gradient.float()], [momentum[rows]], **settings)

    for layer in model.modules():
        if isinstance(layer, BlockwiseLinear):
            layer.update_rows = partial(update_rows, layer.weight)


def learning_rate(config: TrainConfig, step: int) -> float:
    """The rate for the update that follows `step` finished ones."""
    steps = settled(config.steps)
    warmth = min(1.0, (step + 1) / max(1.0, config.warmup * steps))
    if config.schedule == "cosine":
        return config.lr * warmth * (1 + math.cos(math.pi * step / steps)) / 2
    return config.lr * warmth * 0.1 ** sum(step >= round(drop * steps) for drop in config.lr_drops)


def optimizer_state(model: FastRCNN, optimizer: Optimizer) -> dict[str, dict[str, Any]]:
    """By weight name, and without the settings: on a resume those come from the config."""
    return {name: optimizer.state[weight] for name, weight in model.named_parameters() if weight in optimizer.state}


def restore_optimizer(model: FastRCNN, optimizer: Optimizer, state: dict[str, dict[str, Any]]) -> None:
    for name, saved in state.items():
        weight = model.get_parameter(name)
        # A fused optimiser is silently wrong unless its state has the weight's memory layout.
        optimizer.state[weight] = {
            key: torch.empty_like(weight).copy_(value) if value.ndim else value.to(weight.device, copy=True)
            for key, value in saved.items()
        }
