"""The policy of denoising: the chains and the network that an effort pays for."""

import functools
import math

from hsa._data.observation import Observation
from hsa._solvers.chain_mean import ChainSettings
from hsa._stages.denoising import Denoising
from hsa._stages.network import NetworkSettings
from hsa._stages.residual import PEAK_DISTANCES, ResidualTests
from hsa.priors import Prior, Tuned, named
from hsa.priors._schedule import MIN_SWEEP_COUNT

# The quick and the full networks take about as long as 10 and 30 sweeps of "hard_edges".
MIN_QUICK_NETWORK_EFFORT, MIN_FULL_NETWORK_EFFORT = 0.025, 0.35
MIN_REFINEMENT_EFFORT = 1  # until it replaces a pass, only images that repeat are refined
MAX_EFFORT_WITHOUT_SELECTION = 0.05  # selection would cost more than it gains
LOW_EFFORT_PRIOR = "depth"  # its chain converges fastest
VOLUME_CHAIN_FRACTION = 0.6  # of the sweeps in an image: each voxel has more neighbours, so the chain converges sooner


def is_builtin_prior(prior: Prior) -> bool:
    return isinstance(prior, Tuned) or prior == named("pairs")


def get_prior_name(prior: Prior) -> str:
    """Return the name of a built-in prior."""
    return prior.name if isinstance(prior, Tuned) else "pairs"


def count_spatial_axes(observation: Observation) -> int:
    """Return the number of spatial axes that are longer than one pixel."""
    return sum(observation.g.shape[axis] > 1 for axis in observation.axes.spatial)


def compute_repetition_count(effort: float) -> int:
    """Return the number of independent runs to average: 1 up to `effort=1.1`, then one more per unit of `effort`."""
    return max(1, math.ceil(effort - 0.1))


def plan_chains(prior: Prior, effort: float, min_sweep_count: int = MIN_SWEEP_COUNT) -> ChainSettings:
    """An `effort` above 1 adds chains, as longer ones gain nothing."""
    chain_count = compute_repetition_count(effort)
    energy, schedule = prior.select_annealing(effort / chain_count)
    sweep_count = max(min_sweep_count, round(schedule.sweep_count * (effort / chain_count)))
    return ChainSettings(energy, schedule, sweep_count, chain_count)


def _compute_min_sweep_count(relative_effort: float) -> int:
    return max(MIN_SWEEP_COUNT // 2, round(MIN_SWEEP_COUNT * min(relative_effort, 1)))


def plan_chain_before_network(prior: Prior, effort: float, ndim: int) -> ChainSettings:
    """The chain is shorter than one that stands alone, as the network does the remaining work in less time."""
    effort = min(effort, 1)
    min_sweep_count = _compute_min_sweep_count(effort / (2 * MAX_EFFORT_WITHOUT_SELECTION))
    if isinstance(prior, Tuned):
        effort *= VOLUME_CHAIN_FRACTION if ndim == 3 else 1
        effort *= min(prior.schedule.sweeps_before_network / prior.schedule.sweep_count, 1)
        if prior.schedule.pattern == "C":  # it moves no edges
            min_sweep_count = 2 if ndim == 2 else 4
    return plan_chains(prior, effort, min_sweep_count)


def is_pass_replaced_by_refinement(effort: float, ndim: int) -> bool:
    """Refinement takes about as long as a pass, and gains more."""
    return ndim == 2 and compute_repetition_count(effort) > 1


def plan_network(prior: Prior, effort: float, ndim: int) -> NetworkSettings | None:
    if ndim == 1 or not is_builtin_prior(prior):
        return None
    name = get_prior_name(prior)
    pass_count = compute_repetition_count(effort) - is_pass_replaced_by_refinement(effort, ndim)
    if effort >= MIN_FULL_NETWORK_EFFORT and ndim == 3:
        return NetworkSettings("volume", "volume", name, True, pass_count, reads_adjacent_slices=True)
    if effort >= MIN_FULL_NETWORK_EFFORT:
        # Trained together, the small errors of plain scenes outweigh what photographs teach. A photograph's
        # chrominance has little detail that its luminance lacks, so a smaller network is enough for it.
        luminance, chrominance = ("photo", "colour") if name == "photo" else ("scene", "scene")
        return NetworkSettings(luminance, chrominance, name, True, pass_count)
    if ndim == 2 and effort >= MIN_QUICK_NETWORK_EFFORT:
        return NetworkSettings("quick", "quick", name, False, pass_count)
    return None


@functools.lru_cache(maxsize=64)
def plan_denoising(prior: Prior, effort: float, ndim: int) -> Denoising:
    network = plan_network(prior, effort, ndim)
    if network is None:
        chain = plan_chains(prior, effort, _compute_min_sweep_count(effort / MIN_QUICK_NETWORK_EFFORT))
    else:
        chain = plan_chain_before_network(prior, effort, ndim)
    if not is_builtin_prior(prior):
        return Denoising(chain, network, None)
    # A chain lowers every peak. In an image, the network restores all but single pixels, which it lowers in a lattice.
    tests = ResidualTests(len(PEAK_DISTANCES) if network is None or ndim == 3 else 1)
    slice_network = plan_network(prior, effort, 2) if network and ndim == 3 else None
    refinement = NetworkSettings("refinement", "refinement", get_prior_name(prior), False, 1, reads_patch_groups=True)
    return Denoising(
        chain,
        network,
        tests,
        slice_network,
        refinement if ndim == 2 and effort >= MIN_REFINEMENT_EFFORT else None,
        refines_only_repetition=not is_pass_replaced_by_refinement(effort, ndim),
        is_adaptive=True,
    )
