"""The estimate under a built-in prior, with its standard deviation and the correlation length of its error."""

import functools
from typing import NamedTuple

import numpy as np

from hsa._base import filters
from hsa._base.checks import Array
from hsa._base.progress import Progress
from hsa._base.seeds import Seed
from hsa._data.blur import Blur
from hsa._data.normalised import NormalisedData
from hsa._likelihood import WorkingResponse
from hsa._stages import calibration, error_model
from hsa._stages.batches import compute_component_power
from hsa._stages.deconvolution import Deconvolution, deconvolve_image
from hsa._stages.denoising import Denoising, estimate_image, postprocess_estimate
from hsa._stages.network import NetworkSettings
from hsa._stages.opponent import mix_channels, to_opponent_channels
from hsa._stages.slices import compute_slice_noise_power

TRAINED_RIM_STD_SIGMAS = 3.0  # the trained error of inpainted pixels covers a rim whose intensities vary this much


class EstimateWithStd(NamedTuple):
    mean: Array  # the result of `restore`
    std: Array
    relative_std: Array  # of each opponent channel, in sigmas


def extract_deconvolution_features(image: Array, normalised: NormalisedData) -> tuple[Array, WorkingResponse, Array]:
    """Return the features of a deconvolved `image`, the opponent working response, and the inverse colour matrix."""
    assert normalised.psf is not None
    blur = Blur(normalised.psf, normalised.data)
    predicted = blur(blur.pad_edges(image))
    channel_response = normalised.compute_working_response(predicted)
    blurred, response, inverse = to_opponent_channels(predicted, channel_response)
    opponent_image = to_opponent_channels(image, channel_response)[0]
    return (
        error_model.extract_deconvolution_features(opponent_image, blurred, response, blur.transfer),
        response,
        inverse,
    )


def extract_network_features(
    image: Array, error: Array, normalised: NormalisedData, network: NetworkSettings
) -> calibration.UncertaintyFeatures:
    opponent_image, response, _ = to_opponent_channels(image, normalised.compute_working_response(image))
    power = compute_slice_noise_power(normalised)
    return calibration.extract_features(
        opponent_image,
        error,
        response,
        power,
        network.prior_name,
        not network.use_fourier_estimate,
        normalised.term.is_flat_at_lower_bound,
    )


def _widen_inpainted_std(mean: Array, std: Array, missing: Array, sigma: Array) -> Array:
    """Any intensity on the rim of a missing region may continue into it, so its variance is at least the rim's."""
    values = mean.astype(np.float64)
    rim_variance = filters.inpaint_from_pyramid(values**2, missing) - filters.inpaint_from_pyramid(values, missing) ** 2
    excess_variance = np.maximum(rim_variance, 0) * missing - (TRAINED_RIM_STD_SIGMAS * sigma) ** 2
    return np.sqrt(np.maximum(std**2, excess_variance))


def estimate_std(
    normalised: NormalisedData,
    method: Denoising | Deconvolution,
    prior_name: str,
    seed: Seed,
    threads: int,
    progress: Progress = None,
) -> EstimateWithStd:
    """`prior_name` is the key of the error regressions."""
    if isinstance(method, Deconvolution):
        image = untested = deconvolve_image(normalised, method, seed, threads, progress).image
        features, response, inverse = extract_deconvolution_features(image, normalised)
        relative_std = error_model.predict_deconvolution_std(features, prior_name)
    else:
        untested, error = estimate_image(normalised, method, seed, threads, progress, with_error=True)
        image = postprocess_estimate(untested.copy(), normalised, method, threads)
        opponent_image, response, inverse = to_opponent_channels(image, normalised.compute_working_response(image))
        if error is None or method.network is None:
            relative_std = error_model.predict_chain_std(opponent_image, response, prior_name)
        else:
            relative_std = calibration.predict_std(extract_network_features(image, error, normalised, method.network))
        # A measurement alone has an error of 1 sigma.
        relative_std = np.where(response.weight < 1, relative_std, np.minimum(relative_std, 1))
    std = np.sqrt(mix_channels(inverse**2, (relative_std * response.sigma) ** 2))
    # Where the residual tests replace the estimate by the data, the error is that of the data.
    std = np.maximum(std, np.minimum(np.abs(image - untested), normalised.sigma))
    if normalised.missing is not None:
        std = _widen_inpainted_std(image, std, normalised.missing, normalised.sigma)
    std = std if normalised.fixed is None else np.where(normalised.fixed, 0, std)
    return EstimateWithStd(image, std, relative_std)


def estimate_correlation_length(relative_std: Array, normalised: NormalisedData) -> Array:
    """Return the correlation length of each opponent channel's error, in the units of `error_model`."""
    length = np.empty(normalised.shape, np.uint8)
    for k in range(len(length)):
        compute_power = functools.partial(compute_component_power, k, slice(None), normalised)
        # The length is a property of a neighbourhood, and a network's error scale jitters between adjacent pixels.
        local_std = filters.smooth_box(relative_std[k : k + 1], 1, 2)[0]
        length[k] = error_model.compute_correlation_length(local_std, compute_power)
    if normalised.missing is None:
        return length
    depth = filters.smooth_box(normalised.missing.mean(0, np.float32, keepdims=True), 1, 2) ** 2
    return np.maximum(length, (error_model.INPAINTED_SCALE * error_model.STEPS_PER_SCALE * depth).astype(np.uint8))
