"""Runs a detector over a labelled set, each image on one rank."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from fastrcnn.evaluation.metrics import compute_metrics
from fastrcnn.evaluation.recall import best_overlaps
from fastrcnn.inference.predictor import EncodedExample, Predictor
from fastrcnn.modeling.loss import DetectionLoss
from fastrcnn.structures import Detections, LabelledSet
from fastrcnn.system import distributed
from fastrcnn.training.examples import ProposalsOf, sample_rois


@dataclass(frozen=True)
class Validation:
    labelled: LabelledSet
    detections: Sequence[Detections]
    overlaps: Sequence[NDArray]  # for each image, each object's IoU with its best proposal
    metrics: dict[str, Any]
    loss: float


def validate(predictor: Predictor, labelled: LabelledSet, proposals_of: ProposalsOf) -> Validation:
    own = [
        (
            predictor.detect(one.image, one.proposals),
            best_overlaps(one.annotations, one.proposals),
            _loss(predictor, one),
        )
        for one in predictor.encode_each(distributed.own_share(labelled.images), proposals_of, "Evaluating")
    ]
    detections, overlaps, losses = zip(*distributed.join_shares(own), strict=True)
    metrics = distributed.on_first_rank(lambda: compute_metrics(labelled, detections))
    return Validation(labelled, detections, overlaps, metrics, fmean(losses))


@torch.no_grad()
def _loss(predictor: Predictor, example: EncodedExample) -> float:
    """The training loss, on the same RoIs each time."""
    config, put = predictor.config, predictor.runtime.put
    rois, truth = sample_rois(config, example.annotations, example.proposals, np.random.default_rng(0))
    loss = DetectionLoss(config.model.box.loss, config.model.box.weight)
    with predictor.runtime.autocast():
        return float(loss(predictor.model, [example.image], [put(rois)], [truth.map(put)]).total)
