"""Resolve the noise model and the prior of a channel group once, so that they can be both used and reported."""

from argparse import Namespace
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

import hsa
from hsa._base.checks import is_lazy
from hsa._base.seeds import make_seed
from hsa._data.observation import Observation, build_observation
from hsa._pipeline.arguments import resolve_noise_model, resolve_prior
from hsa._pipeline.plan import Options, Plan, make_plan
from hsa._platform.runtime import resolve_thread_count
from hsa._tiling.sample import is_sampled_series, resolve_from_sample, sample_observation
from hsa.noise import Gaussian, Noise, Poisson
from hsa.priors import NAMES, named

from ..files import Image
from .channel_groups import ChannelGroup
from .psf import build_psf_option

_MEDIAN_SAMPLE_PIXELS = 100_000  # approximate


@dataclass(frozen=True)
class ResolvedInputs:
    """A channel group with all arguments resolved."""

    group: ChannelGroup
    data: Any  # the group's, without duplicate channels
    options: dict[str, Any]  # the keyword arguments that `restore` and `posterior` share
    sigma: float  # the median over the group

    def build_plan(self, estimate: str) -> Plan:
        """Return the plan that `restore` makes for `estimate`, or that `posterior` makes for "posterior"."""
        arguments = dict(self.options)
        prior, effort, strength, fill = (arguments.pop(name) for name in ("prior", "effort", "strength", "fill"))
        seed, threads = make_seed(arguments.pop("rng")), resolve_thread_count(arguments.pop("workers"))
        options = Options(prior, seed, effort, strength, estimate, fill, threads)
        return make_plan(options, build_observation(self.data, **arguments), is_lazy=is_lazy(self.data))

    def __str__(self) -> str:
        prior = self.options["prior"]
        name = next((name for name in NAMES if named(name) is prior), prior)
        sigma_text = (
            f"sigma {self.sigma:.3g}"
            if _is_noise_specified(self.options["noise"])
            else "sigma estimated block by block"
        )
        return ", ".join([str(self.group), sigma_text, *_describe_removals(self.options["noise"]), f"prior {name}"])


def _describe_removals(noise: Noise | None) -> list[str]:
    """Return a phrase for each thing that a restoration under `noise` removes, beyond ordinary noise."""
    if noise is None:
        return []
    phrases = [
        f"{name} stripes of {np.max(offsets):.3g} removed"
        for name, offsets in (("row", noise.row_offsets), ("column", noise.column_offsets))
        if np.any(offsets)
    ]
    if noise.impulses:
        extent = "" if noise.impulse_weight == 1 else f" by {noise.impulse_weight:.0%}"
        phrases.append(f"impulses of {' and '.join(f'{value:g}' for value in noise.impulses)} removed{extent}")
    return phrases


def resolve_inputs(group: ChannelGroup, image: Image, flags: Namespace) -> ResolvedInputs:
    assert group.axes is not None
    psf_option = build_psf_option(group, image, flags)
    distinct = _drop_duplicate_channels(group, flags, psf_option.get("psf"))
    geometry: dict[str, Any] = distinct.geometry | {"spacing": group.axes.spacing} | psf_option
    noise = _build_specified_noise(distinct, image, flags, psf_option.get("psf"))
    observation = build_observation(distinct.data, noise=noise, **geometry)
    if is_lazy(distinct.data) or is_sampled_series(observation):
        sample, shape = _load_sample(observation), distinct.data.shape
        estimated, prior = resolve_from_sample(
            sample, shape, flags.prior, flags.effort, flags.workers, not _is_noise_specified(noise)
        )
        noise = estimated or noise
    else:
        sample = resolve_noise_model(observation)
        noise = sample.noise
        prior = resolve_prior(flags.prior, sample, flags.effort, resolve_thread_count(flags.workers))
    options = {name: getattr(flags, name) for name in ("strength", "effort", "fill", "rng", "workers")}
    options |= geometry | {"noise": noise, "prior": prior, "init": distinct.maps.get("init")}
    return ResolvedInputs(group, distinct.data, options, _compute_median_sigma(sample))


def _load_sample(observation: Observation) -> Observation:
    if not is_lazy(observation.g):
        return resolve_noise_model(sample_observation(observation))
    from hsa._tiling.dask import load_sample

    return load_sample(observation)


def _is_noise_specified(noise: Noise | None) -> bool:
    return noise is not None and noise.is_complete


def _compute_median_sigma(sample: Observation) -> float:
    spatial = sample.axes.spatial
    step = max(1, int((sample.g.size / _MEDIAN_SAMPLE_PIXELS) ** (1 / len(spatial))))
    subsample = sample.crop(tuple(slice(None, None, step if axis in spatial else 1) for axis in range(sample.g.ndim)))
    intensities = np.asarray(subsample.g, float)
    is_valid = np.isfinite(intensities) & ~np.asarray(False if subsample.mask is None else subsample.mask)
    sigmas = np.broadcast_to(subsample.noise.std(np.where(is_valid, intensities, 0)), intensities.shape)[is_valid]
    return float(np.median(sigmas)) if sigmas.size else 0.0


def compute_group_sigma(group: ChannelGroup, noise: Noise) -> float:
    """Return the median sigma over `group`, or over a sample of it if it is a Dask array."""
    observation = build_observation(group.data, noise=noise, **group.geometry)
    return _compute_median_sigma(_load_sample(observation) if is_lazy(group.data) else observation)


def _build_specified_noise(group: ChannelGroup, image: Image, flags: Namespace, psf: Any) -> Noise | None:
    """Return the noise model that the flags and the file's bit depth specify, or None if it is to be estimated."""
    noise, sigma = flags.noise, group.maps.get("sigma", flags.sigma)
    if image.reduced and sigma != 0:  # Downsampling has changed its noise.
        noise = sigma = None
    if sigma is not None:
        noise = Gaussian(sigma)
    if flags.clip is not None or image.max_value is not None:
        if noise is None:
            noise = replace(hsa.estimate_noise(group.data, psf=psf, **group.geometry), clip=None)
            noise = noise if flags.clip is None else replace(noise, clip_weights=(1, 1))
        default_clip = (None if isinstance(noise, Poisson) else 0, image.max_value)
        noise = replace(noise, clip=flags.clip or noise.clip or default_clip)
    return noise


def _drop_duplicate_channels(group: ChannelGroup, flags: Namespace, psf: Any) -> ChannelGroup:
    """Keep one channel of a grey image that is stored as RGB, as noise that channels share looks like signal."""
    assert group.axes is not None
    axis = group.axes.channel
    if axis is None or is_lazy(group.data):
        return group
    first_channel = (slice(None),) * axis + (slice(1),)
    arrays = [group.data, *group.maps.values()]
    parameters = [psf, *(flags.noise.get_parameters().values() if flags.noise else ())]
    if any(np.ndim(value) == group.data.ndim and np.shape(value)[axis] > 1 for value in parameters):
        return group
    if not all((array == array[first_channel]).all() for array in arrays):
        return group
    return replace(
        group, data=group.data[first_channel], maps={name: array[first_channel] for name, array in group.maps.items()}
    )
