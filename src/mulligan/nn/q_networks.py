"""The Q-network of Mnih et al. (2015), or a multilayer perceptron if observations are not images.

`FeatureExtractor` defines the architecture in plain torch. `TorchNetwork` trains it with autograd
on a GPU, and `CompiledNetwork` with the equivalent compiled kernels on a CPU.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from gymnasium.spaces import Box
from torch import Tensor, nn
from torch.optim.adam import adam

from mulligan.nn import devices
from mulligan.nn.kernels import layers as kernels
from mulligan.nn.optimizers import BETA_1, BETA_2, apply_rmsprop_update
from mulligan.state import State

MIN_IMAGE_SIDE = 36
"""The smallest height and width for which the three convolutions have a non-empty output."""
FIRST_STRIDE = 4


def infer_image_shape(shape: tuple[int, ...]) -> tuple[int, int, int, int] | None:
    """(leading channels, height, width, trailing channels), or None if `shape` is not an image."""
    sides = [min(pair) for pair in pairwise(shape)]
    if not sides or max(sides) < MIN_IMAGE_SIDE:
        return None
    axis = sides.index(max(sides))
    return math.prod(shape[:axis]), shape[axis], shape[axis + 1], math.prod(shape[axis + 2 :])


def _compute_input_scales(space: Box) -> np.ndarray:
    """1 / high for uint8 elements and for elements with bounds [0, 255], and 1 for the rest."""
    bounded = (space.dtype == np.uint8) | ((space.low == 0) & (space.high == 255))
    return 1 / np.where(bounded, np.maximum(space.high, 1), 1).astype(np.float64)


def _sample_glorot(rng: np.random.Generator, outputs: int, inputs: int, *kernel: int) -> Tensor:
    bound = math.sqrt(6 / ((inputs + outputs) * math.prod(kernel)))
    samples = rng.random((outputs, inputs, *kernel), np.float32)
    return torch.from_numpy((2 * samples - 1) * bound)


def make_linear(inputs: int, outputs: int, rng: np.random.Generator) -> nn.Linear:
    """A linear layer with Glorot uniform weights sampled from `rng`, and zero biases."""
    layer = nn.Linear(inputs, outputs)
    layer.weight = nn.Parameter(_sample_glorot(rng, outputs, inputs))
    nn.init.zeros_(layer.bias)
    return layer


def _make_convolution(weight: Tensor, stride: int) -> nn.Conv2d:
    outputs, inputs, side, _ = weight.shape
    layer = nn.Conv2d(inputs, outputs, side, stride)
    layer.weight = nn.Parameter(weight.contiguous(memory_format=torch.channels_last))
    layer.bias = nn.Parameter(torch.zeros(outputs))
    return layer


class FeatureExtractor(nn.Module):
    """Maps a batch of raw observations to `feature_count` ReLU activations.

    Images pass through three convolutions and 512 units, other observations through the `hidden`
    layers. Inputs are multiplied by `scale`, or by `element_scales` if their bounds differ.
    """

    def __init__(
        self, space: Box, rng: np.random.Generator, hidden: Sequence[int] = (256, 256)
    ) -> None:
        super().__init__()
        self.image_shape = infer_image_shape(space.shape)
        scales = _compute_input_scales(space)
        self.element_scales = torch.from_numpy(scales).float() if np.ptp(scales) else None
        self.scale = scales.item(0) if self.element_scales is None else 1.0
        self.convolutions = nn.ModuleList()
        widths = [math.prod(space.shape), *hidden]
        if self.image_shape:
            leading, height, width, trailing = self.image_shape
            first = _sample_glorot(rng, 32, leading * trailing, 8, 8)
            self.convolutions += [
                _make_convolution(nn.functional.pixel_unshuffle(first, FIRST_STRIDE), 1),
                _make_convolution(_sample_glorot(rng, 64, 32, 4, 4), 2),
                _make_convolution(_sample_glorot(rng, 64, 64, 3, 3), 1),
            ]
            rows, columns = ((side // FIRST_STRIDE - 5) // 2 - 1 for side in (height, width))
            widths = [rows * columns * 64, 512]
        self.layers = nn.ModuleList(make_linear(*pair, rng) for pair in pairwise(widths))
        self.feature_count = widths[-1]

    def reshape_input(self, observations: Tensor) -> Tensor:
        """The first layer's input, before type conversion and scaling.

        Each 4x4 block of pixels becomes 16 channels (space-to-depth). The first convolution, 8x8
        with stride 4, thereby becomes an equivalent and faster 2x2 convolution with stride 1.
        """
        if not self.image_shape:
            return observations.reshape(len(observations), -1)
        (leading, height, width, trailing), side = self.image_shape, FIRST_STRIDE
        rows, columns = height // side, width // side
        images = observations.reshape(-1, *self.image_shape)[:, :, : rows * side, : columns * side]
        blocks = images.reshape(-1, leading, rows, side, columns, side, trailing)
        blocks = blocks.permute(0, 2, 4, 1, 6, 3, 5).reshape(len(images), rows, columns, -1)
        return blocks.permute(0, 3, 1, 2)

    def forward(self, observations: Tensor) -> Tensor:
        if self.element_scales is not None:
            observations = observations * self.element_scales
        x = self.reshape_input(observations).to(next(self.parameters()).dtype) * self.scale
        for convolution in self.convolutions:
            x = convolution(x).relu_()
        if self.image_shape:
            x = x.permute(0, 2, 3, 1).flatten(1)
        for layer in self.layers:
            x = layer(x).relu_()
        return x


class AdamState:
    """Restored in place, because a CUDA graph holds the addresses of its tensors."""

    def __init__(self, weights: Tensor) -> None:
        self.mean = torch.zeros_like(weights)
        self.mean_square = torch.zeros_like(weights)
        self.step = weights.new_zeros(())

    def state_dict(self) -> State:
        return dict(vars(self))

    def load_state_dict(self, state: State) -> None:
        for name, tensor in vars(self).items():
            tensor.copy_(state[name])


class QNetwork(ABC):
    """A feature extractor and a linear `head`, with all parameters in the flat tensor `weights`.

    Hidden layers multiply in `precision`. The weights and the head stay float32: near a value of
    10, bfloat16 has a resolution of 0.06, which would hide the differences between actions.
    """

    def __init__(
        self,
        extractor: FeatureExtractor,
        head: nn.Linear,
        space: Box,
        device: torch.device,
        precision: torch.dtype,
    ) -> None:
        self.extractor, self.space, self.precision = extractor, space, precision
        if extractor.element_scales is not None:
            extractor.element_scales = extractor.element_scales.to(device)
        parameters = [
            part.detach().permute(2, 3, 1, 0) if part.ndim == 4 else part.detach().t()
            for part in (*extractor.parameters(), *head.parameters())
        ]
        self._shapes = [part.shape for part in parameters]
        self.weights = torch.cat([part.flatten() for part in parameters]).to(device)

    def split_parameters(self, flat: Tensor) -> list[Tensor]:
        """Views of each layer's weight and bias in `flat`, with outputs along the last axis."""
        parts = flat.split([shape.numel() for shape in self._shapes])
        return [part.view(shape) for part, shape in zip(parts, self._shapes, strict=True)]

    @cached_property
    def gradient(self) -> Tensor:
        return torch.zeros_like(self.weights)

    @abstractmethod
    def forward(self, observations: Tensor, training: bool = False) -> Tensor:
        """The outputs for a batch, detached. `training` saves the activations for `backward`."""

    @abstractmethod
    def backward(self, output_gradient: Tensor) -> None:
        """Fill `gradient`, given the loss's gradient with respect to the saved pass's outputs."""

    @abstractmethod
    def predict(self, observation: np.ndarray) -> list[float]:
        """The outputs for one observation."""

    @abstractmethod
    def apply_adam(self, state: AdamState, learning_rate: float, epsilon: float) -> None:
        """Update `weights` from `gradient` with Adam."""

    @abstractmethod
    def apply_rmsprop(
        self, mean_square: Tensor, learning_rate: float, decay: float, epsilon: float
    ) -> None:
        """Update `weights` from `gradient` with RMSProp."""

    def describe_device(self) -> dict[str, str]:
        """The resolved device and precision, for the run record."""
        precision = str(self.precision).removeprefix("torch.")
        details = {"device": self.weights.device.type, "precision": precision}
        return details | ({"gpu": torch.cuda.get_device_name()} if self.weights.is_cuda else {})

    def state_dict(self) -> State:
        return {"weights": self.weights}

    def load_state_dict(self, state: State) -> None:
        self.weights.copy_(state["weights"])


class TorchNetwork(QNetwork):
    def forward(self, observations: Tensor, training: bool = False) -> Tensor:
        weights = self.weights.detach().requires_grad_(training)
        *hidden, weight, bias = self.split_parameters(weights)
        parameters = {
            name: (part.permute(3, 2, 0, 1) if part.ndim == 4 else part.t()).to(self.precision)
            for (name, _), part in zip(self.extractor.named_parameters(), hidden, strict=True)
        }
        features = torch.func.functional_call(self.extractor, parameters, (observations,))
        outputs = torch.addmm(bias, features.float(), weight)
        if training:
            self._saved_pass = outputs, weights
        return outputs.detach()

    def backward(self, output_gradient: Tensor) -> None:
        self.gradient.copy_(torch.autograd.grad(*self._saved_pass, output_gradient)[0])
        del self._saved_pass

    @cached_property
    def _predictor(self) -> tuple[Tensor, Callable[[], Tensor]]:
        """A static input tensor, and a forward pass that reads it."""
        zeros = np.zeros((1, *self.space.shape), self.space.dtype)
        inputs = torch.from_numpy(zeros).to(self.weights.device)
        return inputs, devices.wrap_in_cuda_graph(lambda: self.forward(inputs), inputs.device)

    def predict(self, observation: np.ndarray) -> list[float]:
        inputs, forward = self._predictor
        inputs.copy_(torch.from_numpy(np.array(observation, order="C")), non_blocking=True)
        outputs: list[float] = forward().tolist()[0]
        return outputs

    def apply_adam(self, state: AdamState, learning_rate: float, epsilon: float) -> None:
        adam(  # torch's version keeps the step count on the GPU, as a CUDA graph requires
            [self.weights],
            [self.gradient],
            [state.mean],
            [state.mean_square],
            [],
            [state.step],
            fused=True,
            capturable=self.weights.is_cuda,
            amsgrad=False,
            beta1=BETA_1,
            beta2=BETA_2,
            lr=learning_rate,
            weight_decay=0.0,
            eps=epsilon,
            maximize=False,
        )

    def apply_rmsprop(
        self, mean_square: Tensor, learning_rate: float, decay: float, epsilon: float
    ) -> None:
        apply_rmsprop_update(
            self.weights, self.gradient, mean_square, learning_rate, decay, epsilon
        )


class _Layer(NamedTuple):
    """The `layer` argument of the kernels."""

    origins: np.ndarray
    patch: np.ndarray
    weight: np.ndarray
    bias: np.ndarray
    scale: float
    """The input scale. It is applied to the products, so that uint8 inputs stay exact."""
    relu: bool
    bf16: bool


def _compute_patch_offsets(
    extractor: FeatureExtractor, shape: tuple[int, ...]
) -> list[tuple[np.ndarray, np.ndarray]]:
    """For each convolution, its patches' origins in the flat input, and the offsets within one."""
    offsets = []
    indices = extractor.reshape_input(torch.arange(math.prod(shape)).view(1, *shape))[0]
    for convolution in extractor.convolutions:
        assert isinstance(convolution, nn.Conv2d)
        side, stride = convolution.kernel_size[0], convolution.stride[0]
        origins = indices[0, : 1 - side : stride, : 1 - side : stride]
        patch = indices[:, :side, :side].permute(1, 2, 0)
        offsets.append((origins.numpy().flatten(), patch.numpy().flatten()))
        indices = torch.arange(origins.numel() * convolution.out_channels)
        indices = indices.view(*origins.shape, -1).permute(2, 0, 1)
    return offsets


class CompiledNetwork(QNetwork):
    def __init__(
        self,
        extractor: FeatureExtractor,
        head: nn.Linear,
        space: Box,
        device: torch.device,
        precision: torch.dtype,
    ) -> None:
        super().__init__(extractor, head, space, device, precision)
        self._input_size = math.prod(space.shape)
        is_uint8_image = extractor.image_shape and space.dtype == np.uint8
        reads_uint8 = is_uint8_image and extractor.element_scales is None
        self._input_dtype = np.uint8 if reads_uint8 else np.float32
        self._arrays = self.weights.numpy(), self.gradient.numpy()
        self._gradients = self._split_layers(self.gradient)
        offsets = _compute_patch_offsets(extractor, space.shape)
        parameters = self._split_layers(self.weights)
        self._layers = []
        for depth, (weight, bias) in enumerate(parameters):
            origins, patch = offsets.pop(0) if offsets else (np.arange(1), np.arange(len(weight)))
            is_hidden = depth < len(parameters) - 1
            bf16 = is_hidden and precision == torch.bfloat16 and devices.has_bfloat16(device)
            scale = 1.0 if depth else extractor.scale
            layer = _Layer(origins, patch, weight, bias, scale, is_hidden, bf16)
            self._layers.append(tuple(layer))  # Numba dispatches slowly on named tuples
        self._packed_weights = [weight for weight, _ in parameters]
        self._pack_weights()

    def _split_layers(self, flat: Tensor) -> list[tuple[np.ndarray, np.ndarray]]:
        parts = [part.numpy() for part in self.split_parameters(flat)]
        pairs = zip(parts[::2], parts[1::2], strict=True)
        return [(weight.reshape(-1, len(bias)), bias) for weight, bias in pairs]

    def _pack_weights(self) -> None:
        """Rebuild the bfloat16 copies. Call it after every change to `weights`."""
        for depth, (_, _, weight, *_, bf16) in enumerate(self._layers):
            if bf16:
                self._packed_weights[depth] = kernels.pack_matrix(weight, True)

    def _compute_activations(self, observations: np.ndarray) -> list[np.ndarray]:
        if self.extractor.element_scales is not None:
            observations = observations * self.extractor.element_scales.numpy()
        x = np.ascontiguousarray(observations, self._input_dtype).reshape(-1, self._input_size)
        activations = [x]
        for layer, packed in zip(self._layers, self._packed_weights, strict=True):
            activations.append(x := kernels.forward(x, layer, packed))
        return activations

    def forward(self, observations: Tensor, training: bool = False) -> Tensor:
        activations = self._compute_activations(observations.numpy())
        if training:
            self._saved_pass = activations
        return torch.from_numpy(activations[-1])

    def backward(self, output_gradient: Tensor) -> None:
        gradient = output_gradient.contiguous().numpy()  # autograd may return a broadcast view
        for depth in reversed(range(len(self._layers))):
            layer, y, x = self._layers[depth], self._saved_pass.pop(), self._saved_pass[-1]
            kernels.compute_parameter_gradients(gradient, x, y, layer, *self._gradients[depth])
            if depth:
                gradient = kernels.compute_input_gradient(gradient, x.shape[1], layer)

    def predict(self, observation: np.ndarray) -> list[float]:
        outputs: list[float] = self._compute_activations(observation)[-1].tolist()[0]
        return outputs

    def apply_adam(self, state: AdamState, learning_rate: float, epsilon: float) -> None:
        step_array = state.step.numpy()
        step_array[()] = step = step_array.item() + 1
        correction = math.sqrt(1 - BETA_2**step)
        step_size = learning_rate * correction / (1 - BETA_1**step)
        constants = np.array([step_size, epsilon * correction, 1 - BETA_1, 1 - BETA_2], np.float32)
        kernels.apply_adam(*self._arrays, state.mean.numpy(), state.mean_square.numpy(), constants)
        self._pack_weights()

    def apply_rmsprop(
        self, mean_square: Tensor, learning_rate: float, decay: float, epsilon: float
    ) -> None:
        constants = np.array([learning_rate, decay, epsilon], np.float32)
        kernels.apply_rmsprop(*self._arrays, mean_square.numpy(), constants)
        self._pack_weights()

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        self._pack_weights()


NETWORK_TYPES: dict[str, type[QNetwork]] = {"cpu": CompiledNetwork, "cuda": TorchNetwork}


def make_network_factory(
    extractor: FeatureExtractor,
    output_count: int,
    space: Box,
    device_name: str,
    precision_name: str,
    rng: np.random.Generator,
) -> Callable[[], QNetwork]:
    """Each call of the result builds an independent network with the same initial weights."""
    head = make_linear(extractor.feature_count, output_count, rng)
    device = devices.select_device(device_name)
    precision = devices.select_precision(precision_name, device, bool(extractor.image_shape))
    devices.raise_mmap_threshold()
    return partial(NETWORK_TYPES[device.type], extractor, head, space, device, precision)
