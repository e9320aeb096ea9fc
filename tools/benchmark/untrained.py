"""An untrained detector to time. Left alone, its scores would all be near 1 / K, and NMS would get all or nothing."""

import math
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from fastrcnn.config.loading import override
from fastrcnn.inference.build import build_pipeline
from fastrcnn.inference.detector import LOWEST_SCORE
from fastrcnn.modeling.stage import Stage
from fastrcnn.proposals.build import build_source
from fastrcnn.refit.stage_examples import StageExamples
from fastrcnn.system.devices import choose_runtime
from fastrcnn.training.build import build_validator
from fastrcnn.training.init_model import init_model
from tools.benchmark.workload import read_photos

CONFIDENT_ROIS = 0.1  # the share of RoIs that some class claims, which is about the share that lie on an object
LOGIT_SPREAD = 3.0
SAMPLED_EVERY = 10


@torch.no_grad()
def write(file: Path, settings: dict[str, Any], count: int, path: Path) -> None:
    """Write our checkpoint to `path`, and the same head for the peer beside it. Their backbones are both timm's."""
    photos, config = read_photos(file), override({}, settings)
    classes, runtime = photos.labelled.classes, choose_runtime(config.device)
    checkpoint, model = init_model(config, classes)
    pipeline = build_pipeline(model, config, runtime)
    validator = build_validator(config, build_source(config), runtime, None)
    examples = StageExamples(pipeline, validator, 0, photos.alike[:count], classes)
    sampled = examples.each(lambda candidates: candidates.proposals[::SAMPLED_EVERY], "Scoring")
    hidden = [examples.hidden(image, rois).float().cpu() for image, rois, _ in sampled]
    _spread_scores(model.stages[0].classifier, torch.cat(hidden))
    checkpoint.changed(model=model.state_dict()).save(path)
    torch.save(_peer_head(model.stages[0]), path.with_suffix(".head"))


def _spread_scores(classifier: nn.Linear, hidden: Tensor) -> None:
    classifier.weight.mul_(LOGIT_SPREAD / classifier(hidden).std(dim=0)[:, None])
    classifier.bias.sub_(classifier(hidden).mean(dim=0))
    just_confident = classifier(hidden)[:, 1:].amax(dim=1).quantile(1 - CONFIDENT_ROIS)
    classifier.weight[0], classifier.bias[0] = 0, just_confident + math.log(1 / LOWEST_SCORE - 1)


def _peer_head(stage: Stage) -> dict[str, Tensor]:
    head = {name: weight.detach() for name, weight in stage.named_parameters()}
    # Our pooled features have their channels last, and torchvision's have them first.
    return head | {"fc6.weight": head["fc6.weight"].unflatten(1, (49, -1)).mT.flatten(1)}
