"""Cuts a timm model into a frozen part and a part that trains."""

from typing import Any, Literal, NamedTuple

import torch
from timm.models import FeatureListNet
from timm.models._features import FeatureGetterNet
from timm.models.mobilenetv3 import MobileNetV3
from timm.models.resnet import ResNet
from timm.models.vgg import VGG
from timm.models.vision_transformer import VisionTransformer
from torch import Tensor, nn

from fastrcnn.errors import UserError
from fastrcnn.modeling.backbone import Block
from fastrcnn.modeling.backbones.fast_layers import fold_batch_norms, use_fast_layers
from fastrcnn.modeling.backbones.split_transformer import FirstBlocks, LastBlocks

FINEST_LEVEL = 4  # the stride of a pyramid's first map


class Stages(NamedTuple):
    frozen: list[nn.Module]
    trained: list[nn.Module]
    channels: list[int]  # of each map that comes out
    strides: list[int]
    frozen_stride: int  # of the coarsest frozen map; 1 where only the pixels are
    patch: int = 1  # a transformer's, which the sides of its input are multiples of


def timm_stages(
    model: Any,
    stride: int,
    frozen_stages: int | Literal["all"],
    pyramid: bool = False,
    joined_depths: int = 1,
    in_stages: bool = False,
) -> Stages:
    """The model up to `stride`. It gives its last map or, for a `pyramid`, one of every stride."""
    stages = _stages_up_to(model, stride)
    last_of_stride = {stage["reduction"]: index for index, stage in enumerate(stages)}
    taps = [index for own, index in last_of_stride.items() if own >= FINEST_LEVEL] if pyramid else []
    taps = taps or [len(stages) - 1]
    channels, strides = [stages[tap]["num_chs"] for tap in taps], [stages[tap]["reduction"] for tap in taps]
    frozen_count = len(stages) if frozen_stages == "all" else min(frozen_stages, len(stages))
    for layer in model.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.requires_grad_(False)
    depths = _spaced_depths(stages, joined_depths) if len(taps) == 1 else taps
    patch = strides[-1] if getattr(model, "dynamic_img_size", False) else 1
    one_plain_map = type(model) is VisionTransformer and not pyramid and len(depths) == 1
    if in_stages and one_plain_map and 0 < frozen_count < len(stages):
        use_fast_layers(model)
        last_blocks = LastBlocks(model, frozen_count, len(stages))  # before `FirstBlocks` cuts them off
        return Stages([Block(FirstBlocks(model, frozen_count))], [Block(last_blocks)], channels, strides, patch, patch)
    if in_stages and patch == 1 and len(last_of_stride) == len(stages):
        blocks = _chain(model, len(stages), len(taps))
    else:
        joined = len(depths) > len(taps)
        channels = [sum(stages[depth]["num_chs"] for depth in depths)] if joined else channels
        _freeze(model, stages[:frozen_count])
        blocks = [Block(_FeatureMaps(model, depths, joined))]
        frozen_count = 1 if frozen_count == len(stages) else 0
    frozen_stride = strides[-1] if frozen_count == len(blocks) else stages[frozen_count - 1]["reduction"]
    return Stages(
        blocks[:frozen_count], blocks[frozen_count:], channels, strides, frozen_stride if frozen_count else 1, patch
    )


def _stages_up_to(model: Any, stride: int) -> list[dict[str, Any]]:
    if not isinstance(model, VGG) and not hasattr(model, "forward_intermediates"):
        raise UserError("model.backbone: timm gives no intermediate feature maps for this model. Choose another.")
    stages = [stage for stage in model.feature_info if stage["reduction"] <= stride]
    if not stages:
        raise UserError(f"model.stride: the backbone's finest map has stride {model.feature_info[0]['reduction']}.")
    return stages


def _chain(model: nn.Module, count: int, outputs: int) -> list[nn.Module]:
    """One block a stage, so that any prefix of them can be cached."""
    if isinstance(model, ResNet | VGG | MobileNetV3):
        fold_batch_norms(model)
    chain = FeatureListNet(model, out_indices=tuple(range(count)), flatten_sequential=not isinstance(model, ResNet))
    groups: list[list[nn.Module]] = [[]]
    for name, layer in chain.items():
        groups[-1].append(layer)
        if name in chain.return_layers:
            groups.append([])
    return [Block(nn.Sequential(*groups[index]), keep_input=index > count - outputs) for index in range(count)]


def _spaced_depths(stages: list[dict[str, Any]], count: int) -> list[int]:
    """Up to `count` evenly spaced stages with the last one's stride, ending with it."""
    alike = [index for index, stage in enumerate(stages) if stage["reduction"] == stages[-1]["reduction"]]
    return sorted(alike[:: -max(1, len(alike) // count)][:count])


def _freeze(model: nn.Module, stages: list[dict[str, Any]]) -> None:
    """All up to the end of `stages`."""
    if stages:
        last_frozen = [*model.get_submodule(stages[-1]["module"]).parameters()]
        for parameter in model.parameters() if last_frozen else ():
            parameter.requires_grad_(False)
            if parameter is last_frozen[-1]:
                break


class _FeatureMaps(FeatureGetterNet):
    def __init__(self, model: nn.Module, taps: list[int], joined: bool) -> None:
        super().__init__(model, out_indices=tuple(taps), norm=True)
        self.joined = joined
        use_fast_layers(model)

    def forward(self, images: Tensor) -> list[Tensor]:
        maps = list(super().forward(images))
        return [torch.cat(maps, dim=1)] if self.joined else maps
