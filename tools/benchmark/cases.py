"""The cases. Each yields rows of the table, and names the functions that fresh processes run for it."""

import shutil
from collections.abc import Callable, Iterator

from tools.benchmark.bench import Bench
from tools.benchmark.commands import commands
from tools.benchmark.end_to_end import end_to_end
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


def step_fp32(bench: Bench) -> Iterator[Row]:
    for backbone in bench.options.backbones:
        arguments = bench.photos, bench.settings(backbone), _repeats(bench, backbone)
        sides = {"ours": bench.call("ours.step", *arguments), "stock": bench.call("peer_cases.step", *arguments, None)}
        yield Row(f"Training step, {backbone}, fp32", sides)


def detect_fp32(bench: Bench) -> Iterator[Row]:
    for backbone in bench.options.backbones:
        arguments = bench.photos, bench.settings(backbone), bench.checkpoint(backbone), bench.options.repeats
        ours, stock = bench.call("ours.detect", *arguments), bench.call("peer_cases.detect", *arguments, None)
        yield Row(f"One new image to boxes, {backbone}, fp32", {"ours": ours, "stock": stock})


def step_mixed(bench: Bench) -> Iterator[Row]:
    for backbone in bench.options.backbones:
        yield from _mixed(bench, "Training step", "step", backbone, _repeats(bench, backbone))


def detect_mixed(bench: Bench) -> Iterator[Row]:
    for backbone in bench.options.backbones:
        arguments = bench.checkpoint(backbone), bench.options.repeats
        yield from _mixed(bench, "One new image to boxes", "detect", backbone, *arguments)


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
    yield Row(f"The head of {backbone} on 2,000 RoIs, fp32", sides)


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


def _mixed(bench: Bench, work: str, function: str, backbone: str, *arguments: object) -> Iterator[Row]:
    """Ours and the tuned peer in what `precision: auto` picks, unless that is fp32. The stock peer stays in fp32."""
    dtype = bench.hardware["auto precision"]
    if dtype == "float32":
        return
    sides = {"ours": bench.call(f"ours.{function}", bench.photos, bench.settings(backbone, "auto"), *arguments)}
    for side, tuning in (("stock", None), ("tuned", dtype)):
        sides[side] = bench.call(f"peer_cases.{function}", bench.photos, bench.settings(backbone), *arguments, tuning)
    yield Row(f"{work}, {backbone}, ours and tuned in {dtype}", sides)


DEFAULT_CASES: dict[str, Case] = {
    case.__name__: case
    for case in (search, step_fp32, detect_fp32, roi_pool, step_mixed, detect_mixed, startup, svd)  # fp32 first
}
OPT_IN_CASES: dict[str, Case] = {case.__name__: case for case in (end_to_end, scale, commands)}
