"""The folder that `eval` writes: metrics, results in the official formats, and the report."""

from pathlib import Path

from fastrcnn.evaluation.results import write_results
from fastrcnn.inference.validation import Validation
from fastrcnn.reporting.report import write_report
from fastrcnn.system.console import say
from fastrcnn.system.outputs import OutputFolder, json_keys
from fastrcnn.system.storage import write_json

CONTENTS = ("metrics.json", "coco_results.json", "report.html", "voc_results")


def check_eval_folder(path: Path) -> OutputFolder:
    return OutputFolder(path, "eval", CONTENTS, is_own=lambda file: _is_in_whole_output(file, path))


def write_eval_folder(folder: OutputFolder, result: Validation, title: str) -> None:
    with folder.adding() as new:
        write_json(new / "metrics.json", result.metrics)
        write_results(new, result.labelled, result.detections)
        write_report(new / "report.html", result.labelled, result.detections, result.metrics, result.overlaps, title)
    folder.remove_stale()
    say(f"Report: {folder.path / 'report.html'} (the results files are beside it)")


def _is_in_whole_output(file: Path, folder: Path) -> bool:
    """Without a manifest, only all the parts together tell that `eval` wrote them."""
    is_whole = all((folder / name).exists() for name in CONTENTS) and "voc07_map" in json_keys(folder / "metrics.json")
    return is_whole and (file.parent == folder or file.match("comp4_det_test_*.txt"))
