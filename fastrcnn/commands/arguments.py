"""The arguments that several commands share."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from fastrcnn.system.outputs import check_output, destination, json_keys
from fastrcnn.system.storage import write_json

ConfigName = Annotated[str, typer.Argument(help="A YAML file, or a bundled config such as best, fast or custom.")]
CheckpointPath = Annotated[Path, typer.Argument(help="A checkpoint, such as a run folder's best.pt.")]
Settings = Annotated[list[str] | None, typer.Argument(metavar="KEY=VALUE", help="Settings to override.")]
Images = Annotated[list[str], typer.Argument(help="Image files or folders, and any KEY=VALUE settings.")]
JsonPath = Annotated[Path | None, typer.Option("--json", help="Also write the figures to this file.")]
NewCheckpoint = Annotated[Path, typer.Option(help="The checkpoint to write.")]


def check_config(config: str, overrides: list[str] | None) -> None:
    """Shows a mistake before torch has loaded."""
    from fastrcnn.config.loading import load_training_config

    load_training_config(config, overrides or ())


def check_metrics_path(path: Path | None, command: str) -> None:
    if path:
        check_output(path, command, lambda file: {"voc07_map", "coco_ap", "per_class"} <= json_keys(file))


def save_json(path: Path | None, figures: dict[str, Any]) -> None:
    if path and int(os.environ.get("RANK", 0)) == 0:
        write_json(destination(path), figures)


def split_settings(arguments: Sequence[str]) -> tuple[list[Path], list[str]]:
    settings = [text for text in arguments if re.match(r"[a-z0-9_.]+=", text) and not Path(text).exists()]
    return [Path(text) for text in arguments if text not in settings], settings
