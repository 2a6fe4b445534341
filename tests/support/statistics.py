"""A range check on a sample mean whose tolerance does not grow with the sample's variance."""

import numpy as np

TOLERANCE = 3  # standard errors
MAX_STANDARD_ERROR_RATIO = 4  # of the sample's own standard error to the specified one; samples have as few as 4 values


def is_mean_in_range(values, low, high=np.inf, *, standard_error):
    """Return whether the mean of `values` is within `TOLERANCE * standard_error` of [low, high].

    `standard_error` is that of a correct implementation. A sample that scatters far more than that fails.
    """
    sample_error, margin = np.std(values, ddof=1) / np.sqrt(len(values)), TOLERANCE * standard_error
    return sample_error < MAX_STANDARD_ERROR_RATIO * standard_error and low - margin < np.mean(values) < high + margin
