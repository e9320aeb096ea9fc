"""The peer's side of each comparison."""

from pathlib import Path
from statistics import median
from typing import Any

import torch
from torchvision import ops

from fastrcnn.config.loading import override
from fastrcnn.structures import Annotations
from tools.benchmark.measurement import Measurement, time_each
from tools.benchmark.peer import Peer
from tools.benchmark.searches import opencv_search
from tools.benchmark.workload import POOLED_MAP, read_photos


def roi_pool(file: Path, device: str, repeats: int) -> Measurement:
    features = torch.randn(POOLED_MAP).relu().to(device)
    boxes = torch.from_numpy(read_photos(file).rois_in_cells()).to(device)
    return time_each(lambda _: ops.roi_pool(features, [boxes], (7, 7)), range(repeats + 1), device)


def step(file: Path, settings: dict[str, Any], repeats: int, tuning: str | None) -> Measurement:
    """On our proposals, so that both sides sample from the same boxes."""
    photos = read_photos(file)
    peer = Peer(override({}, settings), len(photos.labelled.classes), tuning)
    examples = [(image, photos.proposals[image.digest]) for image in photos.first_alike(2 * (repeats + 1))]
    return time_each(peer.train_on, zip(examples[::2], examples[1::2], strict=True), settings["device"])


def detect(file: Path, settings: dict[str, Any], checkpoint: Path, repeats: int, tuning: str | None) -> Measurement:
    photos, found = read_photos(file), []
    peer = with_our_head(checkpoint, settings, len(photos.labelled.classes), tuning)

    def work(image: Annotations) -> None:
        found.append(len(peer.detect(image.path, opencv_search(image.path))[0]))

    measured = time_each(work, photos.first_alike(repeats + 1), settings["device"])
    measured.figures["detections"] = median(found[1:])
    return measured


def with_our_head(checkpoint: Path, settings: dict[str, Any], classes: int, tuning: str | None = None) -> Peer:
    peer = Peer(override({}, settings), classes, tuning)
    peer.weights.clear()  # lets go of the head that is replaced
    peer.optimizer.param_groups.clear()
    head = torch.load(checkpoint.with_suffix(".head"), peer.device, weights_only=True, mmap=True)
    peer.network.head.load_state_dict(head, assign=True)
    return peer
