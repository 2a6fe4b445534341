"""Recognise a series of magnitudes, such as diffusion MRI, whose weak signals lie on a Rician noise floor."""

from dataclasses import replace

import numpy as np

from hsa._base.checks import Array
from hsa._data.observation import Observation
from hsa._estimation.missing_parameters import estimate_missing_parameters
from hsa._estimation.sentinels import SENTINEL_KEYWORDS, get_certain_nodata
from hsa.noise import Noise, Rician

MAX_SAMPLE_SIZE = 2**18
LOW_VALUE_SIGMAS = 0.6  # below it, the density of a magnitude is proportional to the value
MIN_LOW_VALUE_COUNT = 100
# Of the low values, a linear density has a quarter in their lower half. Clipped, rectified and exponential values have
# half or more there.
MAX_LOWER_HALF_FRACTION = 0.35
# Between the quantiles of the values, the std of a magnitude rises by 1.53 at most. That of counts and speckle has no
# limit.
STD_QUANTILES, MAX_STD_RATIO = (0.1, 0.99), 1.8


def _has_linear_density_at_zero(values: Array, sigma: float) -> bool:
    low_count = np.count_nonzero(values < LOW_VALUE_SIGMAS * sigma)
    lower_half_count = np.count_nonzero(values < LOW_VALUE_SIGMAS * sigma / 2)
    return bool(low_count >= MIN_LOW_VALUE_COUNT and 0 < lower_half_count < MAX_LOWER_HALF_FRACTION * low_count)


def select_rician_model(noise: Noise, observation: Observation) -> Noise:
    """Return a Rician model in place of the estimated `noise` if the values approach 0 as only magnitudes do."""
    g, mask = observation.g, observation.mask
    sampled = slice(None, None, -(-g.size // MAX_SAMPLE_SIZE) | 1)
    values = g.flat[sampled].astype(np.float64)
    is_measured = ~np.isnan(values) & (values != get_certain_nodata(noise))
    values = values[is_measured if mask is None else is_measured & ~np.broadcast_to(mask, g.shape).flat[sampled]]
    if len(values) < MIN_LOW_VALUE_COUNT or values.min() < 0:
        return noise
    dark_std, bright_std = (
        float(np.median(noise.std(np.full((1,) * g.ndim, intensity))))
        for intensity in np.quantile(values, STD_QUANTILES)
    )
    if not (bright_std < MAX_STD_RATIO * dark_std and _has_linear_density_at_zero(values, bright_std)):
        return noise
    shared = {name: getattr(noise, name) for name in ("variation", "spikes", *SENTINEL_KEYWORDS)}
    return replace(estimate_missing_parameters(Rician(), observation), **shared)
