"""The command line."""

import errno
import sys
from collections.abc import Sequence

import typer

from fastrcnn.commands import audit, check, compress, evaluate, export, predict, propose, refit, score, train
from fastrcnn.errors import UserError
from fastrcnn.system.process import set_up_process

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
