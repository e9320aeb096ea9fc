from pathlib import Path
from typing import Annotated

import typer

from fastrcnn.commands.arguments import CheckpointPath, Images, split_settings
from fastrcnn.errors import UserError


def predict(
    checkpoint: CheckpointPath,
    images: Images,
    out: Annotated[Path, typer.Option(help="The folder for detections.json and the drawn images.")],
    threshold: Annotated[
        float | None, typer.Option(min=0, max=1, help="The lowest score kept. Default: 0.05 in the JSON, 0.5 drawn.")
    ] = None,
) -> None:
    """Detect objects in images."""
    from fastrcnn.inference.predict import predict

    paths, overrides = split_settings(images)
    if unreadable := predict(checkpoint, paths, out, threshold, overrides):
        raise UserError(f"{len(unreadable)} image(s) could not be read, such as {unreadable[0]}. The rest are done.")
