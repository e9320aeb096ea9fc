from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer

from fastrcnn.commands.arguments import CheckpointPath, Settings
from fastrcnn.errors import UserError

INT8_HELP = "Run a transformer backbone in 8 bits, and report what that costs in AP."


def export(
    checkpoint: CheckpointPath,
    out: Annotated[Path, typer.Option(help="The .onnx file to write.")],
    overrides: Settings = None,
    int8: Annotated[bool, typer.Option("--int8", help=INT8_HELP)] = False,
) -> None:
    """Export to ONNX. With learned proposals, that is an image in and its boxes out."""
    if not all(map(find_spec, ["onnx", "onnxruntime", "onnxscript"])):
        raise UserError("Export needs the `onnx` extra. Install it with: pip install onnx onnxruntime onnxscript")
    from fastrcnn.export.export import export

    export(checkpoint, out, int8, overrides or ())
