"""`predict`'s JSON and spreadsheets, written as the results come."""

import csv
import json
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np

from fastrcnn.data.predict_output import COUNTS, DETECTIONS
from fastrcnn.structures import Detections

COUNTS_HEADER = ("image", "frame", "time", "status")
# Words that a spreadsheet takes for a date or a truth value.
_NOT_TEXT = re.compile(r"true$|false$|(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*[\s/.-]*\d", re.IGNORECASE)


class ResultTables(ExitStack):
    """The files are complete once it is closed, however few results it was given."""

    def __init__(self, folder: Path, classes: Sequence[str]) -> None:
        super().__init__()
        self._separator = "\n"
        self._json = self.enter_context((folder / DETECTIONS).open("w"))
        self._json.write("[")
        self.callback(self._json.write, "\n]\n")
        columns = [f"{name} (class)" if name in COUNTS_HEADER else _name_as_text(name) for name in classes]
        self._write_counts = self.enter_context(open_csv(folder / COUNTS, [*COUNTS_HEADER, *columns]))

    def add(self, reported: Detections, counted: Detections) -> None:
        for row in reported.to_rows():
            self._json.write(self._separator + json.dumps(row))
            self._separator = ",\n"
        counts = np.bincount(counted.labels, minlength=len(counted.classes) + 1)[1:].tolist()
        self._write_counts([path_as_text(counted.path), counted.frame, counted.time, "done", *counts])

    def add_skipped(self, path: Path, status: str) -> None:
        self._write_counts([path_as_text(path), None, None, status])


@contextmanager
def open_csv(path: Path, header: Sequence[str]) -> Iterator[Callable[[Sequence[object]], None]]:
    """Gives a function that writes a row, filling a short one with empty cells."""
    # Excel needs the byte-order mark to read UTF-8, and the quotes where its separator is a semicolon.
    with path.open("w", encoding="utf-8-sig", errors="backslashreplace", newline="") as file:
        writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
        writer.writerow(header)
        yield lambda cells: writer.writerow([*cells, *[None] * (len(header) - len(cells))])


def _name_as_text(name: str) -> str:
    """An apostrophe keeps a spreadsheet from reading `=A1` as a formula or `007` as a number."""
    return name if name[:1].isalpha() and not _NOT_TEXT.match(name) else f"'{name}"


def path_as_text(path: Path | None) -> str:
    """`./` does the same for a path, which still opens."""
    text = str(path)
    return f"./{text}" if re.match(r"[\s=+@'\"-]|[\d.,eE]+$", text) else text
