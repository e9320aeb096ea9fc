"""Telling the user what is wrong with their data."""

from collections.abc import Iterable, Sequence

from fastrcnn.errors import UserError
from fastrcnn.structures import Problem
from fastrcnn.system.console import say

_SHOWN = 5


def explain(problem: Problem) -> str:
    return problem.message if problem.message.startswith(problem.file) else f"{problem.file}: {problem.message}"


def stop_on_fatal(problems: Iterable[Problem]) -> None:
    fatal = [problem for problem in problems if problem.fatal]
    if len(fatal) == 1:
        raise UserError(explain(fatal[0]))
    if fatal:
        lines = [f"{len(fatal):,} problems in the data must be fixed first:", *map(explain, fatal[:_SHOWN])]
        if len(fatal) > _SHOWN:
            lines.append(f"... and {len(fatal) - _SHOWN:,} more. `fastrcnn check` lists them all.")
        raise UserError("\n  ".join(lines))


def say_problems(problems: Sequence[Problem]) -> None:
    """Stop at those that are fatal, and sum up the rest."""
    stop_on_fatal(problems)
    for line in summarise_problems(problems):
        say(f"Note: {line}")


def summarise_problems(problems: Iterable[Problem]) -> list[str]:
    """One line for each kind, with its count and an example."""
    kinds: dict[str, list[Problem]] = {}
    for problem in problems:
        kinds.setdefault(problem.kind, []).append(problem)
    return [
        (f"{len(alike):,} × {kind}, such as " if len(alike) > 1 else f"{kind}: ") + explain(alike[0])
        for kind, alike in kinds.items()
    ]
