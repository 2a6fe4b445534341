"""The low-rank model of a series: principal components of the whole block, and of small patches of their residual.

Gains follow the spiked covariance model, and fall continuously to 0 at the Marchenko-Pastur edge of the noise.
M. Gavish and D. Donoho, "Optimal shrinkage of singular values", 2017.
"""

import itertools
import math
from typing import NamedTuple

import numpy as np

from hsa._base import filters
from hsa._base.checks import Array
from hsa._platform.concurrency import map_concurrently
from hsa._platform.matrices import find_leading_eigenvectors, multiply_matrices, orthonormalise_rows
from hsa._stages.series.fusion import Candidate, Denoiser, Samples, add_detail

MAX_RANK, ITERATION_COUNT = 32, 24
MIN_LEADING_COUNT, FRAMES_PER_LEADING_COMPONENT = 2, 4  # the weaker components get the quick denoiser
MAX_PATCH_RANK, PATCH_ITERATION_COUNT = 4, 6
PATCH_SIDES = {1: 32, 2: 8, 3: 4}  # by the number of spatial axes
MAX_CONCURRENT_TILINGS = 4  # each holds several copies of the block
PATCH_EDGE_MARGIN = 1.02  # on the edge's singular value, which the noise of a small matrix often exceeds
PROFILE_NOISE_FACTOR = 1.3  # allows for the sampling error of a local mean of the power
STEP_Z_RANGE = (3.0, 5.0)  # of the difference of adjacent frames, over which a profile keeps both values
PATCH_SKEW_RANGE = (0.7, 1.4)  # over which patches fade out, as one large value passes for a component
MIN_MEASURED_FRACTION = 0.05
FULL_WEIGHT_GAIN = 0.5  # below it, a component fades out
DEVIATION_FACTOR = 2.0  # on the expected squared sine between the first profile and the true one
CONSTANT_FRACTION_RANGE = (0.02, 0.1)  # of a constant profile's energy, over which a component fades in
SMOOTH_BANDWIDTH_DIVISOR = 4  # a second pass keeps this fraction of the frequencies along the series


class Components(NamedTuple):
    """The data is `offset + frame_std * (mix_frames(profiles.T, images) + residual)`."""

    images: Array  # (channels, rank, *spatial)
    variance: Array  # of the noise in `images`
    profiles: Array  # (rank, frames), orthonormal
    gain: Array  # (rank,): the squared cosine between each profile and the true one
    weight: Array  # (rank,): of each component in the restoration
    signal_fraction: Array  # (rank,): of each image's variance
    offset: Array  # for each channel and frame
    frame_std: Array
    precision: Array  # of each pixel, after division by `frame_std`

    def compute_linear_estimate(self) -> Array:
        synthesis = self.profiles.T * self.gain * self.signal_fraction
        return self.offset + self.frame_std * mix_frames(synthesis, self.images)


def mix_frames(matrix: Array, x: Array) -> Array:
    return multiply_matrices(matrix, x.reshape(*x.shape[:2], -1)).reshape(len(x), len(matrix), *x.shape[2:])


def _shrink_profiles(profiles: Array, noise_variance: Array) -> tuple[Array, Array]:
    """Apply an empirical Wiener filter to each row of `profiles`, whose noise is white, except at significant steps.

    Also return the fraction of each row's degrees of freedom that is kept.
    """
    if profiles.shape[1] == 1:
        return profiles, np.ones(len(profiles))
    basis = filters.compute_dct_basis(profiles.shape[1])[1:]  # The mean is kept, and says nothing about the rest.
    coefficients = np.einsum("kt,ft->kf", profiles, basis)
    power = filters.smooth_box(coefficients[None] ** 2, 1, 2)[0]
    noise_power = PROFILE_NOISE_FACTOR * noise_variance[:, None]
    gain = np.maximum(power - noise_power, 0) / (power + 1e-30)
    smooth = profiles.mean(1, keepdims=True) + np.einsum("kf,ft->kt", gain * coefficients, basis)
    step_z = np.pad(np.abs(np.diff(profiles)) / np.sqrt(2 * noise_variance[:, None]), [(0, 0), (1, 1)])
    step_weight = np.interp(np.maximum(step_z[:, 1:], step_z[:, :-1]), STEP_Z_RANGE, (0, 1))
    # The square root allows for the dependence of a gain on its coefficient.
    kept_fraction = (1 + np.sqrt(gain).sum(1)) / profiles.shape[1]
    return smooth + step_weight * (profiles - smooth), kept_fraction + step_weight.mean(1) * (1 - kept_fraction)


def _include_constant_profile(profiles: Array, gain: Array, constant: Array) -> tuple[Array, Array]:
    """Return orthonormal profiles that span `constant` too, and the weight of each in the restoration.

    A faint, smooth scene lies below the edge of the noise's eigenvalues, but a denoiser finds it in the mean frame.
    """
    constant = constant / np.sqrt((constant**2).sum())
    if len(profiles):
        # James and Stein's shrinkage of the first profile, by the part of its deviation that sampling error explains.
        deviation = profiles[0] - (cosine := (profiles[0] * constant).sum()) * constant
        shrinkage = min(DEVIATION_FACTOR * (1 - gain[0]) / (1 - cosine**2 + 1e-12), 1 - 1e-6)
        profiles = orthonormalise_rows(np.vstack([profiles[0] - shrinkage * deviation, profiles[1:]])[None])[0]
    cosines = (profiles * constant).sum(1)
    weight = np.minimum(np.maximum(gain / FULL_WEIGHT_GAIN, cosines**2 / CONSTANT_FRACTION_RANGE[1]), 1)
    remainder = constant - (cosines[:, None] * profiles).sum(0)
    if (fraction := (remainder**2).sum()) <= CONSTANT_FRACTION_RANGE[0]:
        return profiles, weight
    remainder_weight = np.interp(fraction, CONSTANT_FRACTION_RANGE, (0, 1))
    return np.vstack([profiles, remainder / np.sqrt(fraction)]), np.append(weight, remainder_weight)


def find_components(samples: Samples) -> Components:
    """Return the principal components along the series that exceed the noise, and what they omit of the mean frame."""
    data, variance = samples.data, samples.variance
    frame_count, spatial_axes = data.shape[1], tuple(filters.get_spatial_axes(data))
    # Scaling rows and columns keeps the rank, and gives the noise the spectrum of white noise.
    frame_variance = (variance / variance.mean(1, keepdims=True)).mean((0, *spatial_axes), keepdims=True)
    pixel_variance = (variance / frame_variance).mean(1, keepdims=True)
    precision = 1 / pixel_variance
    offset = (data * precision).sum(spatial_axes, keepdims=True) / precision.sum(spatial_axes, keepdims=True)
    scaled = (data - offset) / np.sqrt(frame_variance)
    rows = np.moveaxis(scaled * np.sqrt(precision), 1, 0).reshape(frame_count, -1).astype(np.float64)
    covariance = multiply_matrices(rows, rows.T) / rows.shape[1]
    (values,), (vectors,) = find_leading_eigenvectors(covariance[None], MAX_RANK, ITERATION_COUNT)
    aspect = frame_count * samples.correlation_area / rows.shape[1]
    excess = np.maximum(values - 1 - aspect, 2 * math.sqrt(aspect))
    spike = (excess + np.sqrt(np.maximum(excess**2 - 4 * aspect, 0))) / 2
    gain = np.maximum(1 - aspect / spike**2, 0) / (1 + aspect / spike)
    signal_fraction = spike / (1 + spike)
    vectors, gain, signal_fraction = (x[gain > 1e-6] for x in (vectors, gain, signal_fraction))
    vectors, weight = _include_constant_profile(vectors, gain, 1 / np.sqrt(frame_variance.ravel().astype(np.float64)))
    gain, signal_fraction = (np.pad(x, (0, len(vectors) - len(x))) for x in (gain, signal_fraction))
    images, image_variance = mix_frames(vectors, scaled), mix_frames(vectors**2, variance / frame_variance)
    # Imputed pixels repeat the noise of the measured ones.
    image_variance /= np.maximum(mix_frames(vectors**2, samples.weight), MIN_MEASURED_FRACTION)
    return Components(
        images, image_variance, vectors, gain, weight, signal_fraction, offset, np.sqrt(frame_variance), precision
    )


def _sum_products(first: Array, second: Array) -> Array:
    """Return the inner product of each frame of `first` with each frame of `second`."""
    return np.einsum("cin,cjn->ij", *(x.reshape(*x.shape[:2], -1) for x in (first, second))).astype(np.float64)


def restore_components(
    components: Components, samples: Samples, denoise: Denoiser, denoise_quickly: Denoiser
) -> Candidate:
    """Denoise each component's image, refit its profile to that, and denoise the profile."""
    noisy, noise_variance, profiles, _, weight, _, offset, frame_std, precision = components
    count = max(MIN_LEADING_COUNT, profiles.shape[1] // FRAMES_PER_LEADING_COMPONENT)
    groups = (denoise, slice(count)), (denoise_quickly, slice(count, None))
    parts = [run(noisy[:, group], noise_variance[:, group]) for run, group in groups if len(profiles[group])]
    images, error_variance = (np.concatenate(arrays, 1) for arrays in zip(*parts, strict=True))
    residual = (samples.data - offset) / frame_std - mix_frames(profiles.T, noisy)
    energy = np.maximum(np.diag(_sum_products(images * precision, noisy)), 1)
    profiles = profiles + _sum_products(images * precision, residual) / energy[:, None]
    profiles, profile_fraction = _shrink_profiles(profiles, samples.correlation_area / energy)
    synthesis = profiles.T * weight
    offsets = (offset + samples.centre).reshape(offset.shape[:2])
    offset_variance = samples.correlation_area / precision.reshape(len(offsets), -1).sum(1, np.float64)
    scaled_offsets = (offsets - offsets.mean(1, keepdims=True)) / frame_std.ravel()
    smooth_offsets, offset_fraction = _shrink_profiles(scaled_offsets, offset_variance)
    change = (smooth_offsets - scaled_offsets).reshape(offset.shape)
    image = offset + frame_std * (change.astype(images.dtype) + mix_frames(synthesis, images))
    # The profiles and the offsets are fitted to each frame's own pixels. Smoothing them removes some of that noise, but
    # may remove as much signal, so only the covariance with the noise falls.
    leverage = images**2 * precision / energy.reshape(-1, *[1] * (images.ndim - 2))

    def compute_fit_variance(profile_weights: Array, offset_weight: float) -> Array:
        total = mix_frames(profile_weights[None], leverage) + offset_weight / images[0, 0].size
        return np.minimum(total * samples.correlation_area, 1).astype(images.dtype) * samples.variance

    variance = frame_std**2 * mix_frames(synthesis**2, error_variance)
    mean_variance, variance_of_mean = (
        mix_frames(x[None], error_variance) for x in ((synthesis**2).mean(0), synthesis.mean(0) ** 2)
    )
    shared_variance = variance * (variance_of_mean / (mean_variance + 1e-30))
    covariance = variance + compute_fit_variance(profile_fraction, float(offset_fraction.mean()))
    return Candidate(image, covariance, variance + compute_fit_variance(np.ones(len(profiles)), 1), shared_variance)


def _shrink_matrices(matrices: Array, noise_power: float) -> tuple[Array, Array]:
    """Return the optimal low-rank estimate of each matrix, and each row's covariance with the noise."""
    _, row_count, column_count = matrices.shape
    wide = matrices if row_count <= column_count else matrices.mT  # whose Gram matrix is the smaller one
    values, vectors = find_leading_eigenvectors(multiply_matrices(wide, wide.mT), MAX_PATCH_RANK, PATCH_ITERATION_COUNT)
    if wide is not matrices:
        vectors = multiply_matrices(vectors, wide) / np.sqrt(np.maximum(values, 1e-9))[..., None]
    values = np.maximum(values / (noise_power * PATCH_EDGE_MARGIN**2), 1e-9)
    excess = np.maximum(values - row_count - column_count, 0) / values
    gain = np.sqrt(np.maximum(excess**2 - 4 * row_count * column_count / values / values, 0))
    estimate = multiply_matrices((gain[..., None] * vectors).mT, multiply_matrices(vectors, matrices))
    total = gain * (1 + math.sqrt(4 * row_count * column_count) / (row_count + column_count) * (1 - gain))
    return estimate, np.einsum("bk,bki->bi", total, vectors**2 + 1 / column_count)


def _shrink_patches(z: Array, noise_power: float, threads: int) -> tuple[Array, Array]:
    """Shrink the matrix of pixels by frames in each of the half-overlapping patches, and blend the estimates."""
    shape, ndim = z.shape[2:], z.ndim - 2
    side, frame_count = PATCH_SIDES[ndim], z.shape[0] * z.shape[1]
    taper = 1 - np.abs(np.arange(side, dtype=z.dtype) + 0.5 - side / 2) / (side / 2)  # overlapping ones sum to 1
    window = math.prod(np.ix_(*[taper] * ndim), start=np.ones((), z.dtype)).reshape(-1, 1)
    order = (*range(1, 2 * ndim, 2), *range(2, 2 * ndim + 1, 2), 0)

    def shrink_tiling(shifts: tuple[int, ...]) -> list[Array]:
        padding = [(shift, -(n + shift) % side) for shift, n in zip(shifts, shape, strict=True)]
        padded = np.pad(z.reshape(frame_count, *shape), [(0, 0), *padding])
        patches = padded.reshape(frame_count, *(k for n in padded.shape[1:] for k in (n // side, side)))
        patches = np.ascontiguousarray(patches.transpose(order))
        estimate, covariance = _shrink_matrices(patches.reshape(-1, side**ndim, frame_count), noise_power)
        core = tuple(slice(shift, shift + n) for shift, n in zip(shifts, shape, strict=True))
        parts = ((part * window).reshape(*patches.shape[:-1], -1) for part in (estimate, covariance[..., None]))
        return [part.transpose(np.argsort(order)).reshape(-1, *padded.shape[1:])[:, *core] for part in parts]

    totals = [np.zeros((count, *shape), z.dtype) for count in (frame_count, 1)]
    tilings = list(itertools.product((0, side // 2), repeat=ndim))
    for parts in map_concurrently(shrink_tiling, tilings, min(threads, MAX_CONCURRENT_TILINGS)):
        for total, part in zip(totals, parts, strict=True):
            total += part
    return totals[0].reshape(z.shape), totals[1][None]


def add_local_components(candidate: Candidate, samples: Samples, threads: int) -> Candidate:
    """Add what is too local for the principal components: first at any frequency, and then what varies slowly."""
    std, frame_count = np.sqrt(samples.variance), samples.data.shape[1]
    weight = np.interp(np.abs(samples.skew), PATCH_SKEW_RANGE, (1, 0)).astype(std.dtype)
    z = weight * (samples.data - candidate.image) / std
    detail, covariance = _shrink_patches(z, samples.correlation_area, threads)
    if (bandwidth := frame_count // SMOOTH_BANDWIDTH_DIVISOR) > 1:
        basis = filters.compute_dct_basis(frame_count)[:bandwidth]
        slow, slow_covariance = _shrink_patches(mix_frames(basis, z - detail), samples.correlation_area, threads)
        detail += mix_frames(basis.T, slow)
        covariance += slow_covariance * (bandwidth / frame_count)
    return add_detail(candidate, weight * detail * std, weight * covariance * samples.variance)
