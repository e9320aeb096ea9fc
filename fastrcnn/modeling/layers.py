"""Small layers that several parts of the network use."""

import torch
from torch import Tensor, nn
from torch.nn import functional

ROWS_WORTH_A_CONVOLUTION = 256


class Linear(nn.Linear):
    """At test on a CPU it runs as a 1×1 convolution: on AMD processors torch's float32 matrix product is slower."""

    def forward(self, inputs: Tensor) -> Tensor:
        plain_cpu = inputs.is_cpu and self.weight.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
        if torch.is_grad_enabled() or torch.compiler.is_compiling() or not plain_cpu:
            return super().forward(inputs)
        if inputs.numel() < ROWS_WORTH_A_CONVOLUTION * self.in_features:
            return super().forward(inputs)
        cells = inputs.reshape(1, -1, 1, self.in_features).permute(0, 3, 1, 2)
        outputs = functional.conv2d(cells, self.weight[:, None, None].permute(0, 3, 1, 2), self.bias)
        return outputs.permute(0, 2, 3, 1).reshape(*inputs.shape[:-1], self.out_features)


class Float32Linear(nn.Linear):
    """An output layer. It stays in float32 under mixed precision: bf16 has too few digits for scores and boxes."""

    def __init__(self, inputs: int, outputs: int, std: float = 0.01) -> None:
        super().__init__(inputs, outputs)
        nn.init.normal_(self.weight, std=std)
        nn.init.zeros_(self.bias)

    def forward(self, inputs: Tensor) -> Tensor:
        with torch.autocast(inputs.device.type, enabled=False):
            return super().forward(inputs.float())
