from pathlib import Path
from typing import Annotated

import typer

from fastrcnn.commands.arguments import ConfigName, JsonPath, Settings, check_config, save_json
from fastrcnn.system.outputs import check_output, json_keys, refuse_overlap


def check(
    config: ConfigName,
    overrides: Settings = None,
    json: JsonPath = None,
    sheet: Annotated[
        Path | None, typer.Option(help="Where the contact sheet of labelled images goes. Default: the cache folder.")
    ] = None,
) -> None:
    """Check the data before training."""
    check_config(config, overrides)
    if json:
        check_output(json, "check", lambda file: {"train", "val", "problems"} <= json_keys(file))
    if json and sheet:
        refuse_overlap(json, sheet)
    from fastrcnn.reporting.sheet_file import default_sheet_path
    from fastrcnn.training.check import check

    audit = check(config, overrides or (), sheet or default_sheet_path())
    save_json(json, audit)
    raise typer.Exit(int(any(problem["fatal"] for problem in audit["problems"])))
