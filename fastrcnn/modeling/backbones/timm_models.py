"""Makes a `Backbone` from any timm model that gives feature maps."""

import difflib
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

import timm
import torch
from timm.models import FeatureListNet, load_checkpoint
from timm.models._features import FeatureGetterNet
from timm.models.resnet import ResNet
from timm.models.vgg import VGG
from torch import Tensor, nn

from fastrcnn.errors import UserError
from fastrcnn.modeling.backbone import Backbone, Block, Projection, Pyramid
from fastrcnn.modeling.backbones.fast_layers import fold_batch_norms, use_fast_attention

# What makes each family of transformers take images of any size.
ANY_SIZE: dict[str, dict[str, Any]] = {
    **{family: {"dynamic_img_size": True} for family in ("vision_transformer", "deit", "eva")},
    "swin_transformer": {"strict_img_size": False},
}


def load_timm_model(name: str, weights: str) -> nn.Module:
    """`weights` is `pretrained`, `random` or a file."""
    if ":" not in name and not timm.is_model(name):
        nearest = difflib.get_close_matches(name, timm.list_models(), n=1, cutoff=0)[0]
        raise UserError(
            f"model.backbone: timm has no model `{name}`. Did you mean `{nearest}`? A local file goes in model.weights."
        )
    options = next((own for family, own in ANY_SIZE.items() if timm.models.is_model_in_modules(name, [family])), {})
    if name.startswith("fbnetc_100"):  # timm sets this only when it loads the weights itself
        options = {"bn_eps": 1e-3}
    try:
        model = timm.create_model(name, pretrained=weights == "pretrained", **options)
        model.reset_classifier(0)  # type: ignore[operator]
        if weights not in ("pretrained", "random"):
            _load_local_weights(model, Path(weights))
    except Exception as error:  # the hub, safetensors, pickle and torch each raise their own
        raise UserError(
            f"Can't load the weights of model.backbone={name} from model.weights={weights}: {str(error)[:300]}\n"
            "Check the name and the network, or download the model's file and set model.weights to its path."
        ) from error
    if weights == "random":
        for layer in model.modules():
            if isinstance(layer, nn.BatchNorm2d):  # timm starts some at 0: frozen, they would shut their branch
                layer.weight.data.clamp_(min=0.25)
    return model


def _load_local_weights(model: nn.Module, path: Path) -> None:
    # Not strict, because the file may hold a classifier that the detector has no use for.
    missing = load_checkpoint(model, str(path), strict=False, weights_only=True).missing_keys
    if missing:
        raise ValueError(f"the file lacks {len(missing)} of the model's tensors, such as {missing[0]}")


def pretrained_fc_layers(model: nn.Module) -> tuple[Any, Any] | None:
    """VGG's fc6 and fc7, which timm holds as convolutions."""
    return (model.pre_logits.fc1, model.pre_logits.fc2) if isinstance(model, VGG) else None


def timm_backbone(
    model: Any,
    stride: int,
    frozen_stages: int | Literal["all"],
    neck: str = "none",
    neck_width: int = 256,
    joined_depths: int = 1,
) -> Backbone:
    stages = _stages_up_to(model, stride)
    used = [stage for stage in stages if stage["reduction"] >= 4] if neck == "fpn" else stages[-1:]
    if len({stage["reduction"] for stage in used}) < len(used):
        raise UserError("model.neck=fpn needs a backbone with maps of several strides: use model.neck=projection.")
    frozen_count = len(stages) if frozen_stages == "all" else min(frozen_stages, len(stages))
    channels = [stage["num_chs"] for stage in used]
    for layer in model.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.requires_grad_(False)
    if isinstance(model, ResNet | VGG):
        blocks = _sequential_blocks(model, len(stages), len(used))
        frozen, trained = blocks[:frozen_count], blocks[frozen_count:]
    else:
        taps = list(range(len(stages)))[-len(used) :] if neck == "fpn" else _spaced_depths(stages, joined_depths)
        if joined := len(taps) > len(used):
            channels = [sum(stages[tap]["num_chs"] for tap in taps)]
        whole = [Block(_FeatureMaps(model, taps, joined))]
        _freeze(model, stages[:frozen_count])
        frozen, trained = (whole, []) if frozen_count == len(stages) else ([], whole)
    necks: dict[str, Callable[[], nn.Module]] = {
        "none": nn.Identity,
        "projection": lambda: Projection(channels[-1], neck_width),
        "fpn": lambda: Pyramid(channels, neck_width),
    }
    return Backbone(
        frozen,
        trained,
        necks[neck](),
        channels[-1] if neck == "none" else neck_width,
        [stage["reduction"] for stage in used],
        model.pretrained_cfg["mean"],
        model.pretrained_cfg["std"],
        size_multiple=used[-1]["reduction"] if getattr(model, "dynamic_img_size", False) else 1,
    )


def _stages_up_to(model: Any, stride: int) -> list[dict[str, Any]]:
    if not isinstance(model, VGG) and not hasattr(model, "forward_intermediates"):
        raise UserError("model.backbone: timm gives no intermediate feature maps for this model. Choose another.")
    stages = [stage for stage in model.feature_info if stage["reduction"] <= stride]
    if not stages:
        raise UserError(f"model.stride: the backbone's finest map has stride {model.feature_info[0]['reduction']}.")
    return stages


def _sequential_blocks(model: nn.Module, count: int, outputs: int) -> list[Block]:
    """One block a stage, for the models that are a plain chain, so that any prefix of them can be cached."""
    fold_batch_norms(model)
    chain = FeatureListNet(model, out_indices=tuple(range(count)), flatten_sequential=isinstance(model, VGG))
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
        use_fast_attention(model)

    def forward(self, images: Tensor) -> list[Tensor]:
        maps = list(super().forward(images))
        return [torch.cat(maps, dim=1)] if self.joined else maps
