from pathlib import Path
from typing import Annotated

import typer

from fastrcnn.commands.arguments import ConfigName, JsonPath, Settings, check_config, save_json
from fastrcnn.system.storage import cache_folder


def check(
    config: ConfigName,
    overrides: Settings = None,
    json: JsonPath = None,
    sheet: Annotated[
        Path | None, typer.Option(help="Where the contact sheet of labelled images goes. Default: the cache folder.")
    ] = None,
) -> None:
    """Audit the data before training."""
    check_config(config, overrides)
    from fastrcnn.training.check import check

    audit = check(config, overrides or (), sheet or cache_folder() / "contact-sheet.jpg")
    save_json(json, audit)
    raise typer.Exit(int(any(problem["fatal"] for problem in audit["problems"])))
