"""Metrics as tables."""

from typing import Any

from fastrcnn.evaluation.coco import STANDARD_CAP
from fastrcnn.evaluation.metrics import MEAN_NAMES
from fastrcnn.evaluation.recall import SIZES
from fastrcnn.system.console import say, say_table

COLUMNS = {
    "voc07_ap": "VOC07 AP",
    "voc_ap": "VOC AP",
    "coco_ap": "COCO AP",
    "coco_ap50": "AP50",
    "coco_ap75": "AP75",
    "coco_ap90": "AP90",
}


def format_metric(value: float | None) -> str:
    return "-" if value is None else f"{value:.3f}"


def class_cells(own: dict[str, Any]) -> list[str]:
    """One class's cells under `COLUMNS`."""
    return [format_metric(own[key]) for key in COLUMNS]


def mean_cells(metrics: dict[str, Any]) -> list[str]:
    """The means' cells under `COLUMNS`."""
    return [format_metric(metrics[MEAN_NAMES.get(key, key)]) for key in COLUMNS]


def say_metrics(metrics: dict[str, Any]) -> None:
    """Print each class's AP, their means, and COCO's metrics by object size and number of detections, and the notes."""
    per_class, cap = metrics["per_class"], metrics["coco_max_detections"]
    rows = [[name, str(own["objects"]), *class_cells(own)] for name, own in per_class.items()]
    total = sum(own["objects"] for own in per_class.values())
    say_table(["class", "objects", *COLUMNS.values()], [*rows, [], ["all classes", str(total), *mean_cells(metrics)]])
    say("AP50 says how well objects are found. COCO AP also asks for tight boxes. 1 is perfect.")
    for kind in ("ap", "ar"):
        by_size = ", ".join(f"{size} {format_metric(metrics[f'coco_{kind}_{size}'])}" for size in SIZES)
        say(f"COCO {kind.upper()} by object size: {by_size}")
    recalls = ", ".join(format_metric(metrics[f"coco_ar{limit}"]) for limit in (1, 10, 100))
    say(f"COCO AR at 1, 10 and {cap} detections: {recalls}")
    if cap != STANDARD_CAP:
        say(f"An image holds over {STANDARD_CAP} objects, so COCO's cap on detections was raised to {cap}.")
    for note in metrics["notes"]:
        say(f"Note on these scores: {note}")
