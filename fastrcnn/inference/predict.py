"""`fastrcnn predict`: boxes on new images and videos, as JSON, counted and drawn."""

import json
from collections.abc import Sequence
from pathlib import Path

from fastrcnn.config.loading import Overrides
from fastrcnn.data.predict_output import COUNTS, DETECTIONS, DRAWN_PHOTO, DRAWN_VIDEO, LABELS, LEAST_SURE
from fastrcnn.data.video import estimate_frames, is_video
from fastrcnn.errors import Stopped, UserError
from fastrcnn.inference.detector import Detector
from fastrcnn.inference.drawn_files import DrawnFiles
from fastrcnn.inference.frames import Frame, Unreadable, read_frames
from fastrcnn.inference.inputs import find_inputs
from fastrcnn.inference.pre_labels import PreLabels
from fastrcnn.inference.result_tables import ResultTables
from fastrcnn.structures import Detections
from fastrcnn.system.console import counted, progress, say
from fastrcnn.system.outputs import OutputFolder
from fastrcnn.system.signals import StopRequest, deferred_stop


def predict(
    checkpoint: Path,
    inputs: Sequence[Path],
    out: Path,
    threshold: float | None = None,
    overrides: Overrides = (),
    label_format: str | None = None,
) -> None:
    """Write the results to `out`. Whatever goes wrong is raised only after all that was found is saved."""
    paths = find_inputs(inputs)
    patterns = [DETECTIONS, COUNTS, f"*{DRAWN_PHOTO}", f"*{DRAWN_VIDEO}"]
    if label_format:
        patterns += [LABELS, LEAST_SURE]
        if video := next(filter(is_video, paths), None):
            raise UserError(f"{video} is a video, and --labels takes only images. Save some frames, or leave it out.")
    folder = OutputFolder(out, "predict", patterns, [checkpoint, *paths], _is_unlisted_output)
    detector = Detector.load(checkpoint, overrides)
    if hasattr(detector, "config") and detector.config.proposals.method == "file":
        say("Note: this detector was trained on imported proposals. New images get selective search's.")

    job = _Job(detector, paths, threshold, label_format)
    with deferred_stop() as stop:
        with (
            folder.adding() as staging,
            ResultTables(staging, detector.classes) as tables,
            DrawnFiles(folder) as drawings,
        ):
            job.run(tables, drawings, stop)
            if job.unreadable and not job.frames:  # raised here, so that earlier output stays
                raise UserError(f"{job.unreadable[0]} could not be read, and nothing else could. Nothing was written.")
        if job.pre_labels and job.frames:
            with folder.adding() as staging:  # after the detections are safe, since copying images can fill a disk
                job.pre_labels.write(staging)
        folder.remove_stale()

    frames = counted(job.frames, "frame" if any(map(is_video, paths)) else "image")
    say(f"Found {counted(job.objects, 'object')} scoring {job.threshold:.2f} or more in {frames}.")
    say(f"Wrote {out / DETECTIONS}, with {COUNTS} and the drawings beside it.")
    if job.pre_labels and job.frames:
        say(f"Wrote pre-labels to {out / LABELS}. Correct them in the order of {out / LEAST_SURE}.")
    if job.failure:
        raise job.failure
    if job.unfinished:
        unfinished = counted(len(job.unfinished), "file")
        raise Stopped(stop.received, f"Stopped. {COUNTS} lists the {unfinished} not finished.")
    for what, files in (("read", job.unreadable), ("drawn", drawings.failed)):
        if files:
            raise UserError(f"{counted(len(files), 'file')} could not be {what}, such as {files[0]}. All else is done.")


class _Job:
    """One pass over the inputs, and how far it got."""

    def __init__(
        self, detector: Detector, paths: list[Path], threshold: float | None, label_format: str | None
    ) -> None:
        self.detector, self.paths = detector, paths
        self.threshold = detector.threshold if threshold is None else threshold
        self.lowest_reported = detector.lowest_score if threshold is None else threshold
        self.pre_labels = PreLabels(label_format, detector.classes, self.threshold) if label_format else None
        self.frames = self.objects = 0
        self.unreadable: list[Path] = []
        self.unfinished: list[Path] = []
        self.failure: Exception | None = None

    def run(self, tables: ResultTables, drawings: DrawnFiles, stop: StopRequest) -> None:
        lowest_score = min(self.lowest_reported, self.detector.lowest_score)
        results = self.detector.detect_each(read_frames(self.paths), lowest_score)
        total = sum(estimate_frames(path) if is_video(path) else 1 for path in self.paths)
        last: Frame | Unreadable | None = None
        try:
            for result in progress(results, "Detecting", total):
                if isinstance(result, Unreadable):
                    last = result
                    say(f"Unreadable: {result.error}")
                    tables.add_skipped(result.path, "unreadable")
                    self.unreadable.append(result.path)
                else:
                    last, found = result
                    self._record(last, found, tables, drawings)
                if stop.received:
                    break
            else:
                return
        except Exception as error:  # such as running out of memory on one image
            if last is None:  # nothing to keep, so the earlier output stays
                raise
            self.failure = error
        self.unfinished = self._paths_after(last)
        for path in self.unfinished:
            tables.add_skipped(path, "not finished")

    def _record(self, frame: Frame, found: Detections, tables: ResultTables, drawings: DrawnFiles) -> None:
        counted = found.above(self.threshold)
        tables.add(found.above(self.lowest_reported), counted)
        drawings.add(frame, counted)
        if self.pre_labels:
            self.pre_labels.add(frame, found)
        self.frames += 1
        self.objects += len(counted)

    def _paths_after(self, last: Frame | Unreadable) -> list[Path]:
        assert last.path is not None
        may_have_more = isinstance(last, Frame) and last.number is not None
        return self.paths[self.paths.index(last.path) + (0 if may_have_more else 1) :]


def _is_unlisted_output(file: Path) -> bool:
    """Version 0.1 kept no list of what it wrote: only its JSON, with photos drawn beside it."""
    rows = json.loads(file.with_name(DETECTIONS).read_bytes())
    is_ours = isinstance(rows, list) and all(row.keys() == {"image", "label", "score", "box"} for row in rows)
    return is_ours and (file.name == DETECTIONS or file.name.endswith(DRAWN_PHOTO))
