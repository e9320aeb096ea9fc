"""The folder that `eval` writes: metrics, results in the official formats, and the report."""

from pathlib import Path

from fastrcnn.evaluation.results import write_results
from fastrcnn.reporting.report import MISTAKES_FILE, write_report
from fastrcnn.system.console import say
from fastrcnn.system.outputs import OutputFolder, json_keys
from fastrcnn.system.storage import write_json
from fastrcnn.training.validation import Validation

CONTENTS = ("metrics.json", "coco_results.json", "report.html", "voc_results")


def check_eval_folder(path: Path) -> OutputFolder:
    return OutputFolder(path, "eval", (*CONTENTS, MISTAKES_FILE), is_own=lambda file: _is_ours(file, path))


def write_eval_folder(folder: OutputFolder, result: Validation, title: str, data: str) -> None:
    with folder.adding() as new:
        write_json(new / "metrics.json", result.metrics)
        write_results(new, result.labelled, result.detections)
        write_report(
            new / "report.html", result.labelled, result.detections, result.metrics, result.overlaps, title, data
        )
    folder.remove_stale()
    say(f"Report: {folder.path / 'report.html'} (the results files are beside it)")


def _is_ours(file: Path, folder: Path) -> bool:
    """For a folder without a manifest. Results may be any detector's, unless all the other parts are there too."""
    has_metrics = "voc07_map" in json_keys(folder / "metrics.json")
    if file == folder / "metrics.json":  # which --json writes too
        return has_metrics
    is_whole = has_metrics and all((folder / name).exists() for name in CONTENTS)
    return is_whole and (file.parent == folder or file.match("comp4_det_test_*.txt"))
