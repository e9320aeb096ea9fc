"""Loads timm's models, with their pretrained weights or without."""

import difflib
from pathlib import Path
from typing import Any

import timm
from timm.models import load_model_config_from_hf, load_state_dict, parse_model_name
from timm.models._hub import load_model_config_from_path
from timm.models.vgg import VGG
from torch import Tensor, nn

from fastrcnn.errors import UserError
from fastrcnn.modeling.description import Architecture
from fastrcnn.system.console import say

# What makes each family of transformers take images of any size.
ANY_SIZE: dict[str, dict[str, Any]] = {
    **{family: {"dynamic_img_size": True} for family in ("vision_transformer", "deit", "eva")},
    "swin_transformer": {"strict_img_size": False},
}
# The families in which each stage feeds only the next.
CHAINS = ("resnet", "vgg", "convnext", "efficientnet", "mobilenetv3", "regnet", "vision_transformer")
TORCHVISION_VGG_LAYERS = {"classifier.0": "pre_logits.fc1", "classifier.3": "pre_logits.fc2"}


def describe_architecture(source: str, key: str = "model.backbone") -> Architecture:
    """`source` is a timm name, `hf-hub:REPOSITORY` or `local-dir:FOLDER`."""
    if ":" not in source and not timm.is_model(source):
        nearest = difflib.get_close_matches(source, timm.list_models(), n=1, cutoff=0)[0]
        raise UserError(
            f"{key}: timm has no model `{source}`. Did you mean `{nearest}`? A local file goes in model.weights."
        )
    try:
        kind, place = parse_model_name(source)
        if kind:
            read = load_model_config_from_hf if kind == "hf-hub" else load_model_config_from_path
            settings, name, arguments = read(place)
        else:
            settings, name, arguments = (timm.get_pretrained_cfg(source) or timm.models.PretrainedCfg()), source, {}
            settings = settings.to_dict()
    except Exception as error:  # the hub, JSON and timm each raise their own
        raise UserError(f"Can't read {key}={source}: {str(error)[:300]}\nCheck the name and connection.") from error
    settings = timm.models.PretrainedCfg().to_dict() | settings
    in_stages = timm.models.is_model_in_modules(name, CHAINS)
    return Architecture(name=name, arguments=arguments, mean=settings["mean"], std=settings["std"], in_stages=in_stages)


def is_resnet_or_vgg(name: str) -> bool:
    return timm.models.is_model_in_modules(name, ("resnet", "res2net", "resnest", "sknet", "vgg"))


def load_timm_model(
    source: str, weights: str, architecture: Architecture | None = None, key: str = "model.weights"
) -> nn.Module:
    """`weights` is `pretrained`, `random` or a file. Only pretrained weights need `source` to be at hand."""
    architecture = architecture or describe_architecture(source)
    name = architecture.name
    options = next((own for family, own in ANY_SIZE.items() if timm.models.is_model_in_modules(name, [family])), {})
    if name.startswith("fbnetc_100"):  # timm sets this only when it loads the weights itself
        options = {"bn_eps": 1e-3}
    try:
        pretrained = weights == "pretrained"
        if pretrained:
            say(f"Loading the pretrained {source}, which is downloaded the first time.")
        model: Any = timm.create_model(source if pretrained else name, pretrained, **architecture.arguments | options)
        model.reset_classifier(0)
        if weights not in ("pretrained", "random"):
            _load_local_weights(model, Path(weights))
    except Exception as error:  # the hub, safetensors, pickle and torch each raise their own
        raise UserError(
            f"Can't load the weights of {source} from {key}={weights}: {str(error)[:300]}\n"
            f"Check the name and your connection, or download the model's file and set {key} to its path."
        ) from error
    model.pretrained_cfg |= {"mean": architecture.mean, "std": architecture.std}
    if weights == "random":
        for layer in model.modules():
            if isinstance(layer, nn.BatchNorm2d):  # timm starts some at 0: frozen, they would shut their branch
                layer.weight.data.clamp_(min=0.25)
    return model


def pretrained_fc_layers(model: nn.Module) -> tuple[Any, Any] | None:
    """VGG's fc6 and fc7, which timm holds as convolutions."""
    return (model.pre_logits.fc1, model.pre_logits.fc2) if isinstance(model, VGG) else None


def _load_local_weights(model: nn.Module, path: Path) -> None:
    weights = load_state_dict(str(path), weights_only=True)
    if isinstance(model, VGG):
        weights |= _torchvision_fc_layers(model, weights)
    # Not strict, because the file may hold a classifier that the detector has no use for.
    missing = model.load_state_dict(weights, strict=False).missing_keys
    if missing:
        raise ValueError(f"the file lacks {len(missing)} of the model's tensors, such as {missing[0]}")


def _torchvision_fc_layers(model: VGG, weights: dict[str, Tensor]) -> dict[str, Tensor]:
    renamed = {}
    for name, tensor in weights.items():
        layer, _, kind = name.rpartition(".")
        if layer in TORCHVISION_VGG_LAYERS:
            new_name = f"{TORCHVISION_VGG_LAYERS[layer]}.{kind}"
            renamed[new_name] = tensor.reshape(model.get_parameter(new_name).shape)
    return renamed
