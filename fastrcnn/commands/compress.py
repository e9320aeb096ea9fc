from typing import Annotated

import typer

from fastrcnn.commands.arguments import CheckpointPath, NewCheckpoint, Settings


def compress(
    checkpoint: CheckpointPath,
    out: NewCheckpoint,
    overrides: Settings = None,
    fc6: Annotated[float, typer.Option(min=0, max=1, help="fc6's rank, as a fraction of its width.")] = 1 / 4,
    fc7: Annotated[float, typer.Option(min=0, max=1, help="fc7's rank, as a fraction of its width.")] = 1 / 16,
) -> None:
    """Speed up the fully connected layers by truncated SVD."""
    from fastrcnn.refit.compress import compress

    compress(checkpoint, out, fc6, fc7, overrides or ())
