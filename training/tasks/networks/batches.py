"""From example rows to augmented batches, on the device."""

import contextlib
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from hsa._base.checks import Array
from hsa._stages.features import GUIDE_CHANNEL
from training.models.unet import UNet, compute_input_channels
from training.tasks.base import Rows
from training.tasks.networks.examples import Plane

type DeviceRows = dict[str, Tensor]

UNSIGNED_PLANES = (Plane.SIGMA, Plane.WEIGHT, Plane.GUIDE_SIGMA, Plane.LOSS_WEIGHT)
TRUNCATION_PROBABILITY, MAX_TRUNCATION = 0.125, 16
MAX_TARGET_SIGMAS, MISSING_PIXEL_WEIGHT = 10.0, 0.2


class Batch(NamedTuple):
    inputs: Tensor
    conditioning: Tensor
    target: Tensor  # The ideal correction, in sigmas.
    weights: Tensor
    is_edge: Tensor
    loss_floor: Tensor
    stream: Tensor


def build_batch(planes: Tensor, conditioning: Tensor, loss_floor: Tensor, stream: Tensor) -> Batch:
    sigma, clean = planes[:, Plane.SIGMA], planes[:, Plane.TARGET]
    weights = planes[:, Plane.LOSS_WEIGHT] * sigma / sigma.mean((1, 2), keepdim=True)
    weights = torch.where(planes[:, Plane.WEIGHT] > 0, weights, MISSING_PIXEL_WEIGHT * weights)
    local_range = functional.max_pool2d(clean, 3, 1, 1) + functional.max_pool2d(-clean, 3, 1, 1)
    target = ((clean - planes[:, Plane.MEAN]) / sigma).clamp(-MAX_TARGET_SIGMAS, MAX_TARGET_SIGMAS)
    return Batch(compute_input_channels(planes), conditioning, target, weights, local_range > sigma, loss_floor, stream)


def truncate_batch(batch: Batch, margins: Tensor) -> Batch:
    """Zero the last `margins[0]` rows and `margins[1]` columns of each crop, as inference pads most images."""
    size = batch.target.shape[-1]
    distances = size - margins[..., None] - torch.arange(size, device=margins.device)
    rows, columns = distances[0, :, :, None], distances[1, :, None, :]
    is_inside = (rows > 0) & (columns > 0)
    inputs = batch.inputs * is_inside[:, None]
    for channel in (0, GUIDE_CHANNEL):  # The gradients of the mean, and those of the guide.
        inputs[:, channel] *= rows > 1
        inputs[:, channel + 1] *= columns > 1
    return batch._replace(inputs=inputs, weights=batch.weights * is_inside)


class Uploader:
    """Copies to the device on a stream of its own, so that the host does not wait for the queued training steps."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.dtype = torch.bfloat16 if device.type == "cuda" else torch.float32
        self._stream = torch.cuda.Stream() if device.type == "cuda" else None

    def upload(self, array: Array) -> Tensor:
        with torch.cuda.stream(self._stream) if self._stream is not None else contextlib.nullcontext():
            tensor = torch.from_numpy(array).to(self.device, copy=True)
        if self._stream is not None:
            tensor.record_stream(torch.cuda.current_stream())
        return tensor

    def upload_rows(self, rows: Rows) -> DeviceRows:
        return {key: self.upload(array) for key, array in rows.items()}


@torch.no_grad()
def select_rows(
    rows: Rows,
    device_rows: DeviceRows,
    indices: Array,
    guide_network: UNet,
    uploader: Uploader,
    batch_size: int,
) -> DeviceRows:
    """Return the rows `indices`, with chrominance guided by the luminance that `guide_network` restores."""
    device_indices = uploader.upload(indices)
    selected = {key: device_rows[key][device_indices] for key in ("conditioning", "loss_floor", "stream")}
    selected["planes"] = planes = device_rows["planes"][device_indices]
    chrominance = np.flatnonzero(rows["luminance_offset"][indices])
    for start in range(0, len(chrominance), batch_size):
        positions = chrominance[start : start + batch_size]
        luminance_indices = indices[positions] - rows["luminance_offset"][indices[positions]]
        # cuDNN benchmarks every new shape, so on a GPU pad to the shape of a training batch.
        padded = uploader.upload(np.resize(luminance_indices, batch_size if planes.is_cuda else len(positions)))
        luminance = device_rows["planes"][padded]
        conditioning = device_rows["conditioning"][padded, 0]
        correction = guide_network(compute_input_channels(luminance), conditioning, uploader.dtype)[0]
        sigma, device_positions = luminance[:, Plane.SIGMA], uploader.upload(positions)
        planes[:, Plane.GUIDE][device_positions] = (luminance[:, Plane.MEAN] + sigma * correction)[: len(positions)]
        planes[:, Plane.GUIDE_SIGMA][device_positions] = sigma[: len(positions)]
    return selected


class RingBuffer:
    """The most recent rows. `sample_batch` reads only device memory, so a CUDA graph can capture it."""

    def __init__(self, template: Mapping[str, Array], capacity: int, device: torch.device) -> None:
        self.total_count, self._capacity, self._device = 0, capacity, device
        self._tensors = {
            key: torch.empty(capacity, *array.shape[1:], dtype=torch.from_numpy(array).dtype, device=device)
            for key, array in template.items()
        }
        self._size = torch.zeros((), dtype=torch.int64, device=device)
        self._negation = torch.tensor([1.0 if plane in UNSIGNED_PLANES else -1.0 for plane in Plane], device=device)

    def append(self, rows: DeviceRows) -> None:
        row_count = len(rows["planes"])
        indices = (self.total_count + torch.arange(row_count, device=self._device)) % self._capacity
        for key, tensor in rows.items():
            self._tensors[key][indices] = tensor
        self.total_count += row_count
        self._size.fill_(min(self.total_count, self._capacity))

    def sample_batch(self, batch_size: int) -> Batch:
        """Return random rows, each transposed, flipped, negated and truncated at random."""

        def sample_flags(probability: float, *shape: int) -> Tensor:
            return torch.rand(batch_size, *shape, device=self._device) < probability

        indices = torch.randint(2**31 - 1, (batch_size,), device=self._device) % self._size
        planes, conditioning = self._tensors["planes"][indices], self._tensors["conditioning"][indices]
        is_transposed = sample_flags(0.5, 1)
        conditioning = torch.where(is_transposed, conditioning[:, 1], conditioning[:, 0])
        planes = torch.where(is_transposed[..., None, None], planes.transpose(2, 3), planes)
        for axis in (2, 3):
            planes = torch.where(sample_flags(0.5, 1, 1, 1), planes.flip(axis), planes)
        planes = planes * torch.where(sample_flags(0.5, 1), self._negation, 1.0)[..., None, None]
        batch = build_batch(
            planes, conditioning, self._tensors["loss_floor"][indices], self._tensors["stream"][indices]
        )
        margins = torch.randint(MAX_TRUNCATION, (2, batch_size), device=self._device)
        return truncate_batch(batch, margins * sample_flags(TRUNCATION_PROBABILITY))
