"""The features from which a prior is selected, measured on crops that are sampled in proportion to their texture."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hsa._base import filters
from hsa._base.checks import Array
from hsa._base.seeds import make_seed
from hsa._data.crops import CropGrid
from hsa._data.normalised import NormalisedData, normalise_observation
from hsa._data.observation import Observation
from hsa._solvers.chain_mean import ChainSettings, average_chains, mask_high_contrast
from hsa._stages.features import MAX_SKEW
from hsa._stages.mosaic import list_plane_indices
from hsa._stages.opponent import mix_channels
from hsa._stages.spacing import estimate_spacing
from hsa._stages.windows import make_sine_taper

CROP_PIXELS = 1024
CANDIDATES_PER_CROP = 8
VOLUME_CROP_SIDE = 48
HIGH_CONTRAST_SIGMAS = 100.0
WHITE_NOISE_TEXTURE = {1: 0.1232, 2: 0.0690}  # the mean of `_measure_texture` on white noise, by the number of axes
MIN_CHROMINANCE_TEXTURE = 0.4  # over that of the luminance, from which chrominance crops are sampled too
TEXTURE_OFFSET = 0.003  # is added to a measured texture, so that plain crops have a nonzero weight
PILOT_STEP_SIGMAS = (0.05, 0.12, 0.3, 0.8, 2.0, 5.0)
SMALL_IMAGE_STEP_SIGMAS = np.float32([0.15, 0.35, 0.8, 2, 5])


class _Crops(NamedTuple):
    """Grey frames under Gaussian noise. The arrays have one shape."""

    data: Array
    sigma: Array
    is_excluded: Array


def _stack_candidates(observation: Observation, max_count: int) -> NormalisedData:
    """Return evenly spread crops as frames. Those of a volume are slices in its finest plane."""
    if observation.noise.mosaic > 0.5:
        observation = observation.crop(list_plane_indices(observation)[0])
    shape, axes = observation.g.shape, observation.axes
    ranked = sorted(zip(axes.spatial, axes.spacing, strict=True), key=lambda a: (shape[a[0]] < 8, a[1], -a[0]))
    plane = [axis for axis, _ in ranked if shape[axis] > 1][:2]
    side = round(CROP_PIXELS ** (1 / max(len(plane), 1)))
    crop_shape = [n if a == axes.channel else min(n, side) if a in plane else 1 for a, n in enumerate(shape)]
    grid = CropGrid.cover_array(shape, crop_shape)
    return normalise_observation(grid.stack_crops(observation, grid.select_quasi_randomly(max_count)))


def _measure_texture(x: Array, sigma: Array) -> Array:
    """Return the squared amplitude, in sigmas, of structure between 3 and 7 pixels wide."""
    smoothed = filters.smooth_box(x, 1)
    smoothed -= filters.smooth_box(smoothed, 2)
    smoothed /= sigma
    return np.minimum(np.square(smoothed, out=smoothed), 4, out=smoothed)


def _sample_systematically(order: Array, weights: Array, count: int) -> Array:
    """Return up to `count` distinct indices from `order`, with probabilities in proportion to `weights`."""
    if len(weights) > count:
        for _ in range(8):  # A weight that would be drawn twice is capped, and its excess goes to the others.
            weights = np.minimum(weights, weights.sum() / count)
        edges = np.cumsum(weights[order])
        order = order[np.searchsorted(edges, (np.arange(count) + 0.5) * edges[-1] / count)]
    return order[np.diff(order, prepend=-1) != 0]


def _orient_crops(crops: _Crops) -> _Crops:
    """Flip and transpose each 2-D crop by its first moments.

    A pilot's random numbers then meet the same pixels in a flipped image, so near ties select the same prior.
    """
    data, arrays = crops.data, list(crops)
    rows, columns = (
        (data.sum(axis, np.float64) * (np.arange(n) - (n - 1) / 2)).sum(-1)[..., None, None]
        for axis, n in zip((3, 2), data.shape[2:], strict=True)
    )
    for moment, axis in (rows, 2), (columns, 3):
        arrays = [np.where(moment < 0, np.flip(x, axis), x) for x in arrays]
    if data.shape[2] == data.shape[3]:
        arrays = [np.where(abs(rows) < abs(columns), x.swapaxes(2, 3), x) for x in arrays]
    return _Crops(*map(np.ascontiguousarray, arrays))


def _sample_textured_crops(crops: NormalisedData, count: int) -> _Crops:
    """Return `count` crops of the luminance and, if that has texture too, of the chrominance."""
    basis, frame_shape = filters.compute_dct_basis(crops.shape[0]), crops.shape[:2]
    data = mix_channels(basis, crops.data)
    sigma = np.sqrt(mix_channels(basis**2, crops.sigma**2))
    excluded = (crops.compute_residual_scales()[0] == 0).all(0, keepdims=True)
    if np.ptp(data) > HIGH_CONTRAST_SIGMAS * sigma.min():  # such a step is uninformative, and dominates the features
        is_step = filters.compute_local_range(data) > HIGH_CONTRAST_SIGMAS * sigma
        excluded = excluded | filters.dilate_box(is_step, 1, 1)
    texture = _measure_texture(data, sigma) - np.float32(WHITE_NOISE_TEXTURE[len(crops.spacing)])
    texture = (texture * ~excluded if excluded.any() else texture).reshape(*frame_shape, -1).mean(-1)
    channel_texture = np.maximum(texture.mean(1), 0)
    min_chrominance_texture = MIN_CHROMINANCE_TEXTURE * (channel_texture[0] + TEXTURE_OFFSET)
    use_chrominance = len(data) > 1 and channel_texture[1:].mean() > min_chrominance_texture
    texture = (texture if use_chrominance else texture[:1]).ravel()
    order, weights = np.argsort(texture, kind="stable"), np.maximum(texture, 0) + TEXTURE_OFFSET
    frames = np.unravel_index(_sample_systematically(order, weights, count), frame_shape)
    return _Crops(*(np.broadcast_to(array, crops.shape)[frames][None] for array in (data, sigma, excluded)))


def _prepare_pilot_data(candidates: NormalisedData, count: int) -> NormalisedData:
    crops = _sample_textured_crops(candidates, count)
    data, sigma, is_excluded = _orient_crops(crops) if len(candidates.spacing) == 2 else crops
    is_uniform = bool(np.abs(sigma - 1).max() < 1e-5)
    return NormalisedData(
        candidates.source, candidates.centre, candidates.unit, candidates.spacing, data, data,
        sigma=np.ones((1,) * data.ndim, data.dtype) if is_uniform else sigma,
        scale=None if is_uniform else sigma,
        missing=is_excluded if is_excluded.any() else None,
    )  # fmt: skip


def _compute_sparse_feature_maps(data: Array, residual: Array, sigma: Array, is_measured: Array) -> list[Array]:
    """Return maps whose means measure spots, faint regions and impulses in `data`, and sinusoids in `residual`."""
    axes = tuple(filters.get_spatial_axes(data))
    fine = filters.smooth_box(data, 1, 1)
    coarse = filters.smooth_box(fine, 2, 4)
    spots = ((fine - coarse) / sigma).clip(-2, 2) * is_measured
    regions = np.clip((coarse - coarse.mean(axes, keepdims=True)) / sigma, -0.5, 0.5)
    peaks, impulses = (
        (filters.compute_prominence(x[0], distance) / sigma).clip(0, limit) ** 2
        for x, distance, limit in ((fine, 4, 2), (data, 1, 8))
    )
    tapered = residual * make_sine_taper(data.shape[2:], residual.dtype)
    max_amplitude = np.abs(np.fft.rfftn(tapered, axes=axes, norm="ortho")).max(axes, keepdims=True)
    squares = spots**2
    skew = np.abs((squares * spots).mean(keepdims=True))
    return [skew, squares, squares**2, regions**2, peaks**2, impulses**2 / 100, np.log1p(max_amplitude)]


def _measure_image_weight(observation: Observation) -> float:
    """Return the weight of the networks of images: 1 on an image, and on a volume of unrelated slices."""
    shape, axes = observation.g.shape, observation.axes
    if (ndim := sum(shape[axis] > 1 for axis in axes.spatial)) != 3:
        return float(ndim == 2)
    sides = [
        n if a == axes.channel else min(n, VOLUME_CROP_SIDE) if a in axes.spatial else 1 for a, n in enumerate(shape)
    ]
    centre = tuple(slice((n - side) // 2, (n + side) // 2) for n, side in zip(shape, sides, strict=True))
    return estimate_spacing(normalise_observation(observation.crop(centre)))[1]


def extract_pilot_features(
    observation: Observation, crop_count: int, pilots: Sequence[ChainSettings], threads: int
) -> Array:
    """Describe the residuals and gradients of two pilot chains.

    The last five entries are the noise's skewness and correlation, and flags for channels, a signal and a non-image.
    """
    candidates = _stack_candidates(observation, CANDIDATES_PER_CROP * crop_count)
    crops = _prepare_pilot_data(candidates, crop_count)
    is_measured = np.ones(crops.shape, bool) if crops.missing is None else ~crops.missing
    measured_count = max(int(np.count_nonzero(is_measured)), 1)

    def compute_mean(x: Array) -> float:
        x = x if crops.missing is None and x.shape == crops.shape else x * is_measured
        return float(np.count_nonzero(x) if x.dtype == bool else x.sum()) / measured_count

    hard, soft = (
        average_chains(mask_high_contrast(crops, pilot.energy)[0], pilot, make_seed(0), threads) for pilot in pilots
    )
    features, residual_excess = [], []
    for estimate in (hard, soft):
        residual = ((crops.data - estimate) / crops.sigma).clip(-6, 6) * is_measured
        smoothed = filters.smooth_box(residual, 1)
        highpass = ((estimate - filters.smooth_box(estimate, 1)) / crops.sigma).clip(-4, 4)
        steps = filters.compute_local_range(estimate) / crops.sigma
        residual_excess.append(compute_mean(residual**2) - 1)
        maps = (
            smoothed**2,
            residual * highpass,
            np.abs(highpass),
            filters.smooth_box(smoothed, 2) ** 2,
            np.maximum(filters.smooth_box(residual**2, 1, 2) - 1.3, 0),
            *(steps > limit for limit in PILOT_STEP_SIGMAS),
        )
        features += [residual_excess[-1], *map(compute_mean, maps)]
    features += map(compute_mean, _compute_sparse_feature_maps(crops.data, residual, crops.sigma, is_measured))
    disagreement = compute_mean(np.clip((hard - soft) / crops.sigma, -6, 6) ** 2)
    hard_advantage = residual_excess[1] - residual_excess[0]
    features += [disagreement, hard_advantage, hard_advantage / (disagreement + 0.01), 1 - float(is_measured.mean())]
    noise_correlation = np.log(np.mean(candidates.power.equivalent_white_std))
    # The pilots take the noise as Gaussian, so the tail of a skewed one resembles spots.
    noise_skew = np.minimum(np.abs(candidates.compute_working_response(candidates.data).skew), MAX_SKEW).mean()
    flags = len(candidates.data) > 1, len(crops.spacing) == 1, 1 - _measure_image_weight(observation)
    return np.append(np.sign(features) * np.sqrt(np.abs(features)), (noise_skew, noise_correlation, *flags))


def extract_small_image_features(observation: Observation, crop_count: int) -> Array:
    """Describe an image of one crop without chains: its detail at each scale, and the sharpness of its edges."""
    crops = _sample_textured_crops(_stack_candidates(observation, 1), crop_count)
    fine = filters.smooth_box(crops.data, 1)
    coarse = filters.smooth_box(fine, 2)
    bands = (crops.data - fine) / 2, fine - coarse, coarse - filters.smooth_box(coarse, 4)
    ranges = filters.compute_local_range(fine) / 2, filters.compute_local_range(coarse)
    details = np.array([*bands, *ranges]) / crops.sigma
    details = details[:, ~crops.is_excluded] if crops.is_excluded.any() else details.reshape(len(details), -1)
    fractions = (np.abs(details)[:, None] > SMALL_IMAGE_STEP_SIGMAS[:, None]).sum(-1) / max(details.shape[1], 1)
    at_edges = details[:3, details[3] > 1].clip(-20, 20)
    products = np.einsum("ik,jk->ij", at_edges, at_edges)
    finest_energy = 4 * products[0, 0] - 8 / 9 * at_edges.shape[1]  # less that of white noise
    sharpness = np.array([finest_energy, 2 * products[0, 1], *products[2, 1:]]) / (products[1, 1] + 3)
    sizes = crops.data[0, 0].size, (details.shape[1] + 1) / crops.data.size
    return np.concatenate([np.sqrt(fractions).ravel(), np.arcsinh(sharpness), np.log(sizes)])
