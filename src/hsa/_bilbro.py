"""The practical algorithm of G. Bilbro, "Efficient generators in simulated annealing", TR-91/12."""

from typing import Any

import numpy as np

from hsa import generators, priors, schedules
from hsa._base.checks import Array
from hsa._base.units import convert_numbers
from hsa._data.containers import unwrap_array, wrap_array
from hsa._sampler import Sampler


def restore_bilbro(
    g: Any,
    sigma: Any,
    *,
    s: float | None = None,
    d: float | None = None,
    h: float = 3,
    t_initial: float = 3,
    t_final: float = 0.3,
    r: float = 0.99,
    rng: Any = 0,
    workers: int | None = None,
) -> Array:
    """Anneal with the likelihood as generator, and return the last state, as the paper does.

    The energy is `sum((f - g)**2) / (2 * sigma**2)` plus the well of equation 21 on each pair of 8 neighbours.
    The defaults are the paper's own at sigma 3, and do not depend on the units of `g`. `restore` has a lower error.

    Parameters
    ----------
    g, sigma
        As in `restore`.
    s : float, optional
        The generator's width in the units of `g`, by default sigma.
    d, h : float
        The well's width in the units of `g`, by default sigma, and its depth, a pure number.
    t_initial, t_final, r : float
        One sweep at each temperature ``t_initial * r**k`` above `t_final`.
    rng, workers
        As in `restore`.

    Returns
    -------
    array
        The last state, in the shape and units of `g`. Missing pixels are NaN.

    Examples
    --------
    >>> import numpy as np, hsa
    >>> truth = np.pad(np.full((32, 32), 10.0), 16)
    >>> g = truth + 3 * np.random.default_rng(0).normal(size=truth.shape)
    >>> float(np.mean(abs(hsa.restore_bilbro(g, 3) - truth) < 2)) > 0.98
    True
    """
    data = unwrap_array("g", g)
    s, d = convert_numbers("s", s, data.unit, "difference"), convert_numbers("d", d, data.unit, "difference")
    prior = priors.InSigmas(priors.Well(1, h)) if d is None else priors.Well(d, h)
    temperatures = schedules.geometric(t_initial, t_final, r)
    sampler = Sampler(g, sigma, prior=prior, generator=generators.Likelihood(s), rng=rng, workers=workers)
    f = np.asarray(sampler.run(temperatures).state)
    f[np.isnan(data.fill_missing(np.nan))] = np.nan
    return wrap_array(g, f)
