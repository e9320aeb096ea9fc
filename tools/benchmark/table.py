"""Measurements as Markdown."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median

from tools.benchmark.measurement import Measurement

LEGEND = (
    "Times are medians, with the fastest and slowest in brackets. Peak memory is in the order of the columns. "
    "Ours and the peers all have glibc keep freed memory, as the `fastrcnn` command does."
)


@dataclass(frozen=True)
class Row:
    work: str
    sides: dict[str, Measurement]  # the others are compared with the first
    footnote: str = ""


def markdown(machine: str, rows: Sequence[Row]) -> str:
    """Rows that share their first side share a table."""
    tables: dict[str, list[Row]] = {}
    for row in rows:
        tables.setdefault(next(iter(row.sides)), []).append(row)
    footnotes = [f"{row.work}: {row.footnote}" for row in rows if row.footnote]
    return "\n\n".join([f"{machine}.", *map(_table, tables.values()), LEGEND, *footnotes])


def progress_line(row: Row) -> str:
    return f"{row.work}: " + ", ".join(f"{name} {_times(side)}" for name, side in row.sides.items())


def _table(rows: Sequence[Row]) -> str:
    names = list(dict.fromkeys(name for row in rows for name in row.sides))
    header = ["Work", *names, *(f"{name} ÷ {names[0]}" for name in names[1:]), "Peak MB", "Notes"]
    lines = [header, ["---"] * len(header)]
    for row in rows:
        first, *others = sides = [row.sides.get(name, Measurement()) for name in names]
        peaks = " / ".join(f"{side.peak_mb:,.0f}" if side.peak_mb else "–" for side in sides)
        lines.append([row.work, *map(_times, sides), *(_ratio(other, first) for other in others), peaks, _notes(row)])
    return "\n".join("| " + " | ".join(cell.replace("|", r"\|") for cell in line) + " |" for line in lines)


def _times(side: Measurement) -> str:
    if not side.seconds:
        return "failed" if side.error else "–"
    middle = median(side.seconds)
    factor, unit = (1000, "ms") if middle < 1 else (1, "s")
    typical, low, high = (_number(factor * value) for value in (middle, min(side.seconds), max(side.seconds)))
    return f"{typical} {unit}" + (f" ({low}–{high})" if len(side.seconds) > 1 else "")


def _ratio(side: Measurement, first: Measurement) -> str:
    return f"{median(side.seconds) / median(first.seconds):.2f}×" if side.seconds and first.seconds else "–"


def _notes(row: Row) -> str:
    notes = {
        name: side.error or ", ".join(f"{key} {_number(value)}" for key, value in side.figures.items())
        for name, side in row.sides.items()
    }
    return "; ".join(f"{name}: {note}" for name, note in notes.items() if note)


def _number(value: float | None) -> str:
    return "–" if value is None else f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
