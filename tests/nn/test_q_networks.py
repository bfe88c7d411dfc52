"""The compiled forward and backward passes, compared with autograd on the torch network."""

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box
from torch.nn import functional

from mulligan.nn.devices import has_bfloat16, select_device
from mulligan.nn.optimizers import apply_rmsprop_update
from mulligan.nn.q_networks import (
    AdamState,
    CompiledNetwork,
    FeatureExtractor,
    TorchNetwork,
    make_linear,
)

CPU = select_device("cpu")
ACTION_COUNT = 5
needs_bfloat16 = pytest.mark.skipif(not has_bfloat16(CPU), reason="this CPU lacks bfloat16")
CASES = [
    pytest.param((4, 84, 84), np.uint8, (), 32, id="atari"),
    pytest.param((45, 54, 3), np.uint8, (), 7, id="channels last, odd sides"),
    pytest.param((2, 36, 36, 3), np.float32, (), 1, id="minimum size, stacked channels"),
    pytest.param((37, 60), np.float64, (), 3, id="grey"),
    pytest.param((128,), np.uint8, (256, 256), 32, id="ram"),
    pytest.param((3, 3), np.bool_, (7, 1, 33), 41, id="odd widths"),
    pytest.param((), np.int64, (130,), 2, id="scalar"),
]


def build_network(network_type, shape, dtype, hidden, precision=torch.float32):
    rng, space = np.random.default_rng(0), Box(0, 255 if dtype == np.uint8 else 1, shape, dtype)
    extractor = FeatureExtractor(space, rng, hidden)
    network = network_type(
        extractor, make_linear(extractor.feature_count, ACTION_COUNT, rng), space, CPU, precision
    )
    noise = torch.from_numpy(rng.normal(0.002, 0.01, len(network.weights)))  # biases start at 0
    network.load_state_dict({"weights": network.weights + noise})
    return network


def make_batch(shape, dtype, count):
    rng = np.random.default_rng(1)
    high = 256 if dtype == np.uint8 else 2
    observations = rng.integers(0, high, (count, *shape)).astype(dtype)
    return torch.from_numpy(observations), torch.from_numpy(
        rng.normal(size=(count, ACTION_COUNT))
    ).float()


def run_passes(network, observations, output_gradient):
    values = network.forward(observations, training=True).clone()
    network.backward(output_gradient.clone())
    return [values, *network.split_parameters(network.gradient)]


def compute_relative_error(actual, expected):
    return float((actual - expected).norm() / expected.norm().clamp(min=1e-20))


def test_image_extractor_matches_nature_dqn_architecture():
    extractor = FeatureExtractor(Box(0, 255, (4, 84, 84), np.uint8), np.random.default_rng(0))
    observations, _ = make_batch((4, 84, 84), np.uint8, 2)
    first, second, third = (convolution.weight for convolution in extractor.convolutions)
    first = functional.pixel_shuffle(first, 4)
    shapes = [tuple(weight.shape) for weight in (first, second, third, extractor.layers[0].weight)]
    assert shapes == [(32, 4, 8, 8), (64, 32, 4, 4), (64, 64, 3, 3), (512, 3136)]
    x = observations / 255
    for weight, stride in ((first, 4), (second, 2), (third, 1)):
        x = functional.conv2d(x, weight, stride=stride).relu()
    expected = extractor.layers[0](x.permute(0, 2, 3, 1).flatten(1)).relu()
    torch.testing.assert_close(extractor(observations), expected)


@pytest.mark.parametrize(("shape", "dtype", "hidden", "count"), CASES)
def test_compiled_outputs_and_gradients_match_autograd(shape, dtype, hidden, count):
    compiled, reference = (
        build_network(network_type, shape, dtype, hidden)
        for network_type in (CompiledNetwork, TorchNetwork)
    )
    observations, output_gradient = make_batch(shape, dtype, count)
    expected = run_passes(reference, observations, output_gradient)
    assert all(part.any() for part in expected)
    for actual, expected_part in zip(
        run_passes(compiled, observations, output_gradient), expected, strict=True
    ):
        assert (
            compute_relative_error(actual, expected_part) < 2e-3
        )  # rounding can flip a ReLU whose input is near 0
    for network in (compiled, reference):
        assert (
            compute_relative_error(
                torch.tensor(network.predict(observations[0].numpy())), expected[0][0]
            )
            < 1e-4
        )


@needs_bfloat16
@pytest.mark.parametrize(("shape", "dtype", "hidden", "count"), CASES)
def test_bfloat16_stays_close_to_float32(shape, dtype, hidden, count):
    observations, output_gradient = make_batch(shape, dtype, count)
    rounded = build_network(CompiledNetwork, shape, dtype, hidden, torch.bfloat16)
    values, *gradient = run_passes(rounded, observations, output_gradient)
    exact_values, *exact = run_passes(
        build_network(CompiledNetwork, shape, dtype, hidden), observations, output_gradient
    )
    assert 0 < compute_relative_error(values, exact_values) < 0.01
    assert max(map(compute_relative_error, gradient, exact, strict=True)) < 0.15
    assert (
        compute_relative_error(
            torch.tensor(rounded.predict(observations[0].numpy())), exact_values[0]
        )
        < 0.02
    )


@needs_bfloat16
def test_torch_network_in_bfloat16_has_float32_outputs_and_gradients():
    case = (2, 44, 44), np.uint8
    rounded, exact = (
        run_passes(build_network(TorchNetwork, *case, (), precision), *make_batch(*case, 16))
        for precision in (torch.bfloat16, torch.float32)
    )
    assert {part.dtype for part in rounded} == {torch.float32}
    assert 0 < max(map(compute_relative_error, rounded, exact, strict=True)) < 0.2


@pytest.mark.parametrize("network_type", [CompiledNetwork, TorchNetwork])
def test_adam_update_matches_formula(network_type):
    network = build_network(network_type, (3,), np.float32, (8,))
    state, rng = AdamState(network.weights), np.random.default_rng(2)
    weights = network.weights.double()
    mean = square = 0
    for step in range(1, 6):
        gradient = torch.from_numpy(rng.normal(0, 1e-3, len(weights)))
        network.gradient.copy_(gradient)
        network.apply_adam(state, 0.1, 1e-4)
        mean, square = 0.9 * mean + 0.1 * gradient, 0.999 * square + 0.001 * gradient**2
        weights -= 0.1 * mean / (1 - 0.9**step) / ((square / (1 - 0.999**step)).sqrt() + 1e-4)
    torch.testing.assert_close(network.weights, weights.float())


@pytest.mark.parametrize("network_type", [CompiledNetwork, TorchNetwork])
@pytest.mark.parametrize(
    ("high", "dtype", "scaled"),
    [
        ([1, 1], np.uint8, [1, 1]),
        ([255, 3], np.uint8, [1, 1]),
        ([255, 255], np.float32, [1, 1]),
        ([255, 3], np.float32, [1, 3]),
    ],
)
def test_byte_inputs_are_divided_by_their_upper_bound(network_type, high, dtype, scaled):
    def predict(space, observation):
        extractor = FeatureExtractor(space, rng := np.random.default_rng(0), (8,))
        return network_type(
            extractor, make_linear(8, ACTION_COUNT, rng), space, CPU, torch.float32
        ).predict(observation)

    space = Box(0, np.array(high, dtype), dtype=dtype)
    assert predict(space, space.high) == pytest.approx(predict(Box(0, 9, (2,)), np.float32(scaled)))


def test_compiled_rmsprop_update_matches_plain_torch():
    network, rng = build_network(CompiledNetwork, (3,), np.float32, (8,)), np.random.default_rng(2)
    expected = network.weights.clone()
    mean_square, expected_mean_square = torch.zeros((2, len(expected)))
    for _ in range(5):
        network.gradient.copy_(torch.from_numpy(rng.normal(0, 0.1, len(expected))))
        network.apply_rmsprop(mean_square, 0.1, 0.95, 0.01)
        apply_rmsprop_update(expected, network.gradient, expected_mean_square, 0.1, 0.95, 0.01)
    torch.testing.assert_close(network.weights, expected)
