from pathlib import Path
from typing import Annotated

import typer

from fastrcnn.commands.arguments import CheckpointPath, JsonPath, Settings, check_metrics_path, save_json
from fastrcnn.system.outputs import refuse_overlap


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
    check_metrics_path(json, "eval")
    from fastrcnn.reporting.report import MISTAKES_FILE
    from fastrcnn.training.eval_folder import CONTENTS
    from fastrcnn.training.evaluate import evaluate
    from fastrcnn.training.run_folder import report_folder

    out = out or report_folder(checkpoint)
    for name in (*CONTENTS, MISTAKES_FILE):
        if json and name != "metrics.json":  # which gets the same text either way
            refuse_overlap(json, out / name)
    save_json(json, evaluate(checkpoint, overrides or (), out=out))
