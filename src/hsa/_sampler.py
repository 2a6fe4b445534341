"""The image engine for researchers: a chain with any prior, generator and schedule, and its energy."""

import threading
from typing import Any

import numpy as np

from hsa import acceptance as rules
from hsa import generators, schedules
from hsa._base.checks import Array
from hsa._base.seeds import make_seed
from hsa._base.units import attach_unit, get_unit
from hsa._data.containers import unwrap_array
from hsa._data.normalised import normalise_observation
from hsa._data.observation import Observation, build_observation, check_finite
from hsa._data.side_inputs import convert_side_input
from hsa._mcmc.chain import Chain
from hsa._mcmc.energy import compute_total_energy, is_feasible
from hsa._pipeline.arguments import check_in_memory, resolve_noise_model, resolve_prior
from hsa._platform import runtime
from hsa._platform.memory import translate_loader_errors
from hsa._solvers.chain_mean import compile_prior
from hsa.noise import Noise
from hsa.priors import Prior


def _resolve_inputs(observation: Observation, prior: Any, thread_count: int, caller: str) -> tuple[Observation, Prior]:
    if observation.g.size == 0:
        raise ValueError(f"{caller} needs at least one pixel, but g has shape {observation.g.shape}")
    observation = resolve_noise_model(check_in_memory(observation, caller))
    return observation, resolve_prior(prior, observation, 1.0, thread_count)


class Sampler:
    """A Markov chain over restorations `f` of `g`, whose stationary distribution is proportional to `exp(-U(f) / T)`.

    Parameters
    ----------
    g, sigma
        As in `restore`. `g` must be in memory.
    prior : str or hsa.priors.Prior
        The clique potentials of `U`: a prior, or a name that `restore` takes.
    generator : hsa.generators.Generator or callable, optional
        By default `Neighbour` in 5 sweeps of 7, `Likelihood` in one and `Reflect` in one.
        A function is taken as `hsa.generators.Custom`.
    acceptance : {"metropolis", "barker"}
        The acceptance rule.
    bit_generator : type, optional
        Any NumPy or randomgen bit generator class; by default `numpy.random.PCG64`.
    rng, workers, noise, mask, channel_axis, axes, spacing, init
        As in `restore`.

    Examples
    --------
    >>> import numpy as np, hsa
    >>> g = np.random.default_rng(0).normal(size=(32, 32))
    >>> sampler = hsa.Sampler(g, 1, prior=hsa.priors.Well(1, 3))
    >>> before = sampler.energy
    >>> sampler.run(hsa.schedules.geometric(3, 0.3, 0.99)).energy < before
    True
    """

    @translate_loader_errors()
    def __init__(
        self,
        g: Any,
        sigma: Any = None,
        *,
        prior: str | Prior,
        generator: Any = None,
        acceptance: str | rules.Rule = "metropolis",
        bit_generator: Any = None,
        rng: Any = 0,
        workers: int | None = None,
        noise: Noise | None = None,
        mask: Any = None,
        channel_axis: int | str | None = "auto",
        axes: Any = None,
        spacing: Any = None,
        init: Any = None,
    ) -> None:
        self.acceptance = rules.resolve(acceptance)
        if self.acceptance.name not in ("metropolis", "barker"):
            raise ValueError('acceptance must be "metropolis" or "barker" on images; a Family serves anneal and chains')
        self.generator = generators.resolve_generator(generator)
        seed, thread_count = make_seed(rng, bit_generator), runtime.resolve_thread_count(workers)
        observation = build_observation(g, sigma, noise, mask, channel_axis, axes, spacing, init)
        observation, self.prior = _resolve_inputs(observation, prior, thread_count, "Sampler")
        # The arrays are copied, as the caller may modify them while the sampler exists.
        normalised = normalise_observation(observation.map_arrays(np.array))
        self._unit = get_unit(g)
        self._run_lock = threading.RLock()  # the sweep releases the GIL, and streams are not thread-safe
        self._chain = Chain(
            normalised, compile_prior(self.prior, normalised), generators.resolve_cycle(self.generator),
            seed, thread_count, barker=self.acceptance.name == "barker",
        )  # fmt: skip

    def __repr__(self) -> str:
        return (
            f"<Sampler of shape {self._chain.normalised.source.g.shape} after {self._chain.sweep_count} sweeps: "
            f"prior={self.prior}, generator={self.generator}, acceptance={self.acceptance.name!r}>"
        )

    def run(self, temperatures: Any) -> Sampler:
        """Make one sweep, that is one proposal at every pixel, at each temperature.

        ``run(a)`` and then ``run(b)`` equals one run of both.

        Parameters
        ----------
        temperatures : array_like
            A 1-D schedule, such as those of `hsa.schedules`. A temperature of 0 is greedy descent.

        Returns
        -------
        Sampler
            This sampler.
        """
        with self._run_lock:
            self._chain.run(schedules.checked("temperatures", temperatures))
        return self

    @property
    def state(self) -> Array:
        """A copy of the current restoration, in the units of `g`. Missing pixels have values too."""
        return attach_unit(self._chain.normalised.denormalise(self._chain.get_state()), self._unit)

    @property
    def energy(self) -> float:
        """The energy `U` of the current state."""
        return compute_total_energy(self._chain.get_state(), self._chain.normalised, self._chain.prior)

    @property
    def acceptance_rate(self) -> float:
        """The fraction of all proposals so far that changed a free pixel; NaN before the first."""
        normalised = self._chain.normalised
        free_pixel_count = normalised.data.size - (0 if normalised.fixed is None else int(normalised.fixed.sum()))
        proposal_count = free_pixel_count * self._chain.sweep_count
        return self._chain.changed_count / proposal_count if proposal_count else float("nan")


@translate_loader_errors()
def energy(
    f: Any,
    g: Any,
    sigma: Any = None,
    *,
    prior: str | Prior,
    noise: Noise | None = None,
    mask: Any = None,
    channel_axis: int | str | None = "auto",
    axes: Any = None,
    spacing: Any = None,
) -> float:
    """Return `U(f)`: the data term plus the potentials of all cliques (Bilbro's equations 18 to 20).

    Parameters
    ----------
    f : array_like
        A restoration, with the shape and units of `g`. It may be NaN at missing pixels, whose cliques are then omitted.
    g, sigma
        As in `restore`. `g` must be in memory.
    prior : str or hsa.priors.Prior
        The clique potentials: a prior, or a name that `restore` takes.
    noise, mask, channel_axis, axes, spacing
        As in `restore`.

    Returns
    -------
    float
        Infinite if `f` differs from `g` where sigma is 0, or lies below the noise model's lowest intensity.

    Examples
    --------
    One pixel is a sigma from its data, and one pair lies at the bottom of the well:

    >>> import hsa
    >>> hsa.energy([0, 0, 8], [0, 2, 8], 2, prior=hsa.priors.Well(d=2, h=3))
    -2.5
    """
    observation = build_observation(g, sigma, noise, mask, channel_axis, axes, spacing)
    f = np.asarray(convert_side_input("f", f, unwrap_array("g", g), "intensity"))
    if f.shape != observation.g.shape:
        raise ValueError(f"f has shape {f.shape}, but g has shape {observation.g.shape}")
    check_finite("f", f, None)
    observation, prior = _resolve_inputs(observation, prior, runtime.resolve_thread_count(None), "energy")
    normalised = normalise_observation(observation, double=True)
    intensities = normalised.normalise(f)
    if np.any(np.isnan(intensities) if normalised.missing is None else np.isnan(intensities) & ~normalised.missing):
        raise ValueError("f is NaN at a pixel that is not missing")
    if not is_feasible(intensities, normalised):
        return np.inf
    return compute_total_energy(intensities, normalised, compile_prior(prior, normalised))
