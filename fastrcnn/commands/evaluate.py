from pathlib import Path
from typing import Annotated

import typer

from fastrcnn.commands.arguments import CheckpointPath, JsonPath, Settings, save_json


def evaluate(
    checkpoint: CheckpointPath,
    overrides: Settings = None,
    json: JsonPath = None,
    out: Annotated[
        Path | None,
        typer.Option(help="The folder for the report and results. Default: a new one beside the checkpoint."),
    ] = None,
) -> None:
    """Evaluate a checkpoint, and report on its errors. data.val=PATH picks other data."""
    from fastrcnn.inference.evaluate import evaluate
    from fastrcnn.training.run_folder import report_folder

    save_json(json, evaluate(checkpoint, overrides or (), out=out or report_folder(checkpoint)))
