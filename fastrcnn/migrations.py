"""Brings a stored checkpoint up to the present format, one version at a time. Each step has a fixture in the tests."""

from typing import Any

import timm

from fastrcnn.modeling.backbones.timm_models import describe_architecture, is_resnet_or_vgg

FORMAT_VERSION = 2
Content = dict[str, Any]


def migrated(content: Content) -> Content:
    for version in range(content["format_version"], FORMAT_VERSION):
        content = MIGRATIONS[version](content)
    return content


def _from_format_1(content: Content) -> Content:
    config, heads, training = content["config"], content["heads"], content["training"]
    settings = config.pop("model")
    if config["test"]["max_detections"] >= 100:  # which is what `auto` became
        config["test"] |= {"max_detections": "auto", "usual_detections": config["test"]["max_detections"]}

    def renamed(by_name: dict[str, Any]) -> dict[str, Any]:
        if heads["regressor"] == "none":
            by_name = {name: value for name, value in by_name.items() if ".regressor." not in name}
        if settings["pooler"]["kind"] != "warp":
            return by_name
        moved = {f"pooler.{name}" if name.startswith("backbone.") else name: value for name, value in by_name.items()}
        return moved | {name: value for name, value in by_name.items() if name.startswith("backbone.normalise.")}

    description = {
        "classes": content["classes"],
        "settings": settings,
        "backbone": _format_1_backbone(settings["backbone"], content.pop("preprocessing")),
        "heads": heads,
    }
    return {
        "recipes": 1,
        "description": description,
        "model": renamed(content["model"]),
        "config": config,
        "made_by": _format_1_maker(content),
        "step": content["step"],
        "held_out": content["held_out"],
        "training": training and training | {"optimizer": renamed(training["optimizer"])},
        "validation": content["validation"],
    }


def _format_1_backbone(name: str, preprocessing: Content) -> Content:
    """It names only the source. A hub repository or a folder is read again unless it is named after a timm model."""
    last_part = name.rstrip("/").rpartition("/")[2]
    is_timms_own = name.startswith(("hf-hub:timm/", "hf_hub:timm/")) or not timm.is_model(name)
    architecture = describe_architecture(last_part if is_timms_own and timm.is_model(last_part) else name)
    stored = {"mean": preprocessing["mean"], "std": preprocessing["std"]}
    return architecture.model_dump() | stored | {"in_stages": is_resnet_or_vgg(architecture.name)}


def _format_1_maker(content: Content) -> str:
    """Only `train` stored a training state or a validation, and only `compress` set ranks."""
    if content["training"] or content["validation"]:
        return "train"
    return "compress" if content["heads"]["ranks"] else "refit"


MIGRATIONS = {1: _from_format_1}
