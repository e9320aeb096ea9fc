"""Runs the rows of ablation_rows.yaml on any data set, and writes OUT/table.md. A rerun goes on where it stopped."""

import argparse
import json
import sys
import time
import traceback
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import fmean, median, stdev
from typing import Any

import yaml
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import fastrcnn
from fastrcnn.config.loading import as_plain_data, flatten, load_training_config
from fastrcnn.config.schema import Config
from fastrcnn.errors import UserError
from fastrcnn.system.console import say
from fastrcnn.system.storage import write_json, write_text

METRICS = {"coco_ap": "AP", "coco_ap50": "AP50", "coco_ap75": "AP75", "coco_ap90": "AP90"}
COLUMNS = METRICS | {"training_seconds": "Training s", "test_ms": "Test ms an image"}
TIMED_IMAGES = 10
LEGEND = (
    "Times leave out proposals. Training is the steps plus any refit or SVD, and a row that starts from another's "
    "checkpoint takes its first seed. Test time is the median over {images} images. ± is the standard deviation."
)
Result = dict[str, Any]


@dataclass(frozen=True)
class Row:
    name: str
    title: str
    paper: str
    config: str = ""
    train: dict[str, Any] = field(default_factory=dict)
    seeds: int = 1
    base: str = ""
    steps: list[str] = field(default_factory=list)
    test: dict[str, Any] = field(default_factory=dict)
    seed_offset: int = 0

    def runs(self, seeds: Sequence[int] | None = None) -> list["Row"]:
        """One for each of `seeds`, or of the row's own. Seed 0 keeps the name. A row with a base has no other."""
        if self.base:
            return [self]
        seeds = range(self.seeds) if seeds is None else seeds
        return [replace(self, name=f"{self.name}_{at + 1}", seed_offset=at) if at else self for at in seeds]


def read_rows() -> dict[str, Row]:
    listed = yaml.safe_load(Path(__file__).with_name("ablation_rows.yaml").read_text(encoding="utf-8"))
    return {name: Row(name, **fields) for name, fields in listed.items()}


class Study:
    """Each run has a folder under `out`, which holds `settings.json` from its start and `result.json` from its end."""

    def __init__(self, out: Path, overrides: Sequence[str], rows: dict[str, Row]) -> None:
        self.out, self.rows, self.overrides = out.absolute(), rows, ["train.validations=1", *overrides]

    def run(self, names: Sequence[str], seeds: Sequence[int] | None = None) -> bool:
        """Run these rows and those they start from. Returns whether all succeeded."""
        bases, runs = {self.rows[name].base for name in names}, []
        for name, row in self.rows.items():
            for run in self.started_runs(row):
                self._refuse_other_settings(run)
            chosen = row.runs(seeds) if name in names else []
            runs += [row, *chosen] if name in bases and row not in chosen else chosen
        for run in runs:
            if "coco_ap" not in self.result(run):
                say(f"\n== {run.name}: {run.title}")
                write_json(self.out / run.name / "settings.json", self._settings(run))
                write_json(self.out / run.name / "result.json", self._attempt(run))
            write_text(self.out / "table.md", table(self))
        return not any("error" in self.result(run) for run in runs)

    def started_runs(self, row: Row) -> list[Row]:
        """Whichever seeds earlier commands chose."""
        endings = (folder.name.removeprefix(f"{row.name}_") for folder in self.out.glob(f"{row.name}_*"))
        return row.runs([0, *sorted(int(ending) - 1 for ending in endings if ending.isdigit())])

    def result(self, run: Row) -> Result:
        return _read(self.out / run.name / "result.json")

    def _config(self, run: Row) -> Config:
        trained = self.rows[run.base] if run.base else run
        return load_training_config(trained.config, self._overrides(trained))

    def _overrides(self, run: Row) -> list[str]:
        return [*self.overrides, *(f"{key}={json.dumps(value)}" for key, value in run.train.items())]

    def _settings(self, run: Row) -> dict[str, Any]:
        return flatten(as_plain_data(self._config(run))) | {"the row's steps and test": [run.steps, run.test]}

    def _refuse_other_settings(self, run: Row) -> None:
        folder, now = self.out / run.name, self._settings(run)
        for key, before in _read(folder / "settings.json").items():
            if now.get(key, before) != before:
                raise UserError(
                    f"{folder} was made with other settings: {key} was {before}, and is now {now[key]}. "
                    "Choose another --out, or delete that folder."
                )

    def _attempt(self, run: Row) -> Result:
        try:
            config = self._config(run)
            settings = {"device": config.device, "precision": config.precision} | run.test
            checkpoint, metrics, seconds = self._derive(run, settings) if run.base else self._train(run, config)
            times = {"training_seconds": seconds, "test_ms": 1000 * _test_seconds(checkpoint, settings)}
            return {key: metrics[key] or 0.0 for key in METRICS} | times
        except Exception as error:  # whatever went wrong, the other rows can still run
            say(str(error) if isinstance(error, UserError) else traceback.format_exc())
            return {"error": " ".join(str(error).split()) or repr(error)}

    def _train(self, run: Row, config: Config) -> tuple[Path, Result, float]:
        folder = self.out / run.name
        own = [*self._overrides(run), f"output_dir={folder}", f"seed={config.seed + run.seed_offset}"]
        metrics = _read(folder / "metrics.json") or fastrcnn.train(run.config, own, resume=True)
        return folder / "last.pt", metrics, _training_seconds(folder)

    def _derive(self, run: Row, settings: dict[str, Any]) -> tuple[Path, Result, float]:
        base = self.result(self.rows[run.base])
        if "error" in base:
            raise UserError(f"It starts from `{run.base}`, which failed.")
        checkpoint, seconds = self.out / run.base / "last.pt", base["training_seconds"]
        for step in run.steps:
            changed = self.out / run.name / f"{step}.pt"
            checkpoint, seconds = changed, seconds + _apply(step, checkpoint, changed, settings)
        return checkpoint, fastrcnn.evaluate(checkpoint, settings), seconds


def _read(path: Path) -> Result:
    return json.loads(path.read_text()) if path.exists() else {}


def _apply(step: str, checkpoint: Path, out: Path, settings: dict[str, Any]) -> float:
    """Refit or compress, and return the seconds that it took."""
    from fastrcnn.refit.compress import compress
    from fastrcnn.refit.refit import refit

    out.unlink(missing_ok=True)  # from an attempt that was stopped
    started = time.perf_counter()
    if step == "compress":
        compress(checkpoint, out, overrides=settings)
    else:
        refit(step, checkpoint, out, settings)
    return time.perf_counter() - started


def _training_seconds(folder: Path) -> float:
    """From the run's own curve, which leaves out proposals and validation and survives a resume."""
    events = EventAccumulator(str(folder), size_guidance={"scalars": 0}).Reload()
    points = sorted({point.step: point.value for point in events.Scalars("train/seconds_per_step")}.items())
    starts = [0, *(step for step, _ in points[:-1])]
    return sum((step - start) * seconds for start, (step, seconds) in zip(starts, points, strict=True))


def _test_seconds(checkpoint: Path, settings: dict[str, Any]) -> float:
    """From an image file and its proposals to detections."""
    from fastrcnn.data.splits import read_splits
    from fastrcnn.proposals.build import source_for_splits

    detector = fastrcnn.Detector.load(checkpoint, settings)
    splits, seconds = read_splits(detector.config), []
    source = source_for_splits(detector.config, splits)
    for image in splits.val.images[:1] + splits.val.images[:TIMED_IMAGES]:  # the first is a warm-up
        boxes, started = source.of_file(image), time.perf_counter()
        detector.predict(image.path, boxes)
        seconds.append(time.perf_counter() - started)
    return median(seconds[1:])


def table(study: Study) -> str:
    header = ["Row", "Method", *COLUMNS.values(), "In the papers"]
    lines = [header, ["---"] * len(header), *(line for row in study.rows.values() for line in _lines(study, row))]
    rendered = ("| " + " | ".join(cell.replace("|", r"\|") for cell in line) + " |" for line in lines)
    return "\n".join([*rendered, "", LEGEND.format(images=TIMED_IMAGES), ""])


def _lines(study: Study, row: Row) -> Iterator[list[str]]:
    results = {run.name: result for run in study.started_runs(row) if (result := study.result(run))}
    finished = [result for result in results.values() if "error" not in result]
    for name, result in results.items():
        if "error" in result:
            outcome = "diverged" if "diverged" in result["error"] else "failed"
            yield [f"`{name}`", f"{row.title}: {result['error'][:60]}", outcome, *["–"] * (len(COLUMNS) - 1), row.paper]
        else:
            yield [f"`{name}`", row.title, *_cells([result]), row.paper]
    if len(finished) > 1:
        yield ["", f"**{row.title}, mean of {len(finished)} seeds**", *_cells(finished), ""]


def _cells(results: list[Result]) -> Iterator[str]:
    for key in COLUMNS:
        values, digits = [result[key] for result in results], 3 if key in METRICS else 0
        yield f"{fmean(values):.{digits}f}" + (f" ± {stdev(values):.{digits}f}" if len(values) > 1 else "")


def main(arguments: Sequence[str] | None = None) -> int:
    rows, parser = read_rows(), argparse.ArgumentParser(description=__doc__)
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help="data.train, data.val and any other setting")
    parser.add_argument("--out", type=Path, required=True, help="the folder for the runs and the table")
    parser.add_argument("--only", nargs="+", choices=rows, default=[*rows], metavar="ROW", help=", ".join(rows))
    seeds_help = "added to `seed` for each row that trains, such as 0 1 2. By default, as many as the row lists"
    parser.add_argument("--seeds", nargs="+", type=int, choices=range(100), metavar="N", help=seeds_help)
    options = parser.parse_intermixed_args(arguments)
    study = Study(options.out, options.overrides, rows)
    try:
        succeeded = study.run(options.only, options.seeds)
    except (UserError, OSError) as error:
        sys.exit(f"Error: {error}")
    except KeyboardInterrupt:
        sys.exit("Stopped. The same command goes on from here.")
    say(f"\n{table(study)}\nWrote {study.out / 'table.md'}")
    return int(not succeeded)


if __name__ == "__main__":
    sys.exit(main())
