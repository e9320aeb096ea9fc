"""All that it takes to build a network again, apart from its weights. A checkpoint stores it."""

from typing import Any, Literal

from fastrcnn.config.schema import ModelConfig, Section


class Architecture(Section):
    """A timm model, so that building it needs neither the hub nor the folder that it came from."""

    name: str
    arguments: dict[str, Any] = {}  # noqa: RUF012
    mean: tuple[float, ...]
    std: tuple[float, ...]
    in_stages: bool  # whether it runs as a chain of stages, of which the frozen ones can be cached


class HeadKinds(Section):
    """What `refit` and `compress` change about every stage."""

    classifier: Literal["softmax", "svm"] = "softmax"
    regressor: Literal["none", "learned", "ridge"] = "learned"
    ranks: tuple[int, int] | None = None  # of fc6 and fc7, after truncated SVD


class ModelDescription(Section):
    classes: tuple[str, ...]
    settings: ModelConfig
    backbone: Architecture
    detail_backbone: Architecture | None = None
    proposal_head: bool = False
    heads: HeadKinds = HeadKinds()
