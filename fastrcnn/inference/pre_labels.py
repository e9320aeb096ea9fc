"""Detections as a data set for people to correct, with the order in which to do it."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from fastrcnn.data.formats.table import write_labels
from fastrcnn.data.predict_output import LABELS, LEAST_SURE
from fastrcnn.evaluation.overlap import box_areas
from fastrcnn.inference.frames import Frame
from fastrcnn.inference.result_tables import open_csv, path_as_text
from fastrcnn.structures import Annotations, Detections


class PreLabels:
    def __init__(self, format: str, classes: tuple[str, ...], threshold: float) -> None:
        self._format, self._classes, self._threshold = format, classes, threshold
        self._images: list[Annotations] = []
        self._doubts: list[tuple[str, int | None, float]] = []

    def add(self, frame: Frame, found: Detections) -> None:
        """`found` includes those under the threshold, which count towards the doubt."""
        assert frame.path is not None
        kept = found.above(self._threshold)
        kept = kept[box_areas(kept.boxes) > 0]
        unmarked = np.zeros(len(kept), bool)
        self._images.append(
            Annotations(
                image_id=len(self._images),
                path=frame.path,
                width=frame.image.width,
                height=frame.image.height,
                boxes=kept.boxes,
                labels=kept.labels,
                difficult=unmarked,
                crowd=unmarked,
                areas=box_areas(kept.boxes),
            )
        )
        self._doubts.append((path_as_text(frame.path), frame.number, round(doubt(found.scores, self._threshold), 3)))

    def write(self, folder: Path) -> None:
        write_labels(folder / LABELS, self._format, self._classes, self._images)
        with open_csv(folder / LEAST_SURE, ["image", "frame", "doubt"]) as write_row:
            for row in sorted(self._doubts, key=lambda row: -row[2]):
                write_row(row)


def doubt(scores: NDArray[np.floating], threshold: float) -> float:
    """About how many boxes could go either way: one at the threshold counts 1, and one at 0 or 1 counts nothing.

    Squared, so that the many faint boxes of any image don't outweigh a few close calls.
    """
    return float(np.square(np.interp(scores, (0, threshold, 1), (0, 1, 0))).sum())
