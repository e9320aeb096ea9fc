import pytest
import torch
from torch.nn import functional

from fastrcnn.ops import blockwise_linear


@pytest.mark.parametrize(("mixed", "tolerance"), [(False, 1e-5), (True, 0.02)])
def test_outputs_and_gradients_are_a_plain_layers(monkeypatch, mixed, tolerance):
    monkeypatch.setattr(blockwise_linear, "BLOCK_ELEMENTS", 2500)
    torch.manual_seed(0)
    layer = blockwise_linear.BlockwiseLinear(70, 75)
    inputs, weights = torch.randn(9, 70, requires_grad=True), torch.randn(9, 75)
    with torch.autocast("cpu", enabled=mixed):
        outputs = layer(inputs), functional.linear(inputs, layer.weight, layer.bias)
    assert "Blockwise" in outputs[0].grad_fn.name()
    ours, theirs = (
        [out, *torch.autograd.grad((out * weights).sum(), [inputs, *layer.parameters()])] for out in outputs
    )
    torch.testing.assert_close(ours, theirs, atol=tolerance, rtol=tolerance)
