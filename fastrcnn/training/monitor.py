"""Follows the training steps: reports their progress, and stops a run that diverges."""

import time
from collections.abc import Sequence
from datetime import timedelta
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from fastrcnn.config.schema import TrainConfig, settled
from fastrcnn.errors import UserError
from fastrcnn.modeling.loss import Losses
from fastrcnn.system import distributed
from fastrcnn.system.console import say
from fastrcnn.training.encoding import Encoder
from fastrcnn.training.examples import Example
from fastrcnn.training.optimizer import learning_rate
from fastrcnn.training.tensorboard import TensorBoardLogger

SECONDS_BETWEEN_LINES = 10


class _Step(NamedTuple):
    number: int
    images: list[Path]
    figures: dict[str, Tensor]
    ious: list[Tensor]


class Monitor:
    """Figures stay on the device until `report`, so that a GPU is waited for only then."""

    def __init__(self, config: TrainConfig, curves: TensorBoardLogger, encoder: Encoder) -> None:
        self.config, self.curves, self.encoder = config, curves, encoder
        self._steps: list[_Step] = []
        self.restart_clock()
        self._last_line = float("-inf")

    def record(self, step: int, batch: Sequence[Example], losses: Losses) -> None:
        self._steps.append(_Step(step, [example.annotations.path for example in batch], losses.figures, losses.ious))

    def report(self) -> None:
        """Sum up the steps since the last report."""
        steps, self._steps = self._steps, []
        table = distributed.mean(torch.stack([torch.stack(list(step.figures.values())) for step in steps])).cpu()
        for step, row in zip(steps, table, strict=True):
            if not row.isfinite().all():
                raise self.divergence(step.number, step.images)
        number, now = steps[-1].number, time.perf_counter()
        seconds, filling = (now - self._started) / len(steps), self.encoder.cached_views > self._cached_views
        self.restart_clock()
        figures = dict(zip(steps[0].figures, table.mean(dim=0).tolist(), strict=True))
        figures |= {"lr": learning_rate(self.config, number - 1), "seconds_per_step": seconds}
        self.curves.add_training(
            number, figures, [torch.cat(stage) for stage in zip(*(s.ious for s in steps), strict=True)]
        )
        total = settled(self.config.steps)
        if now - self._last_line >= SECONDS_BETWEEN_LINES or number == total:
            self._last_line, eta = now, timedelta(seconds=round((total - number) * seconds))
            speed = f"{seconds:.3f} s/step  ETA {eta}"
            speed += " at most: steps speed up once features are cached" if filling and number < total else ""
            say(f"step {number}/{total}  loss {figures['loss']:.3f}  lr {figures['lr']:.2g}  {speed}")

    def restart_clock(self) -> None:
        self._started, self._cached_views = time.perf_counter(), self.encoder.cached_views

    def divergence(self, step: int, images: Sequence[Path]) -> UserError:
        return UserError(
            f"Training diverged at step {step}, with lr {learning_rate(self.config, step - 1):.3g}, on "
            f"{', '.join(map(str, images))}. Lower train.lr or set train.clip_norm, then --resume: "
            "the last good checkpoint is untouched."
        )
