"""The command line."""

import errno
import sys
from collections.abc import Sequence
from typing import Annotated

import typer

from fastrcnn.commands import audit, check, compress, evaluate, export, predict, propose, refit, score, train
from fastrcnn.errors import UserError
from fastrcnn.system.process import set_up_process

app = typer.Typer(
    help="From labelled photos to a deployed object detector. Start with: fastrcnn train best data.train=LABELS",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        typer.echo(version("fastrcnn"))
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", help="Show the version.", callback=_show_version)] = False,
) -> None:
    pass


app.command()(train.train)
app.command("eval")(evaluate.evaluate)
app.command()(score.score)
app.command()(propose.propose)
app.command()(check.check)
app.command()(predict.predict)
app.command()(audit.audit)
app.command()(refit.refit)
app.command()(compress.compress)
app.command()(export.export)


def main(arguments: Sequence[str] | None = None) -> None:
    set_up_process()
    try:
        app(arguments, prog_name="fastrcnn")
    except UserError as error:
        sys.exit(f"Error: {error}")
    except OSError as error:
        advice = ". Free some space, and run again." if error.errno in (errno.ENOSPC, errno.EDQUOT) else ""
        sys.exit(f"Error: {error}{advice}")
