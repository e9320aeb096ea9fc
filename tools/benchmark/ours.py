"""Our side of each comparison, through the code that the commands run."""

from pathlib import Path
from statistics import median
from typing import Any

import torch

from fastrcnn.checkpoint import read_checkpoint
from fastrcnn.config.loading import override
from fastrcnn.inference.detector import Detector
from fastrcnn.ops import roi_pooling
from fastrcnn.proposals.build import build_source
from fastrcnn.system.devices import choose_runtime
from fastrcnn.training.build import build_batches, build_encoder, build_trainer
from fastrcnn.training.init_model import init_model
from tools.benchmark.measurement import Measurement, time_each
from tools.benchmark.workload import POOLED_MAP, POOLED_ROIS, read_photos


def roi_pool(file: Path, device: str, repeats: int, precision: str) -> Measurement:
    runtime = choose_runtime(device, precision)
    features = torch.randn(POOLED_MAP).relu().to(runtime.device, runtime.dtype, memory_format=torch.channels_last)
    boxes = torch.from_numpy(read_photos(file).rois_in_cells()).to(runtime.device)
    return time_each(lambda _: roi_pooling.roi_pool(features, boxes, 7), range(repeats + 1), device)


def step(file: Path, settings: dict[str, Any], repeats: int) -> Measurement:
    photos, config = read_photos(file), override({}, settings)
    runtime = choose_runtime(config.device, config.precision)
    model = init_model(config, photos.labelled.classes)[1].to(runtime.device)
    encoder, source = build_encoder(config, model, runtime), build_source(config)
    source.prepare(photos.alike)
    trainer = build_trainer(config, model, encoder)
    stream = build_batches(config, photos.alike, source, model.backbone, encoder).between(0, repeats + 1)
    return time_each(lambda _: trainer.train_on(next(stream)), range(repeats + 1), config.device)


def detect(file: Path, settings: dict[str, Any], checkpoint: Path, repeats: int) -> Measurement:
    detector, found = Detector.load(checkpoint, {key: settings[key] for key in ("device", "precision")}), []
    images = read_photos(file).first_alike(repeats + 1)
    measured = time_each(lambda image: found.append(len(detector.predict(image.path))), images, settings["device"])
    measured.figures["detections"] = median(found[1:])
    return measured


def head(checkpoint: Path, device: str, repeats: int) -> Measurement:
    """From pooled features to logits and deltas, in fp32."""
    model = read_checkpoint(checkpoint).network().to(device).eval()
    pooled = torch.rand(POOLED_ROIS, model.pooler.bins * model.backbone.channels, device=device)
    chunks = pooled.split(model.pooler.rois_per_pass)
    with torch.no_grad():
        return time_each(lambda _: [model.stages[0](chunk) for chunk in chunks], range(repeats + 1), device)
