"""Our side of each comparison, through the code that the commands run."""

from pathlib import Path
from statistics import median
from typing import Any

import torch
from torch.utils.flop_counter import FlopCounterMode

from fastrcnn.config.loading import override
from fastrcnn.inference.detector import Detector
from fastrcnn.ops import roi_pooling
from fastrcnn.proposals.sources import Proposals
from fastrcnn.system.devices import Runtime, choose_runtime
from fastrcnn.training.encoding import Encoder
from fastrcnn.training.examples import TrainingBatches
from fastrcnn.training.init_model import new_network
from fastrcnn.training.step import Trainer
from tools.benchmark.measurement import Measurement, time_each
from tools.benchmark.workload import POOLED_MAP, POOLED_ROIS, read_photos

CEILING_SIDES = {"cpu": 2048, "cuda": 8192}


def roi_pool(file: Path, device: str, repeats: int, precision: str) -> Measurement:
    runtime = choose_runtime(device, precision)
    features = torch.randn(POOLED_MAP).relu().to(runtime.device, runtime.dtype, memory_format=torch.channels_last)
    boxes = torch.from_numpy(read_photos(file).rois_in_cells()).to(runtime.device)
    return time_each(lambda _: roi_pooling.roi_pool(features, boxes, 7), range(repeats + 1), device)


def step(file: Path, settings: dict[str, Any], repeats: int) -> Measurement:
    photos, config = read_photos(file), override({}, settings)
    runtime = choose_runtime(config.device, config.precision)
    model = new_network(config, photos.labelled.classes).to(runtime.device)
    encoder, proposals = Encoder(model, runtime), Proposals(config.proposals)
    proposals.prepare(photos.alike)
    trainer = Trainer(model, encoder, config)
    batches = TrainingBatches(config, photos.alike, proposals, encoder, model.backbone.size_multiple)
    stream = batches.between(0, repeats + 2)
    measured = time_each(lambda _: trainer.train_on(next(stream)), range(repeats + 1), config.device)
    with FlopCounterMode(display=False) as counter:
        trainer.train_on(next(stream))
    measured.figures["GFLOP/s"] = counter.get_total_flops() / median(measured.seconds) / 1e9
    for dtype in dict.fromkeys([torch.float32, runtime.dtype]):
        name = f"{str(dtype).removeprefix('torch.')} matmul"
        measured.figures[name] = _matmul_ceiling(Runtime(runtime.device, dtype))
    return measured


def detect(file: Path, settings: dict[str, Any], checkpoint: Path, repeats: int) -> Measurement:
    detector, found = Detector.load(checkpoint, {"device": settings["device"]}), []
    images = read_photos(file).first_alike(repeats + 1)
    measured = time_each(lambda image: found.append(len(detector.predict(image.path))), images, settings["device"])
    measured.figures["detections"] = median(found[1:])
    return measured


def head(checkpoint: Path, device: str, repeats: int) -> Measurement:
    """From pooled features to logits and deltas."""
    detector, runtime = Detector.load(checkpoint, {"device": device}), choose_runtime(device)
    model = detector.model
    pooled = torch.rand(POOLED_ROIS, model.pooler.bins * model.backbone.channels).to(runtime.device, runtime.dtype)
    with torch.no_grad(), runtime.autocast():
        chunks = pooled.split(model.rois_per_pass)
        return time_each(lambda _: [model.stages[0](chunk) for chunk in chunks], range(repeats + 1), device)


def _matmul_ceiling(runtime: Runtime) -> float:
    """GFLOP/s in the fastest of a few large matrix products."""
    side = CEILING_SIDES[runtime.device.type]
    matrix = torch.randn(side, side).to(runtime.device, runtime.dtype)
    return 2 * side**3 / min(time_each(lambda _: matrix @ matrix, range(4), runtime.device.type).seconds) / 1e9
