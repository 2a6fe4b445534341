"""The U-Net of `hsa._nn.unet` and its input channels, in PyTorch.

Each weight is a matrix of shape (outputs, rows x columns x inputs), as both Muon and the compiled convolution need.
"""

import contextlib
import itertools
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from hsa._base.checks import Array
from hsa._nn.unet import MAX_INPUTS_KEY
from hsa._stages import features
from hsa._stages.network import LOG_ERROR_GAIN, LOG_ERROR_OFFSET, MAX_OVERSHOOT_SIGMAS, OUTPUT_GAIN

type Levels = tuple[tuple[int, int, int], ...]  # (width, encoder blocks, decoder blocks) at 1/2, 1/4, ... of the size.

BAND_COUNT = len(features.BANDS) - 1  # Along each axis.
CONDITIONING_SIZE = BAND_COUNT**2 + 5 + len(features.PRIORS)
CONTEXT_WIDTH, OUTPUT_COUNT = 48, 4


def compute_input_channels(planes: Tensor) -> Tensor:
    """Compute `features.write_input_channels` on the device, where it must follow the augmentation.

    Along axis 1, `planes` starts with the first six fields of `features.NetworkInputs`, the guide and the guide's
    sigma, and ends with the adjacent residuals.
    """
    mean, sigma, residual, fourier, weight, skew, guide, guide_sigma = planes[:, :8].unbind(1)

    def compress(difference: Tensor, scale: Tensor) -> Tensor:
        return difference / (difference.abs() / features.MAX_FEATURE + scale)

    def compute_gradients(image: Tensor, scale: Tensor) -> tuple[Tensor, Tensor]:
        vertical = functional.pad(compress(image.diff(dim=1), scale[:, :-1]), (0, 0, 0, 1))
        return vertical, functional.pad(compress(image.diff(dim=2), scale[:, :, :-1]), (0, 1))

    laplacian = functional.pad(mean.diff(2, dim=1), (0, 0, 1, 1)) + functional.pad(mean.diff(2, dim=2), (1, 1))
    channels = [
        *compute_gradients(mean, sigma),
        compress(laplacian, 2 * sigma),
        residual,
        fourier.clamp(-features.MAX_RESIDUAL_SIGMAS, features.MAX_RESIDUAL_SIGMAS),
        weight,
        skew.clamp(-2, 2),
        *compute_gradients(guide, guide_sigma),
    ]
    return torch.cat([torch.stack(channels, 1), planes[:, -len(features.ADJACENT_OFFSETS) :]], 1)


class Convolution(nn.Module):
    """A convolution whose parameters are scaled by `learning_rate_multiplier`, and so are the optimiser's steps."""

    def __init__(
        self,
        input_count: int,
        output_count: int,
        size: int,
        stride: int = 1,
        gain: float = 1.0,
        learning_rate_multiplier: float = 1.0,
    ) -> None:
        super().__init__()
        self.size, self.stride, self.multiplier = size, stride, learning_rate_multiplier
        fan_in = size * size * input_count
        self.weight = nn.Parameter(torch.randn(output_count, fan_in) * gain / fan_in**0.5)
        self.bias = nn.Parameter(torch.zeros(output_count))
        self.register_buffer("max_input", torch.ones(()), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        parameters = self.weight, self.bias
        weight, bias = ((p if self.multiplier == 1 else self.multiplier * p).to(x.dtype) for p in parameters)
        weight = weight.view(len(weight), self.size, self.size, -1).permute(0, 3, 1, 2)
        return functional.conv2d(x, weight, bias, self.stride, int(self.size == 3))

    def import_matrix(self, matrix: Tensor, pixel_count: int) -> None:
        """Load `matrix` into the first channels. Its rows hold the outputs of `pixel_count` pixels in turn."""
        matrix, output_count = matrix / self.multiplier, len(matrix) // pixel_count
        loaded_weight = matrix[:, :-1].reshape(pixel_count, output_count, self.size**2, -1)
        weight = self.weight.view(pixel_count, len(self.weight) // pixel_count, self.size**2, -1)[:, :output_count]
        weight.zero_()
        weight[..., : loaded_weight.shape[-1]] = loaded_weight
        self.bias.view(pixel_count, -1)[:, :output_count] = matrix[:, -1].reshape(pixel_count, output_count)


def _shuffle_pixels(x: Tensor) -> Tensor:
    """Rearrange channels in the order (row, column, channel) into 2x2 pixels."""
    batch_size, channel_count, height, width = x.shape
    x = x.permute(0, 2, 3, 1).reshape(batch_size, height, width, 2, channel_count // 2).transpose(2, 3)
    return x.reshape(batch_size, 2 * height, 2 * width, channel_count // 4).permute(0, 3, 1, 2)


class Block(nn.Module):
    """A residual block with a gate between its two convolutions. The conditioning shifts the gate's biases."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.first, self.second = Convolution(width, width, 3, gain=1.4), Convolution(width, width, 3, gain=0.3)
        self.gate = Convolution(width, width, 1, learning_rate_multiplier=0.5)
        self.shift = Convolution(CONTEXT_WIDTH, width, 1, gain=0.2, learning_rate_multiplier=0.5)
        nn.init.ones_(self.gate.bias)  # The gate starts at 0.5.

    def forward(self, x: Tensor, context: Tensor) -> Tensor:
        return x + self.second(self.first(x) * functional.hardtanh(self.gate(x) + self.shift(context), 0.0, 1.0))


def _apply_blocks(blocks: Any, x: Tensor, context: Tensor) -> Tensor:
    for block in blocks:
        x = block(x, context)
    return x


class UNet(nn.Module):
    """The attribute names are the keys of the weight files."""

    def __init__(self, levels: Levels) -> None:
        super().__init__()
        widths = [width for width, _, _ in levels]
        self.context = Convolution(CONDITIONING_SIZE, CONTEXT_WIDTH, 1, gain=2)
        self.down = nn.ModuleList(
            Convolution(fine, coarse, 2, stride=2)
            for fine, coarse in itertools.pairwise([features.INPUT_CHANNEL_COUNT, *widths])
        )
        self.up = nn.ModuleList(
            Convolution(coarse, 4 * fine, 1, gain=0.5 if index else 0.02)
            for index, (fine, coarse) in enumerate(itertools.pairwise([OUTPUT_COUNT, *widths]))
        )
        self.before = nn.ModuleList(nn.ModuleList(Block(width) for _ in range(count)) for width, count, _ in levels)
        self.after = nn.ModuleList(nn.ModuleList(Block(width) for _ in range(count)) for width, _, count in levels)

    def forward(
        self, inputs: Tensor, conditioning: Tensor, dtype: torch.dtype = torch.float32
    ) -> tuple[Tensor, Tensor]:
        """Return the correction and the logarithm of its error scale, both in sigmas."""
        context = self.context(conditioning[:, :, None, None].to(dtype)).relu()
        x, skips = inputs.to(dtype, memory_format=torch.channels_last), []
        for down, blocks in zip(self.down, self.before, strict=True):
            skips.append(x := _apply_blocks(blocks, down(x), context))
        for index in reversed(range(len(skips))):
            if index < len(skips) - 1:
                x = x + skips[index]
            x = _shuffle_pixels(self.up[index](_apply_blocks(self.after[index], x, context)))
        outputs = x.to(torch.float32, memory_format=torch.contiguous_format)
        offset, residual_weight, fourier_weight, log_error_scale = outputs.unbind(1)
        residual, fourier = inputs[:, features.RESIDUAL_CHANNEL], inputs[:, features.FOURIER_CHANNEL]
        correction = OUTPUT_GAIN * (offset + residual_weight * residual + fourier_weight * fourier)
        bounds = residual.clamp(max=0) - MAX_OVERSHOOT_SIGMAS, residual.clamp(min=0) + MAX_OVERSHOOT_SIGMAS
        return correction.clamp(*bounds), LOG_ERROR_GAIN * log_error_scale + LOG_ERROR_OFFSET

    def _iterate_convolutions(self) -> Iterator[tuple[str, Convolution]]:
        return ((name, layer) for name, layer in self.named_modules() if isinstance(layer, Convolution))

    @contextlib.contextmanager
    def record_max_inputs(self) -> Iterator[None]:
        """Measure each layer's largest input, from which hsa sets the range of its 16-bit integers."""

        def update_maximum(layer: Convolution, arguments: tuple[Tensor]) -> None:
            layer.max_input.clamp_(min=arguments[0].abs().max().float())

        with contextlib.ExitStack() as hooks:
            for _, layer in self._iterate_convolutions():
                layer.max_input.zero_()
                hooks.enter_context(layer.register_forward_pre_hook(update_maximum))
            yield

    @torch.no_grad()
    def export_arrays(self) -> dict[str, Array]:
        """Return the matrices that hsa loads, with biases in a last column. float16 exceeds bfloat16's precision."""
        layers = dict(sorted(self._iterate_convolutions()))
        tensors = {
            name: layer.multiplier * torch.cat([layer.weight, layer.bias[:, None]], 1) for name, layer in layers.items()
        }
        tensors[MAX_INPUTS_KEY] = torch.stack([layer.max_input for layer in layers.values()])
        return {name: tensor.half().cpu().numpy() for name, tensor in tensors.items()}

    @torch.no_grad()
    def import_arrays(self, arrays: Mapping[str, Array]) -> None:
        """Load a network of the same or a smaller size, and compute what it computes.

        New channels, blocks and levels keep their initial weights, but have zero weight in the loaded channels.
        """
        max_inputs = dict(zip(sorted(arrays.keys() - {MAX_INPUTS_KEY}), arrays[MAX_INPUTS_KEY], strict=True))
        layers = dict(self._iterate_convolutions())
        if unknown_names := sorted(max_inputs.keys() - layers.keys()):
            raise ValueError(f"arrays holds the layers {unknown_names}, which this network lacks")
        for name, layer in layers.items():
            is_upsampling = name.startswith("up.")
            if name in arrays:
                layer.import_matrix(torch.tensor(arrays[name], dtype=torch.float32), 4 if is_upsampling else 1)
                layer.max_input.fill_(float(max_inputs[name]))
            elif is_upsampling or name.endswith(".second"):  # Their outputs are added to the loaded channels.
                layer.weight.zero_()
