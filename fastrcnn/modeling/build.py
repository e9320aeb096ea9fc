"""Builds the network that a description gives."""

import torch
from torch import nn

from fastrcnn.config.schema import Config, ModelConfig
from fastrcnn.modeling.backbone import Backbone
from fastrcnn.modeling.backbones.build import build_backbone, build_detail_backbone
from fastrcnn.modeling.backbones.timm_models import describe_architecture, load_timm_model, pretrained_fc_layers
from fastrcnn.modeling.description import HeadKinds, ModelDescription
from fastrcnn.modeling.network import FastRCNN
from fastrcnn.modeling.poolers import POOLERS, Pooler, RoiExtractor
from fastrcnn.modeling.proposal_head import ProposalHead
from fastrcnn.modeling.roi_convolutions import RoiConvolutions
from fastrcnn.modeling.stage import Stage
from fastrcnn.modeling.two_level_features import TwoLevelPooler
from fastrcnn.modeling.variants.corner_targets import AbsoluteStage, CornerCoder, NormalisedStage
from fastrcnn.modeling.variants.refitted_layers import LowRankLinear, RidgeRegressor, SvmClassifier
from fastrcnn.modeling.variants.warped_crops import WarpedCrops, pixels_only
from fastrcnn.ops.box_coder import BoxCoder

TARGETS: dict[str, tuple[type[Stage], type[BoxCoder]]] = {
    "deltas": (Stage, BoxCoder),
    "absolute": (AbsoluteStage, CornerCoder),
    "normalised": (NormalisedStage, CornerCoder),
}
DEFAULT_HEAD_WIDTH = 1024
PROPOSAL_TOWER_WIDTH = 128


def describe_network(config: Config, classes: tuple[str, ...]) -> ModelDescription:
    """A new one."""
    detail = config.model.detail_backbone if config.model.neck == "fusion" else None
    return ModelDescription(
        classes=classes,
        settings=config.model,
        backbone=describe_architecture(config.model.backbone),
        detail_backbone=describe_architecture(detail, "model.detail_backbone") if detail else None,
        proposal_head=config.proposals.learned,
        heads=HeadKinds(regressor="learned" if config.model.box.weight else "none"),
    )


def describe_heads(network: FastRCNN) -> HeadKinds:
    stage = network.stages[0]
    ranks = None
    if isinstance(stage.fc6, LowRankLinear) and isinstance(stage.fc7, LowRankLinear):
        ranks = stage.fc6.rank, stage.fc7.rank
    return HeadKinds(
        classifier="svm" if isinstance(stage.classifier, SvmClassifier) else "softmax",
        regressor="ridge" if isinstance(stage.regressor, RidgeRegressor) else "learned" if stage.regressor else "none",
        ranks=ranks,
    )


def build_network(description: ModelDescription, pretrained: bool = True) -> FastRCNN:
    """With the backbone's weights that its settings name, if `pretrained`."""
    config = description.settings
    weights = config.weights if pretrained else "random"
    source = load_timm_model(config.backbone, weights, description.backbone)
    fc_layers = pretrained_fc_layers(source) if config.head_width is None else None
    backbone = build_backbone(config, source, description.backbone.in_stages, _detail(description, weights))
    extractor = _extractor(config, backbone)
    width = fc_layers[1].out_channels if fc_layers else config.head_width or DEFAULT_HEAD_WIDTH
    stages = [
        _stage(description, index, extractor.bins, backbone.channels, width) for index in range(len(config.stages))
    ]
    if fc_layers and weights != "random" and fc_layers[0].weight[0].numel() == extractor.bins * backbone.channels:
        for stage in stages:
            _copy_convolution(fc_layers[0], stage.fc6)
            _copy_convolution(fc_layers[1], stage.fc7)
    proposal_head = None
    if description.proposal_head:
        proposal_head = ProposalHead(backbone.level_channels, None if config.neck == "fusion" else PROPOSAL_TOWER_WIDTH)
    shared = pixels_only(backbone) if isinstance(extractor, WarpedCrops) else backbone
    return FastRCNN(shared, extractor, stages, proposal_head)


def blank_network(description: ModelDescription) -> FastRCNN:
    """For weights that are about to be loaded: drawing random ones first takes seconds for the large backbones."""
    with torch.device("meta"):
        network = build_network(description, pretrained=False)
    stored = network.state_dict()
    if any(name not in stored for name, _ in network.named_buffers()):  # tables that only building fills
        return build_network(description, pretrained=False)
    return network.to_empty(device="cpu")


def _detail(description: ModelDescription, main_weights: str) -> Backbone | None:
    config, architecture = description.settings, description.detail_backbone
    if not (config.detail_backbone and architecture):
        return None
    weights = "random" if main_weights == "random" else config.detail_weights
    source = load_timm_model(config.detail_backbone, weights, architecture, "model.detail_weights")
    return build_detail_backbone(source, config.detail_frozen_stages, architecture.in_stages)


def _extractor(config: ModelConfig, backbone: Backbone) -> RoiExtractor:
    pooler = config.pooler
    if pooler.kind == "warp":
        return WarpedCrops(backbone, pooler.warp_side, pooler.size, pooler.context)
    op, grids = POOLERS[pooler.kind]
    levels = 1 if config.neck == "fusion" else None
    extractor = Pooler(op, grids or (pooler.size,), pooler.context, config.box.origin == "cells", levels)
    return TwoLevelPooler(extractor, _coarse_grid(config)) if _coarse_grid(config) else extractor


def _coarse_grid(config: ModelConfig) -> int:
    return config.pooler.coarse_size if config.neck == "fusion" else 0


def _stage(description: ModelDescription, index: int, bins: int, channels: int, width: int) -> Stage:
    config, classes, heads = description.settings, len(description.classes), description.heads
    stage_type, coder_type = TARGETS[config.box.targets]
    fixed_stds = config.stages[index].stds or tuple(std / (index + 1) for std in (0.1, 0.1, 0.2, 0.2))
    stds = (1.0,) * 4 if config.box.standardise == "off" else fixed_stds
    coder = coder_type(classes + 1 if config.box.class_specific else 1, stds)
    features = bins * channels + _coarse_grid(config) ** 2 * config.neck_width
    stage = stage_type(features, classes, width, config.dropout, tuple(config.stages[index].iou), coder)
    if config.head_convolutions:
        stage.convolutions = RoiConvolutions(config.pooler.size, channels, config.head_convolutions // 2)
    if heads.ranks:
        stage.fc6 = LowRankLinear(features, heads.ranks[0], width)
        stage.fc7 = LowRankLinear(width, heads.ranks[1], width)
    if heads.classifier == "svm":
        stage.classifier = SvmClassifier(width, stage.classifier.out_features)
    if heads.regressor != "learned":
        stage.regressor = RidgeRegressor(features, coder.std.numel()) if heads.regressor == "ridge" else None
    return stage


@torch.no_grad()
def _copy_convolution(conv: nn.Conv2d, linear: nn.Module) -> None:
    weight = conv.weight.permute(0, 2, 3, 1)  # pooled features have their channels last
    linear.get_parameter("weight").view(weight.shape).copy_(weight)
    linear.get_parameter("bias").copy_(conv.get_parameter("bias"))
