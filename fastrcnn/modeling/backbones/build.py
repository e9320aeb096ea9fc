"""Builds the backbone that a config describes, from timm's models."""

from typing import Any, Literal

from torch import nn

from fastrcnn.config.schema import ModelConfig, resolved
from fastrcnn.errors import UserError
from fastrcnn.modeling.backbone import Backbone
from fastrcnn.modeling.backbones.fused import FusedBackbone
from fastrcnn.modeling.backbones.timm_stages import Stages, timm_stages
from fastrcnn.modeling.backbones.windows import Windowed
from fastrcnn.modeling.necks import FusionNeck, Projection, Pyramid

FROZEN_DETAIL_STRIDE, TRAINED_DETAIL_STRIDE = 8, 16
WINDOW_CELLS = 24  # attention over more costs more than it gives


def build_backbone(config: ModelConfig, model: Any, in_stages: bool, detail: Backbone | None = None) -> Backbone:
    pyramid = config.neck in ("fpn", "fusion")
    stages = timm_stages(model, resolved(config.stride), config.frozen_stages, pyramid, config.joined_depths, in_stages)
    if config.neck == "fusion":
        return _fused(config, model, stages, detail)
    if config.neck == "fpn":
        if stages.patch > 1:
            raise UserError("model.neck=fpn needs a backbone with maps of several strides: use model.neck=fusion.")
        return _plain(model, stages, Pyramid(stages.channels, config.neck_width), config.neck_width)
    if config.neck == "projection":
        return _plain(model, stages, Projection(stages.channels[-1], config.neck_width), config.neck_width)
    return _plain(model, stages, nn.Identity(), stages.channels[-1])


def build_detail_backbone(model: Any, frozen_stages: int | Literal["all"], in_stages: bool) -> Backbone:
    stride = FROZEN_DETAIL_STRIDE if frozen_stages == "all" else TRAINED_DETAIL_STRIDE
    stages = _after_the_crop(timm_stages(model, stride, frozen_stages, pyramid=True, in_stages=in_stages))
    return _plain(model, stages, nn.Identity(), stages.channels[-1])


def _plain(model: Any, stages: Stages, neck: nn.Module, channels: int) -> Backbone:
    mean, std = model.pretrained_cfg["mean"], model.pretrained_cfg["std"]
    backbone = Backbone(stages.frozen, stages.trained, neck, channels, stages.strides, mean, std, stages.patch)
    backbone.frozen_stride = stages.frozen_stride
    if isinstance(neck, nn.Identity):
        backbone.level_channels = stages.channels
    return backbone


def _after_the_crop(stages: Stages) -> Stages:
    """If any layers train, crops are cut from the pixels, so that those layers see real augmentation."""
    if not stages.trained:
        return stages
    frozen = [block.requires_grad_(False) for block in stages.frozen]
    return stages._replace(frozen=[], trained=frozen + stages.trained, frozen_stride=1)


def _in_windows(stages: Stages, stride: int) -> Stages:
    frozen, trained = (
        [Windowed(block, WINDOW_CELLS, stages.patch, stride) for block in blocks]
        for blocks in (stages.frozen, stages.trained)
    )
    return Stages([*frozen], [*trained], stages.channels, [stride], stride if frozen else 1)


def _fused(config: ModelConfig, model: Any, stages: Stages, detail: Backbone | None) -> Backbone:
    stages = _after_the_crop(_in_windows(stages, resolved(config.stride)) if stages.patch > 1 else stages)
    channels, strides, frozen_stride = stages.channels, stages.strides, stages.frozen_stride
    first_frozen_stride = min(frozen_stride, strides[0])
    if detail:
        channels, strides = detail.level_channels + channels, detail.strides + strides
        frozen_stride = max(frozen_stride, detail.frozen_stride)
        first_frozen_stride = min(detail.frozen_stride, detail.strides[0])
    neck = FusionNeck(channels, strides, config.neck_width)
    mean, std = model.pretrained_cfg["mean"], model.pretrained_cfg["std"]
    backbone = FusedBackbone(stages.frozen, stages.trained, neck, mean, std, first_frozen_stride, detail)
    backbone.frozen_stride, backbone.level_channels = frozen_stride, list(neck.level_widths)
    return backbone
