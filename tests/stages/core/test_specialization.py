"""Tests of weight sets, and of a stream's copy of a network."""

import pytest
import torch
from support import EAGER, create_untrained_network

from stages.backends.backend import Backend
from stages.core.quantization import QuantizedConv2d
from stages.core.specialization import SpecializedNetwork
from stages.sr.network import SRNetwork
from stages.training.patches import run_with_weights
from stages.utils.errors import InputError

SET_NAMES = ("clean", "soft", "blocky")


def create_network(**overrides):
    return create_untrained_network(SRNetwork, "realtime", weight_sets=SET_NAMES, **overrides)


def create_inputs(network):
    frame = torch.rand(1, 3, 12, 14, generator=torch.Generator().manual_seed(0))
    return frame, network.create_initial_state(1, 12, 14)


@pytest.mark.parametrize("mixture", [(1.0, 0.0, 0.0), (0.0, 0.0, 1.0), (0.25, 0.75, 0.0)])
def test_specialized_network_equals_the_blend_that_training_uses(mixture):
    source = create_network(eight_bit=False)
    inputs = create_inputs(source)
    expected = run_with_weights(source, source.blend_weights(torch.tensor(mixture)), *inputs)
    actual = SpecializedNetwork(source).select_mixture(mixture)(*inputs)
    torch.testing.assert_close(actual, expected)
    assert not torch.allclose(actual[0], source(*inputs)[0])


@pytest.mark.parametrize("backend", [EAGER, Backend("cpu", torch.device("cpu"))], ids=str)
def test_streams_that_share_a_network_select_independently(backend):
    source = backend.configure_network(create_network())
    fingerprint = source.compute_fingerprint()
    inputs = create_inputs(source)
    first = SpecializedNetwork(source)
    second = SpecializedNetwork(source)
    initial_pixels = first.network(*inputs)[0]
    assert not torch.equal(second.select_mixture((0.0, 1.0, 0.0))(*inputs)[0], initial_pixels)
    assert torch.equal(first.network(*inputs)[0], initial_pixels)
    assert torch.equal(second.select_mixture((1.0, 0.0, 0.0))(*inputs)[0], initial_pixels)
    assert source.compute_fingerprint() == fingerprint


def test_weight_sets_are_stored_losslessly_in_two_bytes_a_value(tmp_path):
    network = create_network()
    network.save(tmp_path / "weights")
    loaded = SRNetwork.load(tmp_path / "weights")
    assert loaded.set_names == SET_NAMES
    assert loaded.compute_fingerprint() == network.compute_fingerprint()
    value_count = sum(parameter.numel() for parameter in network.parameters())
    assert (tmp_path / "weights").stat().st_size < 2.1 * value_count


def test_shared_blocks_have_the_same_kernels_in_every_set():
    names = create_network(shared_blocks=True).blend_weights(torch.eye(3)[0])
    assert {"trunk.0.weight", "trunk.1.first.bias", "upsampler.detail"} <= names.keys()
    assert "trunk.1.first.weight" not in names


@pytest.mark.parametrize(
    ("mixture", "is_recurrent"), [((0.0, 1.0, 0.0), False), ((0.5, 0.5, 0.0), True)]
)
def test_stateless_set_ignores_the_previous_frame(mixture, is_recurrent):
    network = SpecializedNetwork(create_network(stateless_sets=["soft"])).select_mixture(mixture)
    frame, initial_state = create_inputs(network)
    *_, state = network(frame.flip(1), initial_state)
    assert torch.equal(network(frame, state)[0], network(frame, initial_state)[0]) != is_recurrent


def test_duplicate_set_name_is_rejected():
    hyperparameters = create_network().hyperparameters.model_dump()
    with pytest.raises(InputError, match="names a class twice"):
        SRNetwork.build(hyperparameters | {"weight_sets": ["soft", "soft"]}, "recipe")


def test_compiled_quantized_layer_has_the_eager_gradient():
    torch.manual_seed(0)
    layer = QuantizedConv2d(4, 4)
    inputs = torch.rand(1, 4, 8, 8)
    (expected,) = torch.autograd.grad(layer(inputs).sum(), layer.weight)
    compiled = torch.compile(layer, backend="aot_eager")
    (actual,) = torch.autograd.grad(compiled(inputs).sum(), layer.weight)
    assert expected.any()
    torch.testing.assert_close(actual, expected)
