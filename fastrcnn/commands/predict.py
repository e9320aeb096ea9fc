from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from fastrcnn.commands.arguments import split_settings
from fastrcnn.errors import Stopped

THRESHOLD_HELP = "The lowest score kept. Default: 0.05 in the JSON, and elsewhere the one with the best F1."


class LabelFormat(StrEnum):
    COCO = "coco"
    YOLO = "yolo"
    VOC = "voc"


def predict(
    model: Annotated[Path, typer.Argument(help="A checkpoint, such as a run folder's best.pt, or an .onnx file.")],
    inputs: Annotated[list[str], typer.Argument(help="Images, videos or folders, and any KEY=VALUE settings.")],
    out: Annotated[Path, typer.Option(help="The folder for detections.json, counts.csv and the drawings.")],
    threshold: Annotated[float | None, typer.Option(min=0, max=1, help=THRESHOLD_HELP)] = None,
    labels: Annotated[LabelFormat | None, typer.Option(help="Also write pre-labels, as a data set to correct.")] = None,
) -> None:
    """Detect objects in images and videos."""
    from fastrcnn.inference.predict import predict

    paths, overrides = split_settings(inputs)
    try:
        predict(model, paths, out, threshold, overrides, labels)
    except Stopped as stop:
        typer.echo(stop, err=True)
        raise typer.Exit(stop.exit_status) from None
