from pathlib import Path
from typing import Annotated

import typer

from fastrcnn.commands.arguments import ConfigName, Settings, check_config


def audit(
    config: ConfigName,
    out: Annotated[Path, typer.Option(help="The folder for suspects.json and suspects.html.")],
    overrides: Settings = None,
) -> None:
    """Find likely mistakes in the labels. It takes about as long as train."""
    check_config(config, overrides)
    from fastrcnn.audit.audit import audit

    audit(config, overrides or (), out)
