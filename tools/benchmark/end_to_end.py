"""The whole job, from labels and an empty cache to metrics: how long each side takes to reach one accuracy."""

import json
from collections.abc import Iterator
from pathlib import Path

from tools.benchmark.bench import Bench
from tools.benchmark.measurement import Measurement
from tools.benchmark.table import Row

SHARES_OF_THE_PEERS_STEPS = (1 / 4, 1 / 2, 1, 2)
DIFFERENCES = (
    "Both sides are in fp32, with the same backbone, image size, batch and schedule. Ours is `custom`: our selective "
    "search, a 512-wide head, three frozen stages whose maps are cached, boxes regressed from the pooled cells, and "
    "AdamW. The peer has OpenCV's selective search, a 1024-wide head, two frozen stages, and SGD. Ours is the shortest "
    "of a few whole runs, each twice as long as the last, whose AP is at least the peer's."
)


def end_to_end(bench: Bench) -> Iterator[Row]:
    options, folder = bench.options, bench.folder / "end_to_end"
    settings = [f"data.train={options.train}", f"data.val={options.val}", f"device={options.device}", "precision=fp32"]
    arguments = [*settings, f"train.steps={options.peer_steps}"], folder / "peer.json"
    stock = bench.call("peer_training.train_and_score", *arguments, cache=folder / "peer_cache")
    if stock.error:
        yield Row("From labels to metrics", {"stock": stock})
        return
    _add_accuracy(stock, options.peer_steps, folder / "peer.json")
    for share in SHARES_OF_THE_PEERS_STEPS:
        ours = _train(bench, settings, max(1, round(share * options.peer_steps)), folder / str(share))
        if ours.error or ours.figures["AP"] >= stock.figures["AP"]:
            break
    else:  # a ratio of times to different accuracies would mislead
        ours = Measurement(error=f"AP was only {ours.figures['AP']:.3f} after {ours.figures['steps']:,} steps")
    yield Row("From labels to the peer's AP, empty cache", {"ours": ours, "stock": stock}, DIFFERENCES)


def _train(bench: Bench, settings: list[str], steps: int, folder: Path) -> Measurement:
    own = [f"train.steps={steps}", "train.validations=1", f"output_dir={folder / 'run'}"]
    measured = bench.fastrcnn("train", "custom", *settings, *own, cache=folder / "cache")
    if not measured.error:
        _add_accuracy(measured, steps, folder / "run/metrics.json")
    return measured


def _add_accuracy(measurement: Measurement, steps: int, metrics_file: Path) -> None:
    metrics = json.loads(metrics_file.read_text())
    measurement.figures |= {"steps": steps, "AP": metrics["coco_ap"], "AP50": metrics["coco_ap50"]}
