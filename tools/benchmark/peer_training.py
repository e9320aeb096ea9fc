"""The peer's whole job: proposals, training, and scoring by our metrics."""

import math
from pathlib import Path

import numpy as np
from torch.optim.lr_scheduler import LambdaLR

from fastrcnn.config.auto import resolve_auto
from fastrcnn.config.loading import load_training_config, override
from fastrcnn.config.schema import resolved
from fastrcnn.data.problems import say_problems
from fastrcnn.data.splits import read_splits
from fastrcnn.evaluation.metrics import compute_metrics
from fastrcnn.structures import Annotations, Boxes, Detections
from fastrcnn.system.storage import write_json
from fastrcnn.system.threads import map_ahead
from tools.benchmark.peer import Peer
from tools.benchmark.searches import opencv_search

PEERS_SGD = {"train.lr": 0.03, "train.weight_decay": 0.0001, "train.clip_norm": 2, "train.warmup": 0.2}


def train_and_score(overrides: list[str], metrics_file: Path) -> None:
    config = override(load_training_config("custom", overrides), PEERS_SGD)
    splits = read_splits(config)
    say_problems(splits.problems)
    config, classes = resolve_auto(config, splits.train), splits.train.classes
    train = _with_proposals([image for image in splits.train.images if len(image.boxes)])
    peer = Peer(config, len(classes))
    _train(peer, train)
    detections = []
    for image, proposals in _with_proposals(splits.val.images):
        boxes, scores, labels = (
            part.numpy() for part in peer.detect(image.path, proposals, config.test.score_threshold)
        )
        detections.append(Detections(boxes, scores, labels, classes))
    write_json(metrics_file, compute_metrics(splits.val, detections))


def _with_proposals(images: list[Annotations]) -> list[tuple[Annotations, Boxes]]:
    return list(map_ahead(lambda image: (image, opencv_search(image.path)), images))


def _train(peer: Peer, examples: list[tuple[Annotations, Boxes]]) -> None:
    config, rng = peer.config.train, np.random.default_rng(peer.config.seed)
    steps, size = resolved(config.steps), config.images_per_step
    warmup = max(1, config.warmup * steps)
    schedule = LambdaLR(peer.optimizer, lambda at: min(1, (at + 1) / warmup) * (1 + math.cos(math.pi * at / steps)) / 2)
    order = np.concatenate([rng.permutation(len(examples)) for _ in range(steps * size // len(examples) + 1)])
    for indices in order[: steps * size].reshape(steps, size):
        peer.train_on([examples[index] for index in indices])
        schedule.step()
