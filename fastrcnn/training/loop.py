"""The training loop: stretches of steps, each ending in a checkpoint and a validation."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from fastrcnn.checkpoint import Checkpoint, Selection, read_checkpoint
from fastrcnn.errors import Stopped
from fastrcnn.evaluation.recall import proposal_recall
from fastrcnn.evaluation.threshold import best_f1_threshold
from fastrcnn.inference.pipeline import Pipeline
from fastrcnn.reporting.tables import format_metric
from fastrcnn.structures import LabelledSet
from fastrcnn.system import distributed
from fastrcnn.system.console import say
from fastrcnn.system.signals import deferred_stop
from fastrcnn.training.examples import Example, TrainingBatches
from fastrcnn.training.forecast import Forecast
from fastrcnn.training.monitor import Monitor
from fastrcnn.training.step import Trainer
from fastrcnn.training.tensorboard import TensorBoardLogger
from fastrcnn.training.validation import Validation, Validator


@dataclass
class TrainingLoop:
    trainer: Trainer
    batches: TrainingBatches
    validator: Validator
    snapshot: Callable[[], Pipeline]  # of the model as it is
    checkpoint: Checkpoint  # all but the weights and the step
    folder: Path
    curves: TensorBoardLogger
    scores_start: bool = False  # of a model that is already trained, so that `best.pt` is never worse
    validations: int = 1
    patience: int | None = None
    checkpoint_every: int = 1000
    log_every: int = 20

    def run(self, val: LabelledSet, watched: LabelledSet) -> Validation:
        """Validate on `watched` along the way, and return the last step's result on `val`."""
        trainer, steps = self.trainer, self.trainer.schedule.steps
        monitor = Monitor(steps, trainer.schedule, self.curves, trainer.scaler.is_enabled())
        stops = sorted({max(1, steps * index // self.validations) for index in range(1, self.validations + 1)})
        due = [stop for stop in ([0, *stops] if self.scores_start else stops) if stop >= trainer.step]
        watched_pixels = sum(map(self.snapshot().pixels_in, watched.images))
        forecast = Forecast(self.batches, steps - trainer.step, watched_pixels, len(due))
        for stop in due:
            self._train_until(stop, monitor, forecast)
            started = time.perf_counter()
            validation = self._validate(watched, "val" if watched is val else "held_out")
            forecast.note_validation(time.perf_counter() - started)
            self.checkpoint = self.checkpoint.changed(threshold=best_f1_threshold(watched, validation.detections))
            best_step = distributed.on_first_rank(partial(self._keep_if_best, validation))
            if self.patience and sum(best_step < other <= stop for other in stops) >= self.patience:
                say(f"Stopping early: no gain since step {best_step}.")
                break
        self._save_last()  # with the last validation's threshold
        if best_step == 0:
            say(f"No step beat the starting model, so {self.folder / 'best.pt'} keeps it. Use that, not last.pt.")
        if watched is not val:
            validation = self._validate(val, "val")
        self.curves.add_summary(trainer.step, validation)
        return validation

    def _train_until(self, stop: int, monitor: Monitor, forecast: Forecast) -> None:
        trainer = self.trainer
        monitor.restart_clock()
        with deferred_stop() as request:
            for batch in self.batches.between(trainer.step, stop):
                losses = trainer.train_on(batch)
                monitor.record(trainer.step, _paths(batch), losses.figures, losses.ious)
                save_due = trainer.step % self.checkpoint_every == 0 or trainer.step == stop
                stopping = request.should_stop()
                if save_due or stopping or trainer.step % self.log_every == 0:
                    monitor.leave_out(forecast.new_caching_seconds())
                    monitor.report(forecast.seconds_besides_steps)
                if save_due or stopping:
                    # The step's own loss came before its update, which may be the one that wrecks the weights.
                    monitor.check(trainer.step, _paths(batch), trainer.loss_on(batch))
                    self._check_weights(monitor, batch)
                    trainer.share_statistics()
                    self._save_last()
                if stopping:
                    break
                if trainer.step == stop:
                    self.curves.add_minibatch(stop, batch, losses.rois, self.checkpoint.classes)
        if request.should_stop():
            advice = "To go on, run again with --resume or, in Python, resume=True."
            raise Stopped(request.signal_number, f"Stopped after saving step {trainer.step}. {advice}")

    def _check_weights(self, monitor: Monitor, batch: Sequence[Example]) -> None:
        if not all(weight.sum().isfinite() for weight in self.trainer.model.parameters() if weight.requires_grad):
            raise monitor.divergence(self.trainer.step, _paths(batch))

    def _current(self) -> Checkpoint:
        return self.checkpoint.with_weights_of(self.trainer.model).changed(step=self.trainer.step)

    def _save_last(self) -> None:
        last = self._current().changed(training=self.trainer.state())
        distributed.on_first_rank(lambda: last.save(self.folder / "last.pt"))

    def _validate(self, labelled: LabelledSet, group: str) -> Validation:
        self.trainer.optimizer.zero_grad()  # frees their memory
        validation = self.validator(self.snapshot(), labelled)
        ap, ap50 = (validation.metrics[name] or 0.0 for name in ("coco_ap", "coco_ap50"))
        recall = format_metric(proposal_recall(labelled, validation.overlaps)["recall50"])
        figures = f"loss {validation.loss:.3f}  AP {ap:.3f}  AP50 {ap50:.3f}  proposal recall {recall}"
        say(f"step {self.trainer.step}  {group}: {figures}")
        self.curves.add_validation(self.trainer.step, validation, group)
        return validation

    def _keep_if_best(self, validation: Validation) -> int:
        """Returns the best step so far. `best.pt` is the record of it, so the two can't disagree after a kill."""
        path = self.folder / "best.pt"
        images = sum(int(image.digest, 16) for image in validation.labelled.images)
        record = Selection(coco_ap=validation.metrics["coco_ap"] or 0.0, images=f"{images:x}")
        if path.exists():
            best = read_checkpoint(path)
            if (
                best.validation
                and best.validation.images == record.images
                and best.validation.coco_ap >= record.coco_ap
            ):
                return best.step
            del best  # unmaps the file before it is replaced
        self._current().changed(validation=record).save(path)
        return self.trainer.step


def _paths(batch: Sequence[Example]) -> list[Path]:
    return [example.sample.view.image.path for example in batch]
