"""The cases. Each yields rows of the table, and names the functions that fresh processes run for it."""

import json
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path

from tools.benchmark.bench import Bench
from tools.benchmark.commands import commands
from tools.benchmark.measurement import Measurement
from tools.benchmark.table import Row

Case = Callable[[Bench], Iterator[Row]]
QUICK_WORK_REPEATS = 3  # times `--repeats`
SET_SIZES = {"VOC": (5011, 15_662), "10× VOC": (50_110, 156_620), "COCO": (118_000, 860_000)}  # images, boxes
LOADED_BATCHES = 3000


def search(bench: Bench) -> Iterator[Row]:
    sides = {"ours": "searches.ours", "stock": "searches.opencv"}
    measured = {side: bench.call(function, bench.photos, bench.options.photos) for side, function in sides.items()}
    yield Row(f"Selective search, core-time a photo, {bench.options.photos} photos", measured)


def roi_pool(bench: Bench) -> Iterator[Row]:
    arguments = bench.photos, bench.options.device, QUICK_WORK_REPEATS * bench.options.repeats
    stock = bench.call("peer_cases.roi_pool", *arguments)
    for precision, remark in (("fp32", "fp32"), ("bf16", "ours in bf16")):
        ours = bench.call("ours.roi_pool", *arguments, precision)
        yield Row(f"RoI pooling, 2,000 RoIs on 512×38×50, {remark}", {"ours": ours, "stock": stock})


def step(bench: Bench) -> Iterator[Row]:
    for backbone in bench.options.backbones:
        arguments = bench.photos, bench.settings(backbone), _repeats(bench, backbone)
        ours = bench.call("ours.step", *arguments)
        yield Row(f"Training step, {backbone}", {"ours": ours} | _peers(bench, "peer_cases.step", *arguments))


def step_fp32(bench: Bench) -> Iterator[Row]:
    for backbone in bench.options.backbones:
        repeats = _repeats(bench, backbone)
        ours = bench.call("ours.step", bench.photos, bench.settings(backbone, "fp32"), repeats)
        stock = bench.call("peer_cases.step", bench.photos, bench.settings(backbone), repeats, None)
        yield Row(f"Training step, {backbone}, both in fp32", {"ours": ours, "stock": stock})


def detect(bench: Bench) -> Iterator[Row]:
    for backbone in bench.options.backbones:
        arguments = bench.photos, bench.settings(backbone), bench.checkpoint(backbone), bench.options.repeats
        sides = {"ours": bench.call("ours.detect", *arguments)} | _peers(bench, "peer_cases.detect", *arguments)
        yield Row(f"One new image to boxes, {backbone}", sides)


def startup(bench: Bench) -> Iterator[Row]:
    works = {"`fastrcnn --help`": (["--help"], 0), "A config error": (["train", "custom", "train.step=5"], 1)}
    for work, (arguments, status) in works.items():
        runs = [bench.fastrcnn(*arguments, status=status) for _ in range(bench.options.repeats + 1)][1:]
        whole = Measurement([time for run in runs for time in run.seconds], runs[-1].peak_mb, error=runs[-1].error)
        yield Row(work, {"ours": whole})


def svd(bench: Bench) -> Iterator[Row]:
    backbone, options = bench.options.backbones[0], bench.options
    full, small = bench.checkpoint(backbone), bench.folder / "compressed.pt"
    compressing = bench.fastrcnn("compress", full, "--out", small)
    after, before = (bench.call("ours.head", path, options.device, options.repeats) for path in (small, full))
    sides = {"compressed": compressing if compressing.error else after, "full": before}
    yield Row(f"The head of {backbone} on 2,000 RoIs", sides)


def end_to_end(bench: Bench) -> Iterator[Row]:
    options, run = bench.options, bench.folder / "end_to_end"
    settings = [f"data.train={options.train}", f"data.val={options.val}", f"device={options.device}"]
    sides = {"ours": bench.fastrcnn("train", "custom", *settings, f"output_dir={run}", cache=run / "cache")}
    _add_accuracy(sides["ours"], run / "metrics.json")
    work = "`custom`, from labels to metrics, empty cache"
    if options.peer_steps:
        arguments = [*settings, f"train.steps={options.peer_steps}"], run / "peer.json"
        sides["stock"] = bench.call("peer_training.train_and_score", *arguments, cache=run / "peer_cache")
        _add_accuracy(sides["stock"], run / "peer.json")
        work += f"; the peer trains {options.peer_steps:,} steps"
    yield Row(work, sides)


def scale(bench: Bench) -> Iterator[Row]:
    for name, sizes in SET_SIZES.items():
        images, boxes, batches = (max(2, size // bench.options.shrink) for size in (*sizes, LOADED_BATCHES))
        folder = bench.folder / f"scale-{sizes[0]}"
        result = bench.call("large_sets.generate", folder, images, boxes, cache=folder / "cache")
        if not result.error:
            arguments = folder, bench.options.device, batches
            result = bench.call("large_sets.start_and_load", *arguments, cache=folder / "cache")
        shutil.rmtree(folder, ignore_errors=True)
        yield Row(f"{name}: {images:,} images, {boxes:,} boxes", {"process start to first step": result})


def _repeats(bench: Bench, backbone: str) -> int:
    slow = backbone.startswith("vgg") and bench.options.device == "cpu"
    return bench.options.repeats * (1 if slow else QUICK_WORK_REPEATS)


def _peers(bench: Bench, function: str, *arguments: object) -> dict[str, Measurement]:
    """The tuned peer autocasts to whatever our `precision: auto` picks on this hardware."""
    tunings = {"stock": None, "tuned": bench.hardware["auto precision"]}
    return {side: bench.call(function, *arguments, tuning) for side, tuning in tunings.items()}


def _add_accuracy(measurement: Measurement, metrics_file: Path) -> None:
    if not measurement.error:
        metrics = json.loads(metrics_file.read_text())
        measurement.figures |= {"AP": metrics["coco_ap"], "AP50": metrics["coco_ap50"]}


DEFAULT_CASES: dict[str, Case] = {
    case.__name__: case for case in (search, roi_pool, step, step_fp32, detect, startup, svd)
}
OPT_IN_CASES: dict[str, Case] = {case.__name__: case for case in (end_to_end, scale, commands)}
