"""`fastrcnn eval`: a checkpoint's metrics, results files and report."""

from pathlib import Path
from typing import Any

from fastrcnn.checkpoint import Checkpoint, read_checkpoint
from fastrcnn.config.loading import Overrides
from fastrcnn.config.schema import Config
from fastrcnn.data.problems import stop_on_fatal
from fastrcnn.data.splits import describe, read_sources, read_splits
from fastrcnn.errors import UserError
from fastrcnn.inference.build import build_pipeline
from fastrcnn.proposals.build import build_source, source_for_splits
from fastrcnn.proposals.source import ProposalSource
from fastrcnn.reporting.tables import say_metrics
from fastrcnn.structures import LabelledSet
from fastrcnn.system import distributed
from fastrcnn.system.console import say
from fastrcnn.system.devices import choose_runtime
from fastrcnn.training.build import build_validator
from fastrcnn.training.eval_folder import check_eval_folder, write_eval_folder
from fastrcnn.training.seen_images import training_fingerprints, with_caveats


def evaluate(checkpoint: str | Path, overrides: Overrides = (), *, out: str | Path | None = None) -> dict[str, Any]:
    """Evaluate on the run's validation data, or on `data.val` from `overrides`, and return the metrics.

    The folder `out` gets `metrics.json`, the results in VOC's and COCO's formats, and `report.html`.
    """
    folder = None if out is None else check_eval_folder(Path(out))
    stored = read_checkpoint(checkpoint)
    loaded = stored.configured(overrides)
    config = loaded.config
    runtime = choose_runtime(config.device, config.precision)
    with distributed.process_group(runtime.device):
        with distributed.first_rank_first():  # the others then find the images' metadata in the cache
            val, source = validation_data(loaded)
            val = with_caveats(val, config, training_fingerprints(stored))
        say(f"Evaluating {checkpoint} on {describe(val)}, on {runtime}.")
        source.prepare(distributed.own_share(val.images))
        pipeline = build_pipeline(loaded.network(runtime.dtype), config, runtime)
        validation = build_validator(config, source, runtime, cache=None)(pipeline, val)
        say_metrics(validation.metrics)
        if folder:
            distributed.on_first_rank(lambda: write_eval_folder(folder, validation, str(checkpoint), _origin(config)))
    return validation.metrics


def validation_data(checkpoint: Checkpoint) -> tuple[LabelledSet, ProposalSource]:
    config = checkpoint.config
    if config.data.val:
        val = read_sources(config.data.val, "val", checkpoint.classes)
        stop_on_fatal(val.problems)
        return val, build_source(config, val=val)
    if not checkpoint.held_out:
        raise UserError("This checkpoint held no images out of training. Set data.val.")
    splits = read_splits(config, checkpoint.classes, checkpoint.held_out)
    stop_on_fatal(splits.problems)
    return splits.val, source_for_splits(config, splits)


def _origin(config: Config) -> str:
    paths = ", ".join(str(source.path) for source in config.data.val or config.data.train or [])
    return paths if config.data.val else f"the images held out of {paths}"
