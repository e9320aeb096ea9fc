"""The command line."""

import io
import sys
from collections.abc import Sequence

import typer

from fastrcnn.commands import check, compress, evaluate, export, predict, propose, refit, score, train
from fastrcnn.errors import UserError

app = typer.Typer(
    help="Train, evaluate and use Fast R-CNN detectors.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command()(train.train)
app.command("eval")(evaluate.evaluate)
app.command()(score.score)
app.command()(propose.propose)
app.command()(check.check)
app.command()(predict.predict)
app.command()(refit.refit)
app.command()(compress.compress)
app.command()(export.export)


def main(arguments: Sequence[str] | None = None) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a class name may be beyond the terminal's encoding
    try:
        app(arguments, prog_name="fastrcnn")
    except (UserError, OSError) as error:
        sys.exit(f"Error: {error}")
