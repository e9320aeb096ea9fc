import torch
from torch import nn

from fastrcnn.ops import blockwise_linear


def test_outputs_and_gradients_are_autocasts(monkeypatch):
    monkeypatch.setattr(blockwise_linear, "BLOCK_ELEMENTS", 500)
    torch.manual_seed(0)
    layer, inputs, weights = nn.Linear(70, 45), torch.randn(9, 70, requires_grad=True), torch.randn(9, 45)
    with torch.autocast("cpu"):
        outputs = blockwise_linear.lean_linear(layer, inputs), layer(inputs)
    assert "Blockwise" in outputs[0].grad_fn.name()
    ours, theirs = (
        [out, *torch.autograd.grad((out * weights).sum(), [inputs, *layer.parameters()])] for out in outputs
    )
    torch.testing.assert_close(ours, theirs, atol=0.02, rtol=0.01)
