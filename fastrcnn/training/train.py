"""`fastrcnn train`: from a config to a run folder."""

import time
from contextlib import closing
from pathlib import Path
from typing import Any

from fastrcnn.checkpoint import Checkpoint, read_checkpoint
from fastrcnn.config.auto import resolve_auto
from fastrcnn.config.loading import Overrides, as_yaml, load_training_config, override
from fastrcnn.config.schema import Config
from fastrcnn.data.problems import say_problems, stop_on_fatal
from fastrcnn.data.splits import Splits, describe, read_splits
from fastrcnn.proposals.sources import Proposals, proposals_for
from fastrcnn.reporting.tables import format_metric, say_metrics
from fastrcnn.system import distributed
from fastrcnn.system.console import say, shell_command
from fastrcnn.system.devices import Runtime, choose_runtime
from fastrcnn.system.storage import write_json, write_text
from fastrcnn.training.box_statistics import measure_box_statistics
from fastrcnn.training.encoding import Encoder
from fastrcnn.training.examples import TrainingBatches
from fastrcnn.training.init_model import new_network, resumed
from fastrcnn.training.loop import TrainingLoop
from fastrcnn.training.reach import over_the_cap, too_small
from fastrcnn.training.run_folder import claimed_run_folder
from fastrcnn.training.step import Trainer
from fastrcnn.training.tensorboard import TensorBoardLogger


def train(config: str | Path, overrides: Overrides = (), *, resume: bool = False) -> dict[str, Any]:
    """Train from a YAML file or a bundled config's name, and return the metrics of the last checkpoint.

    `overrides` is a list of `KEY=VALUE` strings, or a mapping from dotted keys to values.
    """
    settings = load_training_config(config, overrides)
    runtime = choose_runtime(settings.device, settings.precision)
    with distributed.process_group(runtime.device), claimed_run_folder(settings, config, overrides, resume) as folder:
        last = folder / "last.pt"
        held_digests = read_checkpoint(last)["held_out"] if last.exists() else ()
        with distributed.first_rank_first():  # the others then find the images' metadata in the cache
            splits = read_splits(settings, held_digests=held_digests)
        stop_on_fatal(splits.problems)
        settings = resolve_auto(override(settings, {"output_dir": folder}), splits.train, splits.val)
        proposals = proposals_for(settings, splits)
        classes = splits.train.classes
        start = (
            resumed(last, settings, classes)
            if last.exists()
            else Checkpoint(settings, classes, new_network(settings, classes))
        )
        if resume and start.step == 0:
            say(f"There is no {last} to resume from, so the run starts at step 0.")
        _prepare_data(settings, splits, proposals)
        if start.step == 0 and settings.model.box.standardise == "measured" and not settings.train.init_from:
            measure_box_statistics(start.model, settings, splits.train, proposals)
        return _run(settings, runtime, start, splits, proposals, folder)


def _prepare_data(config: Config, splits: Splits, proposals: Proposals) -> None:
    origin = "" if config.data.val else ", held out of data.train"
    say(f"Train: {describe(splits.train)}, {len(splits.train.classes)} classes. Val: {describe(splits.val)}{origin}.")
    say_problems(splits.problems + too_small(config, splits.train) + over_the_cap(config, splits.val))
    started = time.perf_counter()
    proposals.prepare(distributed.own_share(splits.whole_train.images + (splits.val.images if config.data.val else [])))
    distributed.gather(None)  # wait for the other shares
    recall = distributed.on_first_rank(lambda: proposals.recall(splits.train))
    say(
        f"Proposals took {time.perf_counter() - started:.1f} s. Recall on {recall['images']} training images: "
        f"{format_metric(recall['recall50'])} at IoU 0.5, {format_metric(recall['recall70'])} at 0.7."
    )


def _run(
    config: Config, runtime: Runtime, start: Checkpoint, splits: Splits, proposals: Proposals, folder: Path
) -> dict[str, Any]:
    model, writes = start.model.to(runtime.device), distributed.rank() == 0
    encoder = Encoder(model, runtime, runtime.affordable_bytes(config.train.feature_cache_gb))
    trainer = Trainer(model, encoder, config)
    if start.training:
        trainer.restore(start.step, start.training)
        start.training.clear()  # lets go of the mapped file
    if writes:
        write_text(folder / "config.yaml", as_yaml(config))
        if start.step != config.train.steps:
            (folder / "metrics.json").unlink(missing_ok=True)  # it would no longer be that of last.pt
    batches = TrainingBatches(config, splits.train.images, proposals, encoder, model.backbone.size_multiple)
    say(f"Training {config.train.steps:,} steps of {batches.images_per_step} images on {runtime}, in {folder}")
    say(f"Watch it with: {shell_command('tensorboard', '--logdir', folder)}")
    held_digests = [image.digest for image in splits.held_out.images] if splits.held_out else []
    checkpoint = Checkpoint(config, start.classes, model, held_out=held_digests)
    with closing(TensorBoardLogger(folder if writes else None, config, start.step)) as curves:
        loop = TrainingLoop(trainer, batches, checkpoint, folder, curves)
        metrics = loop.run(splits.val, splits.held_out or splits.val).metrics
    if writes:
        write_json(folder / "metrics.json", metrics)
    say_metrics(metrics)
    say(f"Done. For a report on its errors: {shell_command('fastrcnn', 'eval', folder / 'last.pt')}")
    return metrics
