"""`fastrcnn eval`: a checkpoint's metrics, results files and report."""

from pathlib import Path
from typing import Any

from fastrcnn.checkpoint import Checkpoint, load_checkpoint, read_checkpoint
from fastrcnn.config.auto import detections_to_keep
from fastrcnn.config.loading import Overrides, changed_keys, override
from fastrcnn.config.schema import Config, settled
from fastrcnn.data.problems import say_problems
from fastrcnn.data.splits import describe, read_sources, read_splits
from fastrcnn.errors import UserError
from fastrcnn.inference.eval_folder import check_eval_folder, write_eval_folder
from fastrcnn.inference.predictor import Predictor
from fastrcnn.inference.validation import validate
from fastrcnn.proposals.sources import Proposals, proposals_for
from fastrcnn.reporting.tables import say_metrics
from fastrcnn.structures import LabelledSet
from fastrcnn.system import distributed
from fastrcnn.system.console import say
from fastrcnn.system.devices import choose_runtime
from fastrcnn.training.reach import over_the_cap


def evaluate(checkpoint: str | Path, overrides: Overrides = (), *, out: str | Path | None = None) -> dict[str, Any]:
    """Evaluate on the run's validation data, or on `data.val` from `overrides`, and return the metrics.

    The folder `out` gets `metrics.json`, the results in VOC's and COCO's formats, and `report.html`.
    """
    folder = None if out is None else check_eval_folder(Path(out))
    loaded = load_checkpoint(checkpoint, overrides, inference_only=True)
    runtime = choose_runtime(loaded.config.device, loaded.config.precision)
    with distributed.process_group(runtime.device):
        with distributed.first_rank_first():  # the others then find the images' metadata in the cache
            val, proposals = _validation_data(loaded)
        config = _with_room_for(val, loaded.config, Path(checkpoint))
        say_problems(over_the_cap(config, val))
        say(f"Evaluating {checkpoint} on {describe(val)}, on {runtime}.")
        proposals.prepare(distributed.own_share(val.images))
        validation = validate(Predictor(loaded.model, config, loaded.classes, runtime), val, proposals)
        say_metrics(validation.metrics)
        if folder:
            distributed.on_first_rank(lambda: write_eval_folder(folder, validation, str(checkpoint)))
    return validation.metrics


def _validation_data(checkpoint: Checkpoint) -> tuple[LabelledSet, Proposals]:
    config = checkpoint.config
    if not config.data.val:
        if not checkpoint.held_out:
            raise UserError("This checkpoint held no images out of training. Set data.val.")
        splits = read_splits(config, checkpoint.classes, checkpoint.held_out)
        say_problems(splits.problems)
        return splits.val, proposals_for(config, splits)
    val, proposals = read_sources(config.data.val, "val", checkpoint.classes), Proposals(config.proposals)
    say_problems(val.problems)
    proposals.attach_files(config, "val", val)
    return val, proposals


def _with_room_for(val: LabelledSet, config: Config, checkpoint: Path) -> Config:
    """Other data may be more crowded than the run's, so the detection cap grows with it unless it was just set."""
    changed = changed_keys(override(read_checkpoint(checkpoint)["config"]), config)
    if "data.val" not in changed or "test.max_detections" in changed:
        return config
    cap = max(settled(config.test.max_detections), detections_to_keep(val.images))
    return override(config, {"test.max_detections": cap})
