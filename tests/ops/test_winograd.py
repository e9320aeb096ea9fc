import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.testing import assert_close

from fastrcnn.ops.winograd import winograd_conv2d
from fastrcnn.training.convolutions import WinogradWhereFaster


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize("shape", [(1, 1, 1, 1), (2, 5, 8, 12), (3, 16, 7, 10), (1, 64, 13, 3)])
def test_outputs_and_gradients_are_those_of_torchs_convolution(shape, layout):
    torch.manual_seed(0)
    maps = [torch.randn(shape), torch.randn(6, shape[1], 3, 3)]
    ours = [own.to(memory_format=layout).requires_grad_() for own in maps] + [torch.randn(6, requires_grad=True)]
    exact = [own.detach().double().requires_grad_() for own in ours]
    outputs, expected = winograd_conv2d(*ours).relu_(), functional.conv2d(*exact, padding=1).relu()
    gradient = torch.randn(expected.shape)
    results = outputs, *torch.autograd.grad(outputs, ours, gradient)
    references = expected, *torch.autograd.grad(expected, exact, gradient.double())
    for result, reference in zip(results, references, strict=True):
        assert_close(result.double(), reference, rtol=0, atol=1e-5 * reference.abs().max().item())


@pytest.mark.parametrize(
    "change", [{}, {"stride": 2}, {"padding": 0}, {"dilation": 2}, {"groups": 2}, {"kernel_size": 5}]
)
def test_only_plain_convolutions_are_taken_over(change):
    layer = nn.Conv2d(128, 64, **{"kernel_size": 3, "padding": 1} | change)
    inputs = torch.randn(2, 128, 15, 18)
    with WinogradWhereFaster():
        outputs = layer(inputs)
    assert ("Winograd" in outputs.grad_fn.name()) == (not change)
    assert_close(outputs, layer(inputs), rtol=0, atol=1e-4)


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_a_weights_gradient_has_its_layout_as_fused_optimisers_need(layout):
    weight = torch.randn(4, 5, 3, 3).to(memory_format=layout).requires_grad_()
    winograd_conv2d(torch.randn(1, 5, 6, 6), weight).sum().backward()
    assert weight.grad.stride() == weight.stride()
