"""The command line. Each command imports its workflow when it runs, so that help and config errors come at once."""

import io
import os
import re
import sys
from collections.abc import Sequence
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from fastrcnn.errors import Stopped, UserError
from fastrcnn.storage import cache_folder, write_json

app = typer.Typer(
    help="Train, evaluate and use Fast R-CNN detectors.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

ConfigName = Annotated[str, typer.Argument(help="A YAML file, or a bundled config such as quickstart, custom or best.")]
CheckpointPath = Annotated[Path, typer.Argument(help="A checkpoint, such as a run folder's last.pt.")]
Settings = Annotated[list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", help="Settings to override.")]
Images = Annotated[list[str], typer.Argument(help="Image files or folders, and any KEY=VALUE settings.")]
JsonPath = Annotated[Path | None, typer.Option("--json", help="Also write the figures to this file.")]
NewCheckpoint = Annotated[Path, typer.Option(help="The checkpoint to write.")]


class Solver(StrEnum):
    svm = "svm"
    ridge = "ridge"
    box = "box"


@app.command()
def train(
    config: ConfigName,
    overrides: Settings = None,
    resume: Annotated[bool, typer.Option("--resume", help="Go on from the run folder's last.pt.")] = False,
) -> None:
    """Make proposals, train, evaluate, and write a run folder."""
    _check_config(config, overrides)
    from fastrcnn.workflows.train import train

    try:
        train(config, overrides or (), resume=resume)
    except Stopped as stop:
        typer.echo(stop, err=True)
        raise typer.Exit(stop.exit_status) from None


@app.command("eval")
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
    from fastrcnn.workflows.evaluate import evaluate
    from fastrcnn.workflows.run_folder import report_folder

    _save(json, evaluate(checkpoint, overrides or (), out=out or report_folder(checkpoint)))


@app.command()
def score(
    labels: Annotated[Path, typer.Argument(help="The path of VOC, COCO or YOLO labels.")],
    detections: Annotated[Path, typer.Argument(help="A COCO results file, or a folder of VOC comp4_det_*.txt.")],
    json: JsonPath = None,
) -> None:
    """Score any detector's results."""
    from fastrcnn.workflows.score import score

    _save(json, score(labels, detections))


@app.command()
def propose(images: Images, out: Annotated[Path, typer.Option(help="The .npz file to write.")]) -> None:
    """Write proposals for images: one (N, 4) array each, best first."""
    from fastrcnn.workflows.propose import propose

    paths, overrides = _split_settings(images)
    propose(paths, out, overrides)


@app.command()
def check(
    config: ConfigName,
    overrides: Settings = None,
    json: JsonPath = None,
    sheet: Annotated[
        Path | None, typer.Option(help="Where the contact sheet of labelled images goes. Default: the cache folder.")
    ] = None,
) -> None:
    """Audit the data before training."""
    _check_config(config, overrides)
    from fastrcnn.workflows.check import check

    audit = check(config, overrides or (), sheet or cache_folder() / "contact-sheet.jpg")
    _save(json, audit)
    raise typer.Exit(int(any(problem["fatal"] for problem in audit["problems"])))


@app.command()
def predict(
    checkpoint: CheckpointPath,
    images: Images,
    out: Annotated[Path, typer.Option(help="The folder for detections.json and the drawn images.")],
    threshold: Annotated[
        float | None, typer.Option(min=0, max=1, help="The lowest score kept. Default: 0.05 in the JSON, 0.5 drawn.")
    ] = None,
) -> None:
    """Detect objects in images."""
    from fastrcnn.workflows.predict import predict

    paths, overrides = _split_settings(images)
    if unreadable := predict(checkpoint, paths, out, threshold, overrides):
        raise UserError(f"{len(unreadable)} image(s) could not be read, such as {unreadable[0]}. The rest are done.")


@app.command()
def refit(solver: Solver, checkpoint: CheckpointPath, out: NewCheckpoint, overrides: Settings = None) -> None:
    """Fit SVMs, ridge regressors or the box layer on the frozen network."""
    from fastrcnn.workflows.refit import refit

    refit(solver.value, checkpoint, out, overrides or ())


@app.command()
def compress(
    checkpoint: CheckpointPath,
    out: NewCheckpoint,
    overrides: Settings = None,
    fc6: Annotated[float, typer.Option(min=0, max=1, help="fc6's rank, as a fraction of its width.")] = 1 / 4,
    fc7: Annotated[float, typer.Option(min=0, max=1, help="fc7's rank, as a fraction of its width.")] = 1 / 16,
) -> None:
    """Speed up the fully connected layers by truncated SVD."""
    from fastrcnn.workflows.compress import compress

    compress(checkpoint, out, fc6, fc7, overrides or ())


@app.command()
def export(checkpoint: CheckpointPath, out: Annotated[Path, typer.Option(help="The .onnx file to write.")]) -> None:
    """Export to ONNX: an image and RoIs in, scores and boxes out."""
    from fastrcnn.workflows.export import export

    export(checkpoint, out)


def main(arguments: Sequence[str] | None = None) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a class name may be beyond the terminal's encoding
    try:
        app(arguments, prog_name="fastrcnn")
    except (UserError, OSError) as error:
        sys.exit(f"Error: {error}")


def _check_config(config: str, overrides: list[str] | None) -> None:
    """Shows a mistake before torch has loaded."""
    from fastrcnn.config.loading import load_training_config

    load_training_config(config, overrides or ())


def _save(path: Path | None, figures: dict[str, Any]) -> None:
    if path and int(os.environ.get("RANK", 0)) == 0:
        write_json(path, figures)


def _split_settings(arguments: Sequence[str]) -> tuple[list[Path], list[str]]:
    settings = [text for text in arguments if re.match(r"[a-z0-9_.]+=", text) and not Path(text).exists()]
    return [Path(text) for text in arguments if text not in settings], settings
