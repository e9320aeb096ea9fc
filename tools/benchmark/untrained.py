"""An untrained detector to time. Left alone, its scores would all be near 1 / K, and NMS would get all or nothing."""

import math
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from fastrcnn.checkpoint import Checkpoint
from fastrcnn.config.loading import override
from fastrcnn.inference.detector import DEFAULT_THRESHOLD
from fastrcnn.inference.predictor import Predictor
from fastrcnn.modeling.stage import Stage
from fastrcnn.system.devices import choose_runtime
from fastrcnn.training.init_model import new_network
from tools.benchmark.workload import read_photos

CONFIDENT_ROIS = 0.1  # the share of RoIs that some class claims, which is about the share that lie on an object
LOGIT_SPREAD = 3.0
SAMPLED_EVERY = 10


@torch.no_grad()
def write(file: Path, settings: dict[str, Any], count: int, path: Path) -> None:
    """Write our checkpoint to `path`, and the same head for the peer beside it. Their backbones are both timm's."""
    photos, config = read_photos(file), override({}, settings)
    classes, runtime = photos.labelled.classes, choose_runtime(config.device)
    model = new_network(config, classes)
    predictor, hidden = Predictor(model, config, classes, runtime), []
    for one in predictor.encode_each(photos.alike[:count], lambda image: photos.proposals[image.digest], "Scoring"):
        rois = runtime.put(torch.tensor(one.proposals[::SAMPLED_EVERY]))
        with runtime.autocast():
            hidden.append(predictor.model.stages[0].hidden(predictor.model.pool(one.image, rois)).float().cpu())
    _spread_scores(model.stages[0].classifier, torch.cat(hidden))
    Checkpoint(config, classes, model).save(path)
    torch.save(_peer_head(model.stages[0]), path.with_suffix(".head"))


def _spread_scores(classifier: nn.Linear, hidden: Tensor) -> None:
    classifier.weight.mul_(LOGIT_SPREAD / classifier(hidden).std(dim=0)[:, None])
    classifier.bias.sub_(classifier(hidden).mean(dim=0))
    just_confident = classifier(hidden)[:, 1:].amax(dim=1).quantile(1 - CONFIDENT_ROIS)
    classifier.weight[0], classifier.bias[0] = 0, just_confident + math.log(1 / DEFAULT_THRESHOLD - 1)


def _peer_head(stage: Stage) -> dict[str, Tensor]:
    head = {name: weight.detach() for name, weight in stage.named_parameters()}
    # Our pooled features have their channels last, and torchvision's have them first.
    return head | {"fc6.weight": head["fc6.weight"].unflatten(1, (49, -1)).mT.flatten(1)}
