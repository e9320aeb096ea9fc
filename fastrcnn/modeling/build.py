"""Builds the network that a config describes."""

from typing import Any

import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from fastrcnn.config.schema import ModelConfig
from fastrcnn.modeling.backbone import Backbone
from fastrcnn.modeling.backbones.timm_models import load_timm_model, pretrained_fc_layers, timm_backbone
from fastrcnn.modeling.network import FastRCNN, WarpedRCNN
from fastrcnn.modeling.poolers import POOLERS, Pooler
from fastrcnn.modeling.stage import HeadKinds, Stage
from fastrcnn.ops.box_coder import BoxCoder

# The nearest area to this is the FPN paper's rule: the level on which a box's side spans 14 to 28 cells.
FPN_IDEAL_CELLS = (14**2 + 28**2) / 2


def build_network(config: ModelConfig, classes: int, kinds: HeadKinds | None = None) -> FastRCNN:
    kinds = kinds or HeadKinds(regressor="learned" if config.box.weight else "none")
    source = load_timm_model(config.backbone, config.weights)
    fc_layers = pretrained_fc_layers(source) if config.head_width is None else None
    backbone = timm_backbone(
        source, config.stride, config.frozen_stages, config.neck, config.neck_width, config.joined_depths
    )
    pooler = _build_pooler(config, backbone)
    features, width = pooler.bins * backbone.channels, fc_layers[1].out_channels if fc_layers else config.head_width
    stages = [
        Stage(features, classes, width or 1024, config.dropout, tuple(stage.iou), _coder(config, index, classes), kinds)
        for index, stage in enumerate(config.stages)
    ]
    if fc_layers and config.weights != "random" and not kinds.ranks and fc_layers[0].weight[0].numel() == features:
        for stage in stages:
            _copy_convolution(fc_layers[0], stage.fc6)
            _copy_convolution(fc_layers[1], stage.fc7)
    if config.pooler.kind == "warp":
        return WarpedRCNN(backbone, pooler, stages, config.pooler.warp_side)
    return FastRCNN(backbone, pooler, stages)


def blank_network(config: ModelConfig, classes: int, kinds: HeadKinds) -> FastRCNN:
    """For weights that are about to be loaded: drawing random ones first takes seconds for the large backbones."""
    with _SkipRandomFills():
        return build_network(config.model_copy(update={"weights": "random"}), classes, kinds)


class _SkipRandomFills(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        if name in ("uniform_", "normal_", "kaiming_uniform_", "erfinv_"):
            tensor = args[0] if args else kwargs["tensor"]
            # torch's truncated normal draws into a new tensor until all its values are in range.
            return tensor.zero_() if name == "normal_" and not isinstance(tensor, nn.Parameter) else tensor
        return func(*args, **(kwargs or {}))


def _build_pooler(config: ModelConfig, backbone: Backbone) -> Pooler:
    op, grids = POOLERS[config.pooler.kind]
    ideal_cells = FPN_IDEAL_CELLS if config.neck == "fpn" else (224 / backbone.strides[0]) ** 2
    return Pooler(op, grids or (config.pooler.size,), config.pooler.context, ideal_cells)


def _coder(config: ModelConfig, index: int, classes: int) -> BoxCoder:
    fixed = config.stages[index].stds or tuple(std / (index + 1) for std in (0.1, 0.1, 0.2, 0.2))
    stds = (1.0,) * 4 if config.box.standardise == "off" else fixed
    return BoxCoder(classes + 1 if config.box.class_specific else 1, stds, config.box.targets)


@torch.no_grad()
def _copy_convolution(conv: nn.Conv2d, linear: nn.Module) -> None:
    weight = conv.weight.permute(0, 2, 3, 1)  # pooled features have their channels last
    linear.get_parameter("weight").view(weight.shape).copy_(weight)
    linear.get_parameter("bias").copy_(conv.get_parameter("bias"))
