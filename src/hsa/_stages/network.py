"""The trained correction of a chain's mean, for images and for the slices of volumes.

No single prior suits both a flat sky and the grass below it, and no clique models a curved edge or a faint spot.
For each pixel, the network outputs a weight on the residual, a weight on the Fourier shrinkage estimate, and an offset.
"""

import functools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hsa._base.checks import Array
from hsa._base.filters import get_spatial_axes
from hsa._data.normalised import NormalisedData
from hsa._models.registry import load_model_parameters
from hsa._nn.unet import UNet
from hsa._stages import features, patch_groups
from hsa._stages.batches import iterate_batches
from hsa._stages.opponent import mix_channels, to_opponent_channels
from hsa._stages.pixelwise import run_kernel
from hsa._stages.slices import from_slices, to_slices

MAX_OVERSHOOT_SIGMAS = 4.0  # beyond the range between the chain's mean and the data
# These scale the last layer's outputs, so that they start small and train at similar rates.
OUTPUT_GAIN, LOG_ERROR_GAIN, LOG_ERROR_OFFSET = 0.25, 2.0, -2.0


@dataclass(frozen=True, repr=False)
class NetworkSettings:
    luminance_model: str  # for grey images too
    chrominance_model: str
    prior_name: str  # part of the conditioning vector
    use_fourier_estimate: bool
    pass_count: int  # each pass has its own chain and test-time augmentation
    reads_adjacent_slices: bool = False
    reads_patch_groups: bool = False  # it then corrects the result of other networks, and not a chain's mean

    def __repr__(self) -> str:
        return f"{self.pass_count} x {'/'.join(dict.fromkeys((self.luminance_model, self.chrominance_model)))}"


class Estimate(NamedTuple):
    image: Array
    # For each opponent channel, the scale of the Laplace distribution that has the error's 90% quantile. It is None
    # without a network, and 0 if it was not requested.
    error: Array | None


@functools.cache
def load_network(name: str) -> UNet:
    return UNet(load_model_parameters.__wrapped__(f"network_{name}"))  # uncached, as the U-Net repacks the weights


def predict_correction(
    network: UNet, inputs: features.NetworkInputs, guide: tuple[Array, Array] | None, conditioning: Array, threads: int
) -> tuple[Array, Array]:
    """Return the correction in sigmas, and the logarithm of its error less `LOG_ERROR_OFFSET`."""
    write_inputs = functools.partial(features.write_input_channels, inputs, guide, threads=threads)
    channel_count = features.count_input_channels(inputs, guide)
    *outputs, log_error = network.run(inputs.mean.shape, write_inputs, conditioning, threads, channel_count)
    correction = np.empty_like(inputs.residual)
    parameters = features.MAX_RESIDUAL_SIGMAS, OUTPUT_GAIN, MAX_OVERSHOOT_SIGMAS
    run_kernel("correction", (inputs.residual, inputs.fourier_residual, *outputs), (correction,), parameters, threads)
    return correction, LOG_ERROR_GAIN * log_error


def _correct_slices(
    batch: features.SliceBatch, settings: NetworkSettings, threads: int, with_error: bool
) -> tuple[Array, Array]:
    mean = batch.mean
    images, error = [], np.zeros(mean.shape if with_error else (*mean.shape[:2], 1, 1), mean.dtype)
    guide, luminance_guide = None, features.build_luminance_guide(batch)
    groups = patch_groups.match_patches(mean[0], threads) if settings.reads_patch_groups else None
    for k in range(len(mean)):
        inputs, conditioning = features.build_network_inputs(
            batch, k, settings.prior_name, settings.use_fourier_estimate, threads
        )
        if groups is not None:
            inputs = patch_groups.add_group_terms(inputs, groups, threads)
        if k == 0 and luminance_guide is not None:
            guide = luminance_guide, inputs.sigma
        network = load_network(settings.chrominance_model if k else settings.luminance_model)
        correction, log_error = predict_correction(network, inputs, guide, conditioning, threads)
        image = np.empty_like(inputs.mean)  # only now, as the network's workspace sets the peak memory
        run_kernel("multiply_add", (inputs.mean, inputs.sigma, correction), (image,), (1,), threads)
        images.append(image)
        if with_error:
            log_error = np.minimum(log_error + LOG_ERROR_OFFSET, np.log(features.MAX_RESIDUAL_SIGMAS))
            error[k] = inputs.sigma * np.exp(log_error)
        if k == 0:
            guide = image, inputs.sigma
        del inputs, correction, log_error  # before the next channel's are allocated
    return np.stack(images) if images[1:] else images[0][None], error


def _compute_canonical_sign(data: Array, augmentation_index: int) -> Array:
    """Return a sign for each frame that flips with the data's, so that negating the data negates the result.

    The network is trained on both signs, so neither is better.
    """
    luminance, axes = data[:1], tuple(get_spatial_axes(data))
    low, high, mean = (reduce(axes, keepdims=True) for reduce in (luminance.min, luminance.max, luminance.mean))
    return np.where((mean - low > high - mean) ^ (augmentation_index.bit_count() % 2 == 1), -1, 1).astype(data.dtype)


def apply_network(
    chain_mean: Array,
    normalised: NormalisedData,
    settings: NetworkSettings,
    threads: int,
    augmentation_index: int = 0,
    with_error: bool = False,
    frames: list[int] | None = None,
) -> Estimate:
    """Correct `chain_mean`. `augmentation_index` selects one of 8 flips and negations, whose errors differ.

    Of images, `frames` selects those that are corrected and returned.
    """
    mean, response, inverse = to_opponent_channels(chain_mean, normalised.compute_working_response(chain_mean))
    sign = _compute_canonical_sign(response.data, augmentation_index % 8)
    response = response._replace(data=sign * response.data, skew=sign * response.skew)
    use_volume_fourier = settings.use_fourier_estimate and settings.reads_adjacent_slices
    stack = to_slices(sign * mean, response, normalised, use_volume_fourier, augmentation_index, threads)
    if not settings.reads_adjacent_slices:
        stack = stack._replace(adjacent_indices=None)
    flips = np.s_[:: -1 if augmentation_index & 1 else 1, :: -1 if augmentation_index & 2 else 1]
    batches: list[slice | list[int]] = list(iterate_batches(stack.images.mean.shape))
    if frames is not None:
        batches = [frames[batch] for batch in iterate_batches((1, len(frames), *mean.shape[2:]))]
        sign, inverse = sign[:, frames], inverse[..., frames] if inverse.shape[2:] > (1,) else inverse
    results = [_correct_slices(stack.select_batch(index, flips), settings, threads, with_error) for index in batches]
    image, error = (
        from_slices((np.concatenate(parts, 1) if parts[1:] else parts[0])[..., *flips], normalised, augmentation_index)
        for parts in zip(*results, strict=True)
    )
    image *= sign
    return Estimate(mix_channels(inverse, image), error)
