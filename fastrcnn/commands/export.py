from pathlib import Path
from typing import Annotated

import typer

from fastrcnn.commands.arguments import CheckpointPath


def export(checkpoint: CheckpointPath, out: Annotated[Path, typer.Option(help="The .onnx file to write.")]) -> None:
    """Export to ONNX: an image and RoIs in, scores and boxes out."""
    from fastrcnn.inference.export import export

    export(checkpoint, out)
