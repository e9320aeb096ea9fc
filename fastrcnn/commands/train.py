from typing import Annotated

import typer

from fastrcnn.commands.arguments import ConfigName, Settings, check_config
from fastrcnn.errors import Stopped


def train(
    config: ConfigName,
    overrides: Settings = None,
    resume: Annotated[bool, typer.Option("--resume", help="Go on from the run folder's last.pt.")] = False,
) -> None:
    """Train a detector, validate it, and write a run folder."""
    check_config(config, overrides)
    from fastrcnn.training.train import train

    try:
        train(config, overrides or (), resume=resume)
    except Stopped as stop:
        typer.echo(stop, err=True)
        raise typer.Exit(stop.exit_status) from None
