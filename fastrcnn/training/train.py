"""`fastrcnn train`: from a config to a run folder."""

import time
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import Any

import torch

from fastrcnn.checkpoint import Checkpoint, read_checkpoint
from fastrcnn.config.auto import resolve_auto
from fastrcnn.config.loading import Overrides, as_yaml, load_training_config, override, users_own_keys
from fastrcnn.config.schema import Config
from fastrcnn.data.near_copies import fingerprints
from fastrcnn.data.problems import say_problems, stop_on_fatal
from fastrcnn.data.splits import Splits, describe, read_splits
from fastrcnn.inference.build import build_pipeline
from fastrcnn.modeling.network import FastRCNN
from fastrcnn.proposals.build import source_for_splits
from fastrcnn.proposals.source import ProposalSource
from fastrcnn.reporting.tables import format_metric, say_metrics
from fastrcnn.system import distributed
from fastrcnn.system.console import counted, say, shell_command
from fastrcnn.system.devices import Runtime, choose_runtime
from fastrcnn.system.storage import write_json, write_text
from fastrcnn.training.box_statistics import measure_box_statistics
from fastrcnn.training.build import build_batches, build_encoder, build_trainer, build_validator
from fastrcnn.training.fine_tuning import Plan, plan_fine_tuning, read_planned_splits
from fastrcnn.training.init_model import init_model
from fastrcnn.training.loop import TrainingLoop
from fastrcnn.training.reach import low_recall, measure_recall, too_small
from fastrcnn.training.resuming import check_resumable, resumed_settings
from fastrcnn.training.run_folder import claimed_run_folder
from fastrcnn.training.seen_images import training_fingerprints, with_caveats
from fastrcnn.training.tensorboard import TensorBoardLogger


class TrainingResult(dict[str, Any]):
    """The metrics of the last checkpoint, and where that is."""

    def __init__(self, metrics: dict[str, Any], folder: Path) -> None:
        super().__init__(metrics)
        self.folder, self.checkpoint = folder, folder / "last.pt"


def train(config: str | Path, overrides: Overrides = (), *, resume: bool = False) -> TrainingResult:
    """Train from a YAML file or a bundled config's name.

    `overrides` is a list of `KEY=VALUE` strings, or a mapping from dotted keys to values.
    """
    settings = load_training_config(config, overrides)
    runtime = choose_runtime(settings.device, settings.precision)
    with ExitStack() as stack:
        stack.enter_context(distributed.process_group(runtime.device))
        plan, init_from = Plan(settings), settings.train.init_from
        if init_from and (init_from.exists() or not resume):  # a run that has begun no longer needs its source
            plan = distributed.on_first_rank(partial(plan_fine_tuning, settings, users_own_keys(config, overrides)))
        folder = stack.enter_context(claimed_run_folder(plan.config, config, overrides, resume))
        # The calling program keeps its own random numbers.
        stack.enter_context(torch.random.fork_rng(devices=[runtime.device] if runtime.device.type == "cuda" else []))
        last_path = folder / "last.pt"
        last = read_checkpoint(last_path) if last_path.exists() else None
        if resume and not last:
            say(f"There is no {last_path} to resume from, so the run starts at step 0.")
        settings = resumed_settings(last, plan.config, config, overrides) if last else plan.config
        with distributed.first_rank_first():  # the others then find the images' metadata in the cache
            splits = read_splits(settings, held_digests=last.held_out) if last else read_planned_splits(plan)
        stop_on_fatal(splits.problems)
        settings = override(settings, {"output_dir": folder})
        settings = distributed.on_first_rank(partial(resolve_auto, settings, splits.train))  # which decodes images
        source = source_for_splits(settings, splits)
        if last:
            check_resumable(last, last_path, settings, splits.train.classes)
        start, model = (last, last.network()) if last else init_model(settings, splits.train.classes)
        _prepare_data(settings, splits, source)
        if not last and settings.model.box.standardise == "measured" and not settings.train.init_from:
            measure_box_statistics(model, settings, splits.train, source)
        return _run(settings, runtime, start, model.to(runtime.device), splits, source, folder)


def _prepare_data(config: Config, splits: Splits, source: ProposalSource) -> None:
    origin = "" if config.data.val else ", held out of data.train"
    classes = counted(len(splits.train.classes), "class")
    say(f"Train: {describe(splits.train)}, {classes}. Val: {describe(splits.val)}{origin}.")
    say_problems(splits.problems + too_small(config, splits.train))
    started = time.perf_counter()
    source.prepare(distributed.own_share(splits.whole_train.images + (splits.val.images if config.data.val else [])))
    distributed.gather(None)  # wait for the other shares
    if recall := distributed.on_first_rank(lambda: measure_recall(source, splits.train)):
        say(
            f"Proposals took {time.perf_counter() - started:.1f} s. Recall on {recall['images']} training images: "
            f"{format_metric(recall['recall50'])} at IoU 0.5, {format_metric(recall['recall70'])} at 0.7."
        )
    say_problems(low_recall(recall))


def _run(
    config: Config,
    runtime: Runtime,
    start: Checkpoint,
    model: FastRCNN,
    splits: Splits,
    source: ProposalSource,
    folder: Path,
) -> TrainingResult:
    encoder, writes = build_encoder(config, model, runtime), distributed.rank() == 0
    trainer = build_trainer(config, model, encoder)
    if start.training:
        trainer.restore(start.step, start.training)
        start.training.optimizer.clear()
    if writes:
        write_text(folder / "config.yaml", as_yaml(config))
        if start.step != config.train.steps:
            (folder / "metrics.json").unlink(missing_ok=True)  # it would no longer be that of last.pt
    trained_on = (training_fingerprints(start) if start.trained_on else {}) | fingerprints(splits.train.images)
    held_out = [image.digest for image in splits.held_out.images] if splits.held_out else []
    checkpoint = start.changed(config=config, model={}, training=None, held_out=held_out, trained_on=list(trained_on))
    start.model.clear()  # lets go of the mapped file, which will be replaced
    val = with_caveats(splits.val, config, trained_on)
    batches = build_batches(config, splits.train.images, source, model.backbone, encoder)
    steps, images = counted(trainer.schedule.steps, "step"), counted(batches.images_per_step, "image")
    say(f"Training {steps} of {images} on {runtime}, in {folder}")
    say(f"Watch it with: {shell_command('tensorboard', '--logdir', folder)}")
    scores_start = bool(config.train.init_from) and not config.train.transfer
    revalidates = config.train.validations > 1 or scores_start
    with closing(TensorBoardLogger(folder if writes else None, config, start.step)) as curves:
        loop = TrainingLoop(
            trainer,
            batches,
            build_validator(config, source, runtime, encoder.cache if revalidates else None),
            partial(build_pipeline, model, config, runtime),
            checkpoint,
            folder,
            curves,
            scores_start,
            **config.train.model_dump(include={"validations", "patience", "checkpoint_every", "log_every"}),
        )
        stops_early_on = splits.held_out if config.data.val and config.train.patience else None
        metrics = loop.run(val, stops_early_on or val).metrics
    if writes:
        write_json(folder / "metrics.json", metrics)
    say_metrics(metrics)
    say(f"Done. These are the last step's scores, and {folder / 'best.pt'} is the checkpoint that validated best.")
    say(f"For a report on its errors: {shell_command('fastrcnn', 'eval', folder / 'best.pt')}")
    return TrainingResult(metrics, folder)
