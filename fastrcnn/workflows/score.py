"""`fastrcnn score`: metrics for detections that any detector wrote."""

from pathlib import Path
from typing import Any

from fastrcnn.console import say
from fastrcnn.data.sets import Source, read_set, stop_on_fatal, summarise_problems
from fastrcnn.evaluation.metrics import compute_metrics
from fastrcnn.evaluation.results import read_results
from fastrcnn.reporting.tables import say_metrics


def score(labels: Path, detections: Path) -> dict[str, Any]:
    """Score a COCO results file, or a folder of VOC ones, and print the table."""
    labelled = read_set([Source(labels)], "val", need_images=False)
    stop_on_fatal(labelled.problems)
    for line in summarise_problems(labelled.problems):
        say(line)
    metrics = compute_metrics(labelled, read_results(detections, labelled))
    say_metrics(metrics)
    return metrics
