"""Plans for training examples, so that training runs the same stages and settings as `hsa.restore`."""

from dataclasses import replace

from hsa._base.seeds import make_seed
from hsa._data.observation import Observation
from hsa._pipeline.denoising_plan import get_prior_name
from hsa._pipeline.plan import Options, Plan, make_plan
from hsa._stages.denoising import Denoising
from hsa._stages.selection import select_prior
from hsa.priors import named


def plan_call(observation: Observation, prior: str | None, effort: float = 1) -> Plan:
    """`prior` is the name of a built-in prior, or None for "auto"."""
    return make_plan(Options(None if prior is None else named(prior), make_seed(0), effort), observation)


def get_denoising(observation: Observation, prior: str, effort: float = 1) -> Denoising:
    """Refinement is left out: it follows the stages that the other models select or calibrate."""
    method = plan_call(observation, prior, effort).method
    assert isinstance(method, Denoising)
    return replace(method, refinement=None)


def select_prior_name(observation: Observation, effort: float = 1) -> str:
    plan = plan_call(observation, None, effort)
    prior = plan.options.prior if plan.selection is None else select_prior(observation, plan.selection, 1)
    assert prior is not None
    return get_prior_name(prior)
