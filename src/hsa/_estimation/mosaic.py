"""The hypothesis that the data is a colour mosaic of period 2."""

import numpy as np

from hsa._estimation.arithmetic import TINY, compute_median
from hsa._estimation.evidence import compare_medians, weigh_evidence
from hsa._estimation.patch_statistics import PatchStatistics

# The power at the Nyquist frequency, over that just below plus that of the noise. Between these medians, separate
# planes begin to restore better than the whole.
MOSAIC_POWER_RATIO, NON_MOSAIC_POWER_RATIO, POWER_RATIO_LOG_STD = 100.0, 0.5, 1.0

_ROWS, _COLUMNS = np.array([[0, -1, -1], [0, -2, -2]]), np.array([[-1, 0, -1], [-2, 0, -2]])


def weigh_mosaic(statistics: PatchStatistics) -> float:
    """Return the `mosaic` blend weight. A pattern of period 2 shows only in the last DCT coefficient along an axis."""
    coefficients, present = statistics.coefficients, statistics.usable | statistics.blank
    if min(coefficients.shape[:2]) < 4 or len(statistics.intensity) > 1:
        return 0.0
    nyquist, adjacent = np.abs(coefficients[_ROWS, _COLUMNS][:, :, present])
    # A Bayer pattern alternates equally along both axes. A constant excess along one axis is stripes.
    excess = compute_median(nyquist[0]) - compute_median(nyquist[1])
    nyquist[0 if excess > 0 else 1] -= abs(excess)
    noise_power = np.exp(statistics.radial_bins[3:5].sum(0) / 2)[present] + TINY  # away from the pattern and signal
    # A pattern of period 4, such as a dither, has a line at the Nyquist frequency too, and others at half of it.
    half = tuple(slice(n // 2 - 1, n // 2 + 2) for n in coefficients.shape[:2])
    noise_power = np.maximum(noise_power, (coefficients[half][:, :, present] ** 2).mean((0, 1)))
    ratio = compute_median((nyquist**2).sum(0) / ((adjacent**2).sum(0) + 3 * noise_power))
    return weigh_evidence(compare_medians(ratio, MOSAIC_POWER_RATIO, NON_MOSAIC_POWER_RATIO, POWER_RATIO_LOG_STD))
