"""The training loop: stretches of steps, each ending in a checkpoint and a validation."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from fastrcnn.checkpoint import Checkpoint, read_checkpoint
from fastrcnn.config.schema import settled
from fastrcnn.errors import Stopped
from fastrcnn.inference.predictor import Predictor
from fastrcnn.inference.validation import Validation, validate
from fastrcnn.structures import LabelledSet
from fastrcnn.system import distributed
from fastrcnn.system.console import say
from fastrcnn.system.signals import deferred_stop
from fastrcnn.training.examples import Example, TrainingBatches
from fastrcnn.training.monitor import Monitor
from fastrcnn.training.optimizer import learning_rate
from fastrcnn.training.step import Trainer
from fastrcnn.training.tensorboard import TensorBoardLogger


@dataclass
class TrainingLoop:
    trainer: Trainer
    batches: TrainingBatches
    checkpoint: Checkpoint  # holds the live model
    folder: Path
    curves: TensorBoardLogger

    def run(self, val: LabelledSet, watched: LabelledSet) -> Validation:
        """Validate on `watched` along the way, and return the last step's result on `val`."""
        config = self.trainer.config.train
        steps = settled(config.steps)
        monitor = Monitor(steps, partial(learning_rate, config), self.curves, self.trainer.scaler.is_enabled())
        stops = sorted({max(1, steps * index // config.validations) for index in range(1, config.validations + 1)})
        for stop in (stop for stop in stops if stop >= self.trainer.step):
            self._train_until(stop, monitor)
            validation = self._validate(watched, "val" if watched is val else "held_out")
            best_step = distributed.on_first_rank(lambda: self._keep_if_best(validation))  # noqa: B023
            if config.patience and sum(best_step < other <= stop for other in stops) >= config.patience:
                say(f"Stopping early: no gain since step {best_step}.")
                break
        if watched is not val:
            validation = self._validate(val, "val")
        self.curves.add_summary(self.trainer.step, validation)
        return validation

    def _train_until(self, stop: int, monitor: Monitor) -> None:
        trainer, config = self.trainer, self.trainer.config.train
        monitor.restart_clock()
        with deferred_stop() as request:
            for batch in self.batches.between(trainer.step, stop):
                losses = trainer.train_on(batch)
                monitor.record(
                    trainer.step, [example.annotations.path for example in batch], losses.figures, losses.ious
                )
                save_due = trainer.step % config.checkpoint_every == 0 or trainer.step == stop
                report_due = save_due or trainer.step % config.log_every == 0
                stopping = request.should_stop()
                if report_due or stopping:
                    monitor.report()
                if save_due or stopping:
                    self._save_last(batch, monitor.divergence)
                if stopping:
                    break
                if trainer.step == stop:
                    self.curves.add_minibatch(stop, batch, self.checkpoint.classes)
        if request.should_stop():
            message = f"Stopped after saving step {trainer.step}. Run again with --resume to go on."
            raise Stopped(request.signal_number, message)

    def _save_last(self, batch: Sequence[Example], divergence: Callable[[int, list[Path]], Exception]) -> None:
        step = self.trainer.step
        if not all(weight.sum().isfinite() for weight in self.trainer.model.parameters() if weight.requires_grad):
            raise divergence(step, [example.annotations.path for example in batch])
        last = replace(self.checkpoint, step=step, training=self.trainer.state())
        distributed.on_first_rank(lambda: last.save(self.folder / "last.pt"))

    def _validate(self, labelled: LabelledSet, group: str) -> Validation:
        trainer = self.trainer
        trainer.optimizer.zero_grad()  # frees their memory
        predictor = Predictor(trainer.model, trainer.config, labelled.classes, trainer.runtime, self.batches.encoder)
        validation = validate(predictor, labelled, self.batches.proposals_of)
        ap, ap50 = (validation.metrics[name] or 0.0 for name in ("coco_ap", "coco_ap50"))
        say(f"step {trainer.step}  {group}: loss {validation.loss:.3f}  AP {ap:.3f}  AP50 {ap50:.3f}")
        self.curves.add_validation(trainer.step, validation, group)
        return validation

    def _keep_if_best(self, validation: Validation) -> int:
        """Returns the best step so far. `best.pt` is the record of it, so the two can't disagree after a kill."""
        path, step = self.folder / "best.pt", self.trainer.step
        images = sum(int(image.digest, 16) for image in validation.labelled.images)
        record = {"coco_ap": validation.metrics["coco_ap"] or 0.0, "images": f"{images:x}"}
        if path.exists():
            best = read_checkpoint(path)
            if best["validation"]["images"] == record["images"] and best["validation"]["coco_ap"] >= record["coco_ap"]:
                return best["step"]
            del best  # unmaps the file before it is replaced
        replace(self.checkpoint, step=step, validation=record).save(path)
        return step
