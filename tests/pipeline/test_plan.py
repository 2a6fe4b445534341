"""`make_plan` is pure, and follows the table of efforts in docs/architecture.md."""

import dataclasses

import numpy as np
import pytest

from hsa import priors
from hsa._base.seeds import make_seed
from hsa._data.observation import build_observation
from hsa._pipeline.plan import Options, make_plan
from hsa._solvers.lowest_energy import Minimisation
from hsa._solvers.posterior_chains import Sampling
from hsa._stages.deconvolution import Deconvolution
from hsa._stages.features import PRIORS
from hsa._stages.selection import Classification, CrossValidation

# The (luminance, chrominance) networks for each case.
MODELS = {
    "low effort": ("quick", "quick"),
    "photograph": ("photo", "colour"),
    "other": ("scene", "scene"),
    "volume": ("volume", "volume"),
}
SIGNAL, IMAGE, VOLUME = (500,), (200, 300), (20, 30, 40)
CUSTOM_PRIOR = priors.Well(5, 3)
PSF = np.ones((3, 3))


class ShapeOnlyArray:
    """It has no pixels, and any attempt to read them raises."""

    def __init__(self, array):
        self.shape, self.ndim, self.size = array.shape, array.ndim, array.size

    def __array__(self, *arguments, **options):
        raise AssertionError("the plan read pixels")


def plan_call(shape=IMAGE, prior=None, psf=None, **options):
    """Plan a call on an observation whose pixels cannot be read."""
    observation = build_observation(np.zeros(shape), 1, psf=psf)
    observation = dataclasses.replace(observation, g=ShapeOnlyArray(observation.g))
    prior = priors.named(prior) if isinstance(prior, str) else prior
    return make_plan(Options(prior, make_seed(0), **options), observation)


def get_models(plan):
    network = plan.method.network
    return network and (network.luminance_model, network.chrominance_model)


@pytest.mark.parametrize(
    ("options", "selection_type", "method_type"),
    [
        ({}, Classification, None),
        ({"psf": PSF}, CrossValidation, None),
        ({"psf": PSF, "prior": "photo"}, None, Deconvolution),
        ({"estimate": "map", "prior": "pairs"}, None, Minimisation),
        ({"estimate": "posterior", "prior": CUSTOM_PRIOR}, None, Sampling),
    ],
)
def test_the_arguments_alone_determine_the_plan(options, selection_type, method_type):
    plan = plan_call(**options)
    assert isinstance(plan.selection, selection_type or type(None))
    assert isinstance(plan.method, method_type or type(None))
    assert repr(plan) == repr(plan_call(**options))


def test_a_plan_and_its_settings_are_frozen():
    plan = plan_call(prior="photo")
    method = plan.method
    for settings in plan, plan.options, plan.grid, method, method.chain, method.network, method.residual_tests:
        with pytest.raises(dataclasses.FrozenInstanceError):
            setattr(settings, dataclasses.fields(settings)[0].name, None)


def test_resolving_auto_gives_the_plan_of_that_prior_and_leaves_the_original():
    plan = plan_call(effort=0.5)
    assert plan.replace_prior(priors.named("smooth")) == plan_call(prior="smooth", effort=0.5)
    assert plan.options.prior is None and plan.method is None


@pytest.mark.parametrize("options", [{}, {"psf": PSF}, {"estimate": "map"}, {"estimate": "posterior"}], ids=list)
@pytest.mark.parametrize("prior", [None, "photo", CUSTOM_PRIOR], ids=["auto", "built-in", "custom"])
def test_the_repr_has_one_line_for_each_field_and_no_addresses_or_arrays(prior, options):
    text = repr(plan_call(prior=prior, **options))
    lines = text.splitlines()[1:-1]
    assert {"prior", "method", "tiling", "threads"} <= {line.split("=")[0].strip() for line in lines}
    assert " at 0x" not in text and "array(" not in text


def test_the_repr_names_the_prior_the_sweeps_the_networks_and_the_threads():
    plan = plan_call(prior="photo", effort=3, threads=3)
    networks = "2 x " + "/".join(dict.fromkeys(MODELS["photograph"]))
    for expected in "'photo'", f"{plan.method.chain.sweep_count} sweeps", networks, "refinement", "threads=3":
        assert expected in repr(plan)


@pytest.mark.parametrize("prior", PRIORS)
@pytest.mark.parametrize(
    ("efforts", "max_sweep_count", "case"),
    [((0.001, 0.024), 6, None), ((0.025, 0.1, 0.34), 10, "low effort"), ((0.35, 1), 30, "full")],
)
def test_effort_sets_the_sweeps_and_the_network_for_an_image(efforts, max_sweep_count, case, prior):
    if case == "full":
        case = "photograph" if prior == "photo" else "other"
    for effort in efforts:
        plan = plan_call(prior=prior, effort=effort)
        assert get_models(plan) == MODELS.get(case)
        assert 2 <= plan.method.chain.sweep_count <= max_sweep_count and plan.method.chain.chain_count == 1


@pytest.mark.parametrize("effort", [2, 5])
def test_effort_above_1_adds_refinement_and_then_repeats_the_default_pass(effort):
    default, repeated = (plan_call(prior="hard_edges", effort=x).method for x in (1, effort))
    assert repeated.network == dataclasses.replace(default.network, pass_count=effort - 1)
    assert repeated.refinement == default.refinement and repeated.refinement.reads_patch_groups
    assert default.refines_only_repetition and not repeated.refines_only_repetition
    assert repeated.chain.sweep_count == default.chain.sweep_count


def test_a_low_effort_skips_selection():
    plan = plan_call(effort=0.05)
    assert plan.options.prior == priors.named("depth")
    assert plan_call(effort=0.06).options.prior is None


def test_auto_substitutes_depth_for_photo_before_the_low_effort_network():
    low, full = (plan_call(effort=effort).selection.prior_names for effort in (0.34, 0.35))
    assert "photo" in full and list(low) == ["depth" if name == "photo" else name for name in full]


@pytest.mark.parametrize(
    ("shape", "effort", "case"),
    [(VOLUME, 0.34, None), (VOLUME, 0.35, "volume"), (SIGNAL, 0.1, None), (SIGNAL, 4, None)],
)
def test_a_volume_gets_only_the_full_network_and_a_signal_none(shape, effort, case):
    assert get_models(plan_call(shape, "photo", effort=effort)) == MODELS.get(case)


def test_a_custom_prior_gets_the_chain_alone():
    method = plan_call(prior=CUSTOM_PRIOR).method
    assert method.network is None and method.residual_tests is None
