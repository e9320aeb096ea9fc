"""`fastrcnn score`: metrics for detections that any detector wrote."""

from pathlib import Path
from typing import Any

from fastrcnn.data.formats.raw import Source
from fastrcnn.data.problems import say_problems
from fastrcnn.data.sets import read_set
from fastrcnn.evaluation.metrics import compute_metrics
from fastrcnn.evaluation.results import read_results
from fastrcnn.reporting.tables import say_metrics


def score(labels: Path, detections: Path) -> dict[str, Any]:
    """Score a COCO results file, or a folder of VOC ones, and print the table."""
    labelled = read_set([Source(labels)], "val", need_images=False)
    say_problems(labelled.problems)
    metrics = compute_metrics(labelled, read_results(detections, labelled))
    say_metrics(metrics)
    return metrics
