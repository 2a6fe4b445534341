"""A U-Net as a table of layers for the compiled convolution.

Each scale downsamples by a 2x2 convolution, and runs residual blocks of two 3x3 convolutions in the encoder and in the
decoder. Between those two is a gate, a 1x1 convolution of the block's input. One hidden layer maps a frame's
conditioning vector to the gates' biases.
"""

import functools
import itertools
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from hsa._base.checks import Array
from hsa._platform import runtime
from hsa._platform.memory import LANES, allocate_aligned, make_record_dtype

# The struct of _convolution.pyx.
LAYER = make_record_dtype(
    "source source_group_stride source_row_stride source_group_count lanes kernel_size "
    "target target_group_stride target_row_stride target_column_stride target_group_count "
    "row_count column_count weights matrix_size bias update is_fused",
    "input_scale",
)
WINOGRAD = np.array([[2, 0, 0], [1, 1, 1], [1, -1, 1], [0, 0, 2]]) / 2  # G of Lavin and Gray's F(2x2, 3x3)
PIXELS_PER_THREAD = 4096
MAX_INPUTS_KEY = "max_inputs"
INT16_MAX = 2**15 - 1
INPUT_HEADROOM = 16  # over a layer's largest validation input: 4 for Winograd's transform, and 4 for other images
MAX_WEIGHT_SUM = 2**16 - 2**9  # of magnitudes before rounding, so that no int32 sum of products with int16 overflows
OUTPUT_COUNT = LANES // 4  # channels for each of the 2x2 pixels that the last layer writes


class _Tensor(NamedTuple):
    """The offset and strides of a tensor in a frame's memory, as (groups, rows, columns, lanes)."""

    start: int
    shape: tuple[int, int, int, int]
    strides: tuple[int, int, int]

    def select_subgrid(self, row_offset: int, column_offset: int) -> _Tensor:
        """Return every second pixel of every second row."""
        (groups, rows, columns, lanes), (group, row, step) = self.shape, self.strides
        return _Tensor(
            self.start + row_offset * row + column_offset * step,
            (groups, rows // 2, columns // 2, lanes),
            (group, 2 * row, 2 * step),
        )

    def view_planes(self, memory: Array) -> Array:
        """Return a tensor of one lane as (groups, frames, rows, columns)."""
        group, row, step = (memory.itemsize * stride for stride in self.strides)
        shape, strides = (self.shape[0], len(memory), *self.shape[1:3]), (group, memory.strides[0], row, step)
        return np.ndarray(shape, memory.dtype, memory, self.start * memory.itemsize, strides)


class _Program:
    """The layers of a network for frames of one size, and the offsets of their tensors."""

    def __init__(self, network: UNet, channel_count: int, rows: int, columns: int) -> None:
        self.size = self.strip_size = 0
        self._network, self._kernel = network, runtime.load_convolution()
        self._layers: list[tuple[float, ...]] = []
        self._block_output: _Tensor | None = None  # of the latest block, whose strips the next layers can share
        self.conditioning = self._reserve_vector(network.count_inputs("context"))
        context, shifts = (self._reserve_vector(network.count_outputs(name)) for name in ("context", "shifts"))
        self._add_layer("context", self.conditioning, context, "rectify")
        self._add_layer("shifts", context, shifts)
        self._shift = shifts.start
        tensors: list[_Tensor] = []
        pitch = columns + LANES  # not a power of 2, at which the planes would share cache sets
        for k in range(network.depth):
            x = self._reserve_tensor(network.count_outputs(f"down.{k}") // LANES, rows >> k + 1, columns >> k + 1)
            if k == 0:  # The input and the output share their memory with the coarser scales.
                self.input, self.output = (
                    _Tensor(self.size, (count, rows, columns, 1), (pitch, count * pitch, 1))
                    for count in (channel_count, OUTPUT_COUNT)
                )
            self._add_layer(f"down.{k}", tensors[-1] if k else self.input, x, kernel_size=2)
            self._add_blocks(f"before.{k}", x)
            tensors.append(x)
        for k, x in reversed(list(enumerate(tensors))):
            self._add_blocks(f"after.{k}", x)
            for index, corner in enumerate(itertools.product(range(2), repeat=2) if k else ()):
                target = tensors[k - 1].select_subgrid(*corner)
                self._add_layer(f"up.{k}.{index}", x, target, "accumulate")
        folded = self.output.select_subgrid(0, 0)
        self._add_layer("up.0", tensors[0], folded._replace(shape=(1, *folded.shape[1:])), "unfold")
        self.layers = np.array(self._layers, LAYER)
        self.size = max(self.size, self.input.start + max(channel_count, OUTPUT_COUNT) * rows * pitch)
        self.size += -self.size % LANES + self._kernel.OVERREAD_SIZE
        self.strip_size += self._kernel.OVERREAD_SIZE

    def _reserve_vector(self, length: int) -> _Tensor:
        self.size += length
        return _Tensor(self.size - length, (length // LANES, 1, 1, LANES), (LANES, length, LANES))

    def _reserve_tensor(self, groups: int, rows: int, columns: int) -> _Tensor:
        group = (columns + 2) * LANES
        tensor = _Tensor(self.size + LANES, (groups, rows, columns, LANES), (group, groups * group, LANES))
        self.size += rows * groups * group
        return tensor

    def _add_layer(
        self,
        name: str,
        source: _Tensor,
        target: _Tensor,
        update: str = "assign",
        kernel_size: int = 1,
        bias: int = -1,
    ) -> None:
        network, (groups, _, _, lanes) = self._network, source.shape
        is_fused = kernel_size < 3 and update != "gate" and source == self._block_output
        if kernel_size != 1:
            self._block_output = target if update == "accumulate" else None
        pair_count = network.count_inputs(name) // (18 if kernel_size == 3 else 2)
        self._layers.append((
            source.start, *source.strides[:2], groups, lanes, kernel_size,
            target.start, *target.strides, *target.shape[:3], network.offsets[name], (1 + pair_count) * LANES, bias,
            self._kernel.UPDATES[update], is_fused, network.input_scales[name],
        ))  # fmt: skip

    def _add_blocks(self, prefix: str, x: _Tensor) -> None:
        hidden = x._replace(start=LANES)
        self.strip_size = max(self.strip_size, 2 * x.strides[1])
        for block in self._network.blocks:
            if block.startswith(prefix):
                self._add_layer(f"{block}.first", x, hidden, kernel_size=3)
                self._add_layer(f"{block}.gate", x, hidden, "gate", bias=self._shift + self._network.shifts[block])
                self._add_layer(f"{block}.second", hidden, x, "accumulate", kernel_size=3)


def _pack_weights(name: str, matrix: Array, input_scale: float) -> Array:
    """Return the biases, and then the matrices of `compute_dot_products` in the order of use, as float32 words."""
    groups, lanes = len(matrix) // LANES, 1 if name == "down.0" else LANES
    if name.endswith(("first", "second")):
        kernels = matrix[:, :-1].reshape(groups, LANES, 3, 3, -1)
        weights = np.einsum("bj,gaojc->gaboc", WINOGRAD, np.einsum("ai,goijc->gaojc", WINOGRAD, kernels))
        weights = weights.reshape(16 * groups, LANES, -1)
    else:
        taps = 4 if name.startswith("down") else 1
        weights = matrix[:, :-1].reshape(groups, LANES, taps, -1, lanes).swapaxes(2, 3).reshape(groups, LANES, -1)
    magnitudes = np.abs(weights, dtype=np.float64)
    steps = np.maximum(magnitudes.sum(2) / MAX_WEIGHT_SUM, magnitudes.max(2) / INT16_MAX)
    pairs = np.rint(weights / np.where(steps > 0, steps, 1)[..., None]).astype(np.int16, order="C").view(np.int32)
    scales = (steps / input_scale).astype(np.float32).view(np.int32)
    matrices = np.concatenate([scales[:, None], pairs.swapaxes(1, 2)], 1)
    return np.concatenate([matrix[:, -1].view(np.int32), matrices.ravel()]).view(np.float32)


def _check_channel_counts(matrices: Mapping[str, Array]) -> None:
    """The compiled convolution keeps its inputs in a stack buffer of fixed size."""
    max_channels = runtime.load_convolution().MAX_INPUT_CHANNELS
    for name, matrix in matrices.items():
        tap_count = 9 if name.endswith(("first", "second")) else 4 if name.startswith("down") else 1
        if (channel_count := (matrix.shape[1] - 1) // tap_count) > max_channels:
            raise ValueError(f"layer {name!r} has {channel_count} input channels, but the limit is {max_channels}")


class UNet:
    """`arrays` maps layer names to matrices of shape (outputs, rows * columns * inputs + 1), with the biases last.

    Under `MAX_INPUTS_KEY` it has the largest input of each layer, in the order of their names.
    """

    def __init__(self, arrays: Mapping[str, Array]) -> None:
        layers = {name: arrays[name].astype(np.float32) for name in sorted(arrays.keys() - {MAX_INPUTS_KEY})}
        max_inputs = dict(zip(layers, arrays[MAX_INPUTS_KEY].tolist(), strict=True))
        _check_channel_counts(layers)
        padding = [layers["context"].shape[1] - 1] * (-(layers["context"].shape[1] - 1) % LANES)
        layers["context"] = np.insert(layers["context"], padding, 0, 1)
        self.depth = sum(name.startswith("down.") for name in layers)
        self.blocks = sorted(name.removesuffix(".shift") for name in layers if name.endswith(".shift"))
        shifts = [layers.pop(f"{block}.shift") for block in self.blocks]
        for block, shift in zip(self.blocks, shifts, strict=True):
            shift[:, -1] += layers[f"{block}.gate"][:, -1]
        self.shifts = dict(zip(self.blocks, itertools.accumulate(map(len, shifts), initial=0), strict=False))
        layers["shifts"] = np.concatenate(shifts)
        max_inputs["shifts"] = max_inputs[f"{self.blocks[0]}.shift"]
        for scale_index in range(1, self.depth):
            for k, part in enumerate(np.split(layers.pop(name := f"up.{scale_index}"), 4)):
                layers[f"{name}.{k}"], max_inputs[f"{name}.{k}"] = part, max_inputs[name]
        # Reorder the last layer's outputs as (output, row, column).
        layers["up.0"] = layers["up.0"].reshape(4, OUTPUT_COUNT, -1).swapaxes(0, 1).reshape(LANES, -1)
        self._shapes = {name: matrix.shape for name, matrix in layers.items()}
        self.input_scales = {name: INT16_MAX / (INPUT_HEADROOM * max_inputs[name]) for name in layers}
        packed = [_pack_weights(name, matrix, self.input_scales[name]) for name, matrix in layers.items()]
        self.offsets = dict(zip(layers, itertools.accumulate(map(len, packed), initial=0), strict=False))
        self.weights = allocate_aligned(sum(map(len, packed)), np.float32)
        np.concatenate(packed, out=self.weights)
        self._get_program = functools.lru_cache(maxsize=32)(functools.partial(_Program, self))

    def count_outputs(self, name: str) -> int:
        return self._shapes[name][0]

    def count_inputs(self, name: str) -> int:
        return self._shapes[name][1] - 1

    def run(
        self,
        shape: tuple[int, ...],
        write_input: Callable[[Array], object],
        conditioning: Array,
        threads: int,
        channel_count: int | None = None,
    ) -> Array:
        """Return the output for frames of `shape`, as (outputs, frames, rows, columns). It is a view of the workspace.

        `write_input(array)` writes the first `channel_count` channels of the input, or all, as (channels, frames, rows,
        columns). The other channels are 0, and so is the input outside the frames.
        """
        frames, rows, columns = shape
        padded_shape = ((-(-n >> self.depth)) << self.depth for n in (rows, columns))
        program = self._get_program(channel_count or self.count_inputs("down.0") // 4, *padded_shape)
        memory = allocate_aligned(frames * program.size, np.float32).reshape(frames, -1)
        vectors = memory[:, program.conditioning.start :][:, : self.count_inputs("context")]
        vectors[:, : conditioning.shape[1]], vectors[:, conditioning.shape[1] :] = conditioning, 0
        input_channels = program.input.view_planes(memory)
        input_channels[:, :, rows:] = input_channels[..., columns:] = 0
        write_input(input_channels[:, :, :rows, :columns])
        kernel = runtime.load_convolution()
        threads = runtime.limit_threads(threads, frames * rows * columns // PIXELS_PER_THREAD)
        strips = allocate_aligned((1 + threads * kernel.STRIPS_PER_THREAD) * program.strip_size, np.float32)
        kernel.run_layers(program.layers, memory, strips.reshape(-1, program.strip_size), self.weights)
        return program.output.view_planes(memory)[:, :, :rows, :columns]
