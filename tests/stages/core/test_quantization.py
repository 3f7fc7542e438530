import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from stages.core.quantization import QUANT_SCALE, ZERO_POINT, QuantizedConv2d, has_int8

pytestmark = pytest.mark.skipif(not has_int8(), reason="no int8 convolutions on this processor")
sides = st.integers(1, 19)


def generate_activations(channels, height, width):
    values = torch.randint(0, 256, (1, channels, height, width), dtype=torch.uint8)
    return values.contiguous(memory_format=torch.channels_last)


@given(sides, sides, sides, st.sampled_from([1, 3]), st.sampled_from(["first", "skip", "last", ""]))
def test_int8_output_matches_fake_quantized_output(channels, height, width, kernel, role):
    torch.manual_seed(channels)
    layer = QuantizedConv2d(channels, 16, kernel, first=role == "first", last=role == "last")
    inputs = generate_activations(channels, height, width)
    skip = generate_activations(16, height, width)
    floats = inputs * QUANT_SCALE
    if layer.is_first:
        # These values exceed the range, and lie between quantized values.
        floats = 1.5 * (floats - ZERO_POINT * QUANT_SCALE) + QUANT_SCALE / 4
        inputs = floats
    expected = layer(floats, skip * QUANT_SCALE if role == "skip" else None).detach()
    layer.requires_grad_(False).set_int8(True)
    actual = layer(inputs, skip if role == "skip" else None)
    errors = (actual * (1 if layer.is_last else QUANT_SCALE) - expected).abs() / QUANT_SCALE
    assert errors.max() < 1.01
    assert (errors > 0.01).sum() <= 1 + errors.numel() // 500


def test_largest_int8_products_do_not_overflow():
    layer = QuantizedConv2d(32, 16, 1, last=True).requires_grad_(False)
    layer.weight.fill_(1)
    layer.bias.zero_()
    layer.set_int8(True)
    actual = layer(torch.full_like(generate_activations(32, 4, 4), 255))
    torch.testing.assert_close(actual, torch.full_like(actual, 32 * 255 * QUANT_SCALE))


def test_gradient_passes_through_fake_quantization():
    layer = QuantizedConv2d(4, 4, first=True)
    inputs = torch.randn(1, 4, 5, 5, generator=torch.manual_seed(0), requires_grad=True)
    layer(inputs).sum().backward()
    assert layer.weight.grad.abs().sum() > 0
    assert inputs.grad.abs().sum() > 0
