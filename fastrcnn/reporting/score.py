"""`fastrcnn score`: metrics for detections that any detector wrote."""

from pathlib import Path
from typing import Any

from fastrcnn.data.formats.raw import Source
from fastrcnn.data.problems import stop_on_fatal
from fastrcnn.data.sets import read_set
from fastrcnn.evaluation.metrics import compute_metrics
from fastrcnn.evaluation.results import read_results
from fastrcnn.reporting.tables import say_metrics


def score(labels: Path, detections: Path) -> dict[str, Any]:
    """Score a JSON file of detections, or a folder of VOC results files, and print the table."""
    labelled = read_set([Source(labels)], "val", need_images=False)
    stop_on_fatal(labelled.problems)
    metrics = compute_metrics(labelled, read_results(detections, labelled))
    say_metrics(metrics)
    return metrics
