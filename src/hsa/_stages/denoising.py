"""Denoise: the chain's mean, then the network, the residual tests and the constraints."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from hsa._base import filters
from hsa._base.checks import Array
from hsa._base.progress import Progress, scale_progress
from hsa._base.seeds import Seed
from hsa._data.normalised import NormalisedData
from hsa._solvers.chain_mean import ChainSettings, compute_chain_mean
from hsa._stages.network import Estimate, NetworkSettings, apply_network
from hsa._stages.patch_groups import MIN_SIDE
from hsa._stages.repetition import weigh_repetition
from hsa._stages.residual import ResidualTests, restore_residual_signal
from hsa._stages.spacing import estimate_spacing
from hsa._stages.sparse_counts import blend_binned_counts

CHAIN_TIME_FRACTION = 0.4  # of a pass of the chain and the network, for progress reports


@dataclass(frozen=True)
class Denoising:
    chain: ChainSettings
    network: NetworkSettings | None
    residual_tests: ResidualTests | None
    slice_network: NetworkSettings | None = None  # in a volume, for slices that prove independent
    refinement: NetworkSettings | None = None  # corrects the mean of the passes
    refines_only_repetition: bool = False  # whether the refinement's weight is that of `weigh_repetition`
    is_adaptive: bool = False  # whether to estimate a volume's spacing, and restore sparse counts in bins


def average_passes(
    normalised: NormalisedData,
    settings: Denoising,
    seed: Seed,
    threads: int,
    progress: Progress = None,
    with_error: bool = False,
    slice_weight: float = 0,
) -> Estimate:
    """Run the chain and any network. Several passes are averaged, with `slice_weight` on `settings.slice_network`."""
    if settings.network is None:
        return Estimate(compute_chain_mean(normalised, settings.chain, seed, threads, progress), None)
    pass_count = settings.network.pass_count
    networks = (settings.network, 1 - slice_weight), (settings.slice_network, slice_weight)
    totals: list[Any] = [0, 0]
    for index in range(pass_count):
        report = scale_progress(progress, index / pass_count, CHAIN_TIME_FRACTION / pass_count)
        chain_mean = compute_chain_mean(normalised, settings.chain, seed.spawn_child(index), threads, report)
        for network, weight in networks:
            if network is not None and weight > 0:
                estimate: Any = apply_network(chain_mean, normalised, network, threads, index, with_error)
                if weight == pass_count == 1:
                    return estimate
                totals = [total + weight * part / pass_count for total, part in zip(totals, estimate, strict=True)]
    return Estimate(*totals)


def _refine_image(image: Array, normalised: NormalisedData, settings: Denoising, threads: int) -> Array:
    """`image` may be overwritten."""
    if settings.refinement is None or min(image.shape[2:]) < MIN_SIDE:
        return image
    if not settings.refines_only_repetition:
        return apply_network(image, normalised, settings.refinement, threads).image
    weights = weigh_repetition(image, normalised.sigma, threads)
    if frames := np.flatnonzero(weights).tolist():
        refined = apply_network(image, normalised, settings.refinement, threads, frames=frames).image
        image[:, frames] += weights[frames, None, None] * (refined - image[:, frames])
    return image


def estimate_image(
    normalised: NormalisedData,
    settings: Denoising,
    seed: Seed,
    threads: int,
    progress: Progress = None,
    with_error: bool = False,
) -> Estimate:
    """Return the estimate before the residual tests. Its error is that of the passes, which refinement only lowers."""
    spaced, slice_weight = estimate_spacing(normalised) if settings.is_adaptive else (normalised, 0)
    image, error = average_passes(spaced, settings, seed, threads, progress, with_error, slice_weight)
    image = _refine_image(image, normalised, settings, threads)
    if settings.is_adaptive:
        image = blend_binned_counts(image, normalised, lambda binned: denoise_image(binned, settings, seed, threads))
    return Estimate(image, error)


def postprocess_estimate(image: Array, normalised: NormalisedData, settings: Denoising, threads: int = 1) -> Array:
    """Run any residual tests, clip to the data's range and preserve the flux. `image` may be overwritten."""
    if settings.residual_tests is not None:
        image = restore_residual_signal(image, normalised, settings.residual_tests, threads)
    axes = tuple(filters.get_spatial_axes(image))
    np.clip(image, normalised.data.min(axes, keepdims=True), normalised.data.max(axes, keepdims=True), out=image)
    normalised.term.preserve_flux(normalised.measurements, image)
    return image


def denoise_image(
    normalised: NormalisedData, settings: Denoising, seed: Seed, threads: int, progress: Progress = None
) -> Array:
    return postprocess_estimate(
        estimate_image(normalised, settings, seed, threads, progress).image, normalised, settings, threads
    )
