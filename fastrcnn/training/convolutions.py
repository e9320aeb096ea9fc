"""Faster convolutions for training in float32 on processors without AVX-512, which are those of most laptops.

There, torch's weight gradient of a channels-last convolution is two to four times slower than its forward pass.
Weights and maps keep their layout, so the optimiser, checkpoints and inference are the same on every processor.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from fastrcnn.ops.winograd import winograd_conv2d
from fastrcnn.system.devices import Runtime

FEWEST_CHANNELS, FEWEST_CELLS = 64, 256  # below these, Winograd's transforms cost more than they save


def training_convolutions(runtime: Runtime) -> AbstractContextManager:
    """For a forward pass that will be differentiated."""
    plain_cpu = runtime.device.type == "cpu" and runtime.dtype == torch.float32
    return WinogradWhereFaster() if plain_cpu and torch.backends.cpu.get_cpu_capability() == "AVX2" else nullcontext()


class WinogradWhereFaster(TorchFunctionMode):
    """Takes over calls of `conv2d`, whichever module makes them."""

    def __torch_function__(self, func: Callable, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.conv2d and not kwargs and _suits_winograd(*args):
            return winograd_conv2d(*args[:3])
        return func(*args, **kwargs or {})


def _suits_winograd(inputs: Tensor, weight: Tensor, bias: Tensor | None = None, *geometry: object) -> bool:
    trains = torch.is_grad_enabled() and weight.requires_grad
    keeps_size = weight.shape[2:] == (3, 3) and geometry == ((1, 1), (1, 1), (1, 1), 1)  # stride to groups
    large = min(weight.shape[:2]) >= FEWEST_CHANNELS and inputs.numel() > FEWEST_CELLS * weight.shape[1]
    return trains and keeps_size and large
