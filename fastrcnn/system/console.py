"""What the user sees in the terminal. Markup is off everywhere, because class names and paths are users' text."""

import logging
import os
import re
import shlex
import sys
from collections.abc import Iterable, Iterator, Sequence
from functools import cache

from rich import box
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn
from rich.table import Table

terminal = Console(markup=False, emoji=False, highlight=False, quiet=int(os.environ.get("RANK", 0)) > 0)
transcript = logging.getLogger("fastrcnn")  # a run's log file listens here
transcript.setLevel(logging.INFO)
transcript.propagate = False


def say(message: str) -> None:
    terminal.print(message, soft_wrap=True)
    transcript.info(message)


@cache
def say_once(message: str) -> None:
    say(message)


def counted(count: int, noun: str) -> str:
    """As in "1 class" and "1,200 images"."""
    ending = "" if count == 1 else "es" if noun.endswith(("s", "x")) else "s"
    return f"{count:,} {noun}{ending}"


def shell_command(*words: object) -> str:
    """A command to paste into this system's shell. On Windows, cmd and PowerShell both take double quotes."""
    if sys.platform != "win32":
        return shlex.join(map(str, words))
    return " ".join(word if re.fullmatch(r"[\w.:\\/=-]+", word) else f'"{word}"' for word in map(str, words))


def say_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False)
    for index, title in enumerate(header):
        table.add_column(title, justify="right" if index else "left")
    for row in rows:
        table.add_row(*row)
    lines = terminal.render_lines(table, terminal.options.update_width(1000), pad=False)  # names are never cut
    say("\n".join("".join(segment.text for segment in line).rstrip() for line in lines))


def progress[Item](items: Iterable[Item], label: str, total: int) -> Iterator[Item]:
    """Yield `items` under a progress bar with an ETA, where there is a terminal to draw it on."""
    columns = TextColumn(label, markup=False), BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()
    with Progress(
        *columns, console=terminal, transient=True, refresh_per_second=2, disable=not terminal.is_terminal
    ) as bar:
        task = bar.add_task(label, total=total)
        for item in items:
            yield item
            bar.advance(task)
