"""Start-up time and loader memory on generated sets of COCO's size, whose images are tiny."""

import io
import os
import time
from contextlib import suppress
from pathlib import Path
from unittest.mock import patch

import numpy as np
from PIL import Image

from fastrcnn.config.auto import resolve_auto
from fastrcnn.config.loading import load_training_config
from fastrcnn.data.problems import say_problems
from fastrcnn.data.splits import read_splits
from fastrcnn.proposals.build import source_for_splits
from fastrcnn.structures import Boxes
from fastrcnn.training.loop import TrainingLoop
from fastrcnn.training.train import train
from tools.benchmark.measurement import Measurement, peak_mb, resident_mb
from tools.benchmark.workload import write_coco

SIDE, CLASSES, PROPOSALS = 64, 80, 2000
TRAIN_TO_VAL = 24  # as in COCO


class _Measured(Exception):
    """Ends the run."""


def generate(folder: Path, images: int, boxes: int) -> None:
    """Write the set, and fill the cache as an earlier run would have, but with random boxes."""
    rng = np.random.default_rng(0)
    _write_set(folder / "train", images, boxes, rng)
    _write_set(folder / "val", 1 + images // TRAIN_TO_VAL, 1 + boxes // TRAIN_TO_VAL, rng)
    config = load_training_config("custom", _settings(folder))
    splits = read_splits(config)
    say_problems(splits.problems)
    proposals = _random_boxes(PROPOSALS, rng)
    with patch("fastrcnn.proposals.sources.selective_search", lambda *_, **__: proposals):
        source = source_for_splits(resolve_auto(config, splits.train), splits)
        source.prepare(splits.train.images + splits.val.images)


def start_and_load(folder: Path, device: str, batches: int) -> Measurement:
    """Run `train` itself up to the end of its first step, and from there only its loader."""
    measured = Measurement()

    def probe(loop: TrainingLoop, *_: object) -> None:
        stream = loop.batches.between(0, batches + 1)
        float(loop.trainer.train_on(next(stream)).total.detach())  # waits for a GPU
        measured.seconds, measured.figures["resident MB then"] = [_process_age()], resident_mb()
        loaded = sum(1 for _ in stream)
        measured.figures[f"after {loaded:,} more batches"], measured.peak_mb = resident_mb(), peak_mb()
        raise _Measured

    with patch.object(TrainingLoop, "run", probe), suppress(_Measured):
        train("custom", _settings(folder) | {"device": device})
    return measured


def _settings(folder: Path) -> dict[str, object]:
    paths = {f"data.{split}": folder / split / "labels.json" for split in ("train", "val")}
    return paths | {"output_dir": folder / "run", "images.short_sides": SIDE, "train.feature_cache_gb": 0}


def _write_set(folder: Path, images: int, boxes: int, rng: np.random.Generator) -> None:
    folder.mkdir(parents=True)
    picture, names = Image.fromarray(rng.integers(0, 256, (SIDE, SIDE, 3), np.uint8)), []
    picture.save(encoded := io.BytesIO(), "JPEG", quality=30, comment=b"########")
    for number in range(images):  # the comment gives each file its own digest, and so its own cache entry
        names.append((f"{number:08}.jpg", SIDE, SIDE))
        (folder / names[-1][0]).write_bytes(encoded.getvalue().replace(b"########", b"%08d" % number, 1))
    owners, labels = np.sort(rng.integers(0, images, boxes)), np.arange(boxes) % CLASSES + 1
    objects = zip(owners.tolist(), labels.tolist(), _random_boxes(boxes, rng).tolist(), strict=True)
    write_coco(folder / "labels.json", tuple(f"class{label}" for label in range(CLASSES)), names, list(objects))


def _random_boxes(count: int, rng: np.random.Generator) -> Boxes:
    corners = rng.integers(0, SIDE // 2, (count, 2))
    return np.hstack([corners, corners + rng.integers(SIDE // 4, SIDE // 2, (count, 2))]).astype(np.float32)


def _process_age() -> float:
    started_ticks = int(Path("/proc/self/stat").read_text().rpartition(")")[2].split()[19])
    return time.clock_gettime(time.CLOCK_BOOTTIME) - started_ticks / os.sysconf("SC_CLK_TCK")
