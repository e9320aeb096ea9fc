"""One training step."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from torch.optim import Optimizer

from fastrcnn.checkpoint import TrainingState
from fastrcnn.modeling.encoded_image import Extent
from fastrcnn.modeling.loss import Losses
from fastrcnn.modeling.network import FastRCNN
from fastrcnn.system import distributed
from fastrcnn.training.convolutions import training_convolutions
from fastrcnn.training.encoder import Encoder
from fastrcnn.training.examples import Example
from fastrcnn.training.objective import Objective
from fastrcnn.training.optimizer import Schedule, optimizer_state, restore_optimizer


class Trainer:
    def __init__(
        self,
        model: FastRCNN,
        encoder: Encoder,
        objective: Objective,
        optimizer: Optimizer,
        schedule: Schedule,
        clip_norm: float | None = None,
        seed: int = 0,
    ) -> None:
        self.model, self.encoder, self.objective, self.runtime = model, encoder, objective, encoder.runtime
        self.optimizer, self.schedule, self.clip_norm, self.seed = optimizer, schedule, clip_norm, seed
        self.step = 0  # finished so far
        self.scaler = torch.GradScaler(self.runtime.device.type, enabled=self.runtime.dtype == torch.float16)
        self._forward = _Forward(model.train(), encoder, objective)
        self._synchronised: nn.Module = self._forward
        if distributed.world_size() > 1:
            # Newer versions of torch deprecate `broadcast_buffers`, for an argument that the older ones lack.
            with warnings.catch_warnings(action="ignore", category=FutureWarning):
                self._synchronised = DistributedDataParallel(
                    self._forward, broadcast_buffers=False, gradient_as_bucket_view=True, static_graph=True
                )

    def train_on(self, batch: Sequence[Example]) -> Losses:
        torch.manual_seed(hash((self.seed, self.step, distributed.rank())))  # so no generator's state has to be saved
        self.optimizer.zero_grad()
        for group in self.optimizer.param_groups:
            group["lr"] = self.schedule(self.step) * group["lr_scale"]
        with self._sparing_statistics():
            with self.runtime.autocast(), training_convolutions(self.runtime):
                total = self._synchronised(batch)
            with self.runtime.without_tf32():
                self.scaler.scale(total).backward()
        if self.clip_norm:
            self.scaler.unscale_(self.optimizer)
            nn.utils.clip_grad_norm_(self.model.parameters(), self.clip_norm)
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.step += 1
        return self._forward.latest

    @torch.no_grad()
    def loss_on(self, batch: Sequence[Example]) -> float:
        """With the weights as they are now, which it leaves alone."""
        self.model.eval()
        with self.runtime.autocast():
            total = self._forward(batch)
        self.model.train()
        return float(distributed.mean(total))

    @torch.no_grad()
    def share_statistics(self) -> None:
        """Each rank's batch norms have seen only its own images."""
        for statistic in self._statistics():
            statistic.copy_(distributed.mean(statistic))

    def _statistics(self) -> list[Tensor]:
        norms = [layer for layer in self.model.modules() if isinstance(layer, nn.BatchNorm2d) and layer.training]
        return [norm.get_buffer(name) for norm in norms for name in ("running_mean", "running_var")]

    @contextmanager
    def _sparing_statistics(self) -> Iterator[None]:
        """The scaler spares the weights an fp16 overflow, but batch norm has by then taken it into its statistics."""
        statistics = self._statistics() if self.scaler.is_enabled() else []
        earlier = [statistic.clone() for statistic in statistics]
        yield
        for statistic, before in zip(statistics, earlier, strict=True):
            statistic.copy_(statistic.where(statistic.isfinite(), before))

    def state(self) -> TrainingState:
        return TrainingState(optimizer=optimizer_state(self.model, self.optimizer), scaler=self.scaler.state_dict())

    def restore(self, step: int, state: TrainingState) -> None:
        self.step = step
        restore_optimizer(self.model, self.optimizer, state.optimizer)
        if state.scaler:
            self.scaler.load_state_dict(state.scaler)


class _Forward(nn.Module):
    """All that a step differentiates, as the one module with one output that DistributedDataParallel wants."""

    latest: Losses

    def __init__(self, model: FastRCNN, encoder: Encoder, objective: Objective) -> None:
        super().__init__()
        self.model, self.encoder, self.objective = model, encoder, objective

    def forward(self, batch: Sequence[Example]) -> Tensor:
        put = self.encoder.runtime.put
        frozen_maps, extents = [], []
        for example in batch:
            frozen_maps.append(self.encoder.frozen_maps(example.sample, example.pixels))
            extents.append(Extent(*map(put, example.sample.extent())))
        # A GPU gains more from one large batch than it loses on padding. A CPU doesn't.
        images = self.model.encode(frozen_maps, extents, may_pad=self.encoder.runtime.device.type != "cpu")
        truths, proposals = [example.truth for example in batch], [example.proposals for example in batch]
        rngs = [np.random.default_rng(example.seed) for example in batch]
        self.latest = self.objective(self.model, images, truths, proposals, rngs)
        return self.latest.total
