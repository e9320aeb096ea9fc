from pathlib import Path
from typing import Annotated

import typer

from fastrcnn.commands.arguments import JsonPath, check_metrics_path, save_json


def score(
    labels: Annotated[Path, typer.Argument(help="The path of VOC, COCO or YOLO labels.")],
    detections: Annotated[Path, typer.Argument(help="COCO results, predict's JSON, or a folder of VOC results.")],
    json: JsonPath = None,
) -> None:
    """Score any detector's results."""
    check_metrics_path(json, "score")
    from fastrcnn.reporting.score import score

    save_json(json, score(labels, detections))
