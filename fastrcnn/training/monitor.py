"""Follows the training steps: reports their progress, and stops a run that diverges."""

import math
import time
from collections import deque
from collections.abc import Callable, Sequence
from datetime import timedelta
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from fastrcnn.errors import UserError
from fastrcnn.system import distributed
from fastrcnn.system.console import say
from fastrcnn.training.tensorboard import TensorBoardLogger

SECONDS_BETWEEN_LINES = 10
ETA_WINDOW_SECONDS = 30
# A loss has diverged when it is above both of these. A healthy one starts near log(classes), and falls.
DIVERGED_LOSS, DIVERGED_TIMES_FIRST_LOSS = 1000, 100
OVERFLOWS_IN_A_ROW = 5  # more are no accident of one batch


class _Step(NamedTuple):
    number: int
    images: Sequence[Path]
    figures: dict[str, Tensor]
    ious: Sequence[Tensor]


class _Stretch(NamedTuple):
    steps: int
    seconds: float


class Monitor:
    """Figures stay on the device until `report`, so that a GPU is waited for only then.

    `learning_rate` takes the number of steps done. `skips_overflows` says that a gradient scaler leaves the weights
    alone when a step isn't finite.
    """

    def __init__(
        self,
        total_steps: int,
        learning_rate: Callable[[int], float],
        curves: TensorBoardLogger,
        skips_overflows: bool = False,
    ) -> None:
        self.total_steps, self.learning_rate, self.curves = total_steps, learning_rate, curves
        self.skips_overflows = skips_overflows
        self._steps: list[_Step] = []
        self._recent: deque[_Stretch] = deque()
        self._loss_limit: float | None = None
        self._overflows = 0
        self._last_line = -math.inf
        self.restart_clock()

    def record(self, step: int, images: Sequence[Path], figures: dict[str, Tensor], ious: Sequence[Tensor]) -> None:
        """`figures` are scalars, among them "loss". `ious` has each stage's RoIs' overlaps with their objects."""
        self._steps.append(_Step(step, images, figures, ious))

    def report(self, seconds_besides_steps: Callable[[float], float] = lambda seconds_per_step: 0) -> None:
        """Sum up the steps since the last report. Call it before saving, since it raises if they diverged."""
        steps, self._steps = self._steps, []
        names, number = list(steps[0].figures), steps[-1].number
        table = torch.stack([torch.stack(list(step.figures.values())) for step in steps])
        table = distributed.mean(table).cpu()
        for step, loss in zip(steps, table[:, names.index("loss")].tolist(), strict=True):
            self.check(step.number, step.images, loss)
        seconds_per_step = self._time(len(steps))
        finite = table[table.isfinite().all(dim=1)]
        if len(finite) == 0:
            return
        figures = dict(zip(names, finite.mean(dim=0).tolist(), strict=True))
        figures |= {"lr": self.learning_rate(number - 1), "seconds_per_step": seconds_per_step}
        ious = [torch.cat(stage) for stage in zip(*(step.ious for step in steps), strict=True)]
        self.curves.add_training(number, figures, ious)
        self._say_progress(number, figures, seconds_besides_steps)

    def restart_clock(self) -> None:
        """Call it after anything between steps that the ETA should not take for a step."""
        self._started = time.perf_counter()

    def leave_out(self, seconds: float) -> None:
        """For work since the last report that later steps won't repeat."""
        self._started += seconds

    def divergence(self, step: int, images: Sequence[Path]) -> UserError:
        return UserError(
            f"Training diverged at step {step}, with lr {self.learning_rate(step - 1):.3g}, on "
            f"{', '.join(map(str, images))}. Lower train.lr, then run again. "
            "Any checkpoint from before this step is untouched, and can be resumed."
        )

    def check(self, step: int, images: Sequence[Path], loss: float) -> None:
        """Raises if this loss shows a divergence."""
        if math.isfinite(loss):
            self._overflows = 0
            self._loss_limit = self._loss_limit or max(DIVERGED_LOSS, DIVERGED_TIMES_FIRST_LOSS * loss)
            diverged = loss > self._loss_limit
        else:
            self._overflows += 1
            diverged = not self.skips_overflows or self._overflows > OVERFLOWS_IN_A_ROW
        if diverged:
            raise self.divergence(step, images)

    def _time(self, steps: int) -> float:
        """The seconds that each of these steps took. The ETA's window keeps just enough of the latest."""
        seconds = time.perf_counter() - self._started
        self.restart_clock()
        self._recent.append(_Stretch(steps, seconds))
        while sum(stretch.seconds for stretch in self._recent) - self._recent[0].seconds >= ETA_WINDOW_SECONDS:
            self._recent.popleft()
        return seconds / steps

    def _say_progress(self, number: int, figures: dict[str, float], besides: Callable[[float], float]) -> None:
        now = time.perf_counter()
        if now - self._last_line < SECONDS_BETWEEN_LINES and number < self.total_steps:
            return
        self._last_line = now
        pace = sum(stretch.seconds for stretch in self._recent) / sum(stretch.steps for stretch in self._recent)
        eta = timedelta(seconds=round((self.total_steps - number) * pace + besides(pace)))
        say(
            f"step {number}/{self.total_steps}  loss {figures['loss']:.3f}  lr {figures['lr']:.2g}  "
            f"{pace:.3f} s/step  ETA {eta}"
        )
