"""The network stage: its slices, channels and windows, and the gain of the built-in weights over the chain."""

import numpy as np
import pytest
from scipy import ndimage
from support.images import add_gaussian_noise, compute_psnr_gain, compute_rms

import hsa
from hsa._base.seeds import make_seed
from hsa._data.normalised import normalise_observation
from hsa._data.observation import build_observation
from hsa._pipeline.denoising_plan import plan_chain_before_network, plan_chains, plan_network
from hsa._solvers.chain_mean import compute_chain_mean
from hsa._stages import network
from hsa._stages.features import PRIORS
from hsa._stages.opponent import OpponentTransform
from hsa._stages.slices import find_slice_axis, from_slices, to_slices
from hsa.scenes import regions


def run_chain_only(g, sigma, prior, effort=1, precedes_network=False):
    normalised, seed = normalise_observation(build_observation(g, sigma)), make_seed(0)
    settings = plan_chains(prior, effort)
    if precedes_network:
        settings, seed = plan_chain_before_network(prior, effort, len(normalised.spacing)), seed.spawn_child(0)
    return normalised.denormalise(compute_chain_mean(normalised, settings, seed, 1))


@pytest.mark.parametrize("effort", [0.3, 1])
@pytest.mark.parametrize("channels", [None, 3])
@pytest.mark.parametrize("prior", hsa.priors.NAMES)
def test_the_network_improves_on_the_chain_that_it_follows(prior, channels, effort):
    truth = regions((96, 96), 5, channels=channels)
    truth = ndimage.gaussian_filter(truth, 0 if prior in ("hard_edges", "depth") else 0.7, axes=(0, 1))
    g = add_gaussian_noise(truth, 30)
    chain_mean = run_chain_only(g, 30, hsa.priors.named(prior), effort, precedes_network=True)
    assert compute_psnr_gain(hsa.restore(g, 30, prior=prior, effort=effort), chain_mean, truth) > 0


@pytest.mark.parametrize("prior", PRIORS)
def test_the_network_improves_on_the_chain_in_a_volume(prior):
    truth = ndimage.gaussian_filter(regions((32, 48, 48), 5), 0 if prior in ("hard_edges", "depth") else 0.7)
    g = add_gaussian_noise(truth, 30)
    assert compute_psnr_gain(hsa.restore(g, 30, prior=prior), run_chain_only(g, 30, hsa.priors.named(prior)), truth) > 0


@pytest.mark.parametrize(("spacing", "slice_axis"), [((1, 1, 1), 1), ((4, 1, 1), 0), ((1, 1, 2), 2)])
def test_a_volume_is_sliced_along_its_coarsest_axis_and_reassembled(spacing, slice_axis):
    g, sigma = (
        add_gaussian_noise(np.zeros((2, 30, 28, 32, 3)), 1),
        np.linspace(1, 2, 28)[:, None, None] * np.ones((2, 1, 1, 1, 1)),
    )
    normalised = normalise_observation(build_observation(g, sigma, channel_axis=4, axes=(1, 2, 3), spacing=spacing))
    stack = to_slices(normalised.data, normalised.compute_working_response(normalised.data), normalised, False)
    images, slices = stack.select_batch(slice(None)), np.moveaxis(normalised.data, 2 + slice_axis, 2)
    depth = slices.shape[2]
    np.testing.assert_array_equal(images.mean[:, depth + 3], slices[:, 1, 3])
    np.testing.assert_array_equal(images.adjacent.data[:, :, depth + 3], slices[:, 1, [2, 4, 1, 5]])
    # The neighbours of a frame's first slice are never those of another frame.
    np.testing.assert_array_equal(images.adjacent.data[:, :, depth], slices[:, 1, [1, 1, 2, 2]])
    np.testing.assert_allclose(images.adjacent.mean_luminance[depth], slices[0, 1, 1])
    np.testing.assert_array_equal(from_slices(images.mean, normalised), normalised.data)
    restored_sigma = from_slices(np.broadcast_to(images.working.sigma, images.mean.shape), normalised)
    np.testing.assert_array_equal(restored_sigma, np.broadcast_to(normalised.sigma, normalised.shape))


@pytest.mark.parametrize("prior", PRIORS)
def test_the_correction_is_bounded_whatever_the_input(prior):
    rng = np.random.default_rng(0)
    normalised = normalise_observation(build_observation(rng.standard_cauchy((64, 64)) * 30, 1))
    mean = normalised.data + np.float32(rng.uniform(-8, 8, normalised.shape))
    result = network.apply_network(mean, normalised, plan_network(hsa.priors.named(prior), 1, 2), 1).image
    low, high = np.minimum(mean, normalised.data), np.maximum(mean, normalised.data)
    assert np.all((low - 4.01 <= result) & (result <= high + 4.01)) and compute_rms(result - mean) > 1


def test_a_prior_of_the_user_runs_only_the_chain():
    g, prior = add_gaussian_noise(regions((40, 40))), hsa.priors.InSigmas(hsa.priors.LogWell(0.5, 0.3, 5))
    np.testing.assert_array_equal(hsa.restore(g, 12, prior=prior), run_chain_only(g, 12, prior))


def test_opponent_channels_have_white_noise_and_luminance_first():
    sigma = np.array([3.0, 12, 30, 5])[:, None, None, None] * np.array([1, 7])[:, None, None]
    for frame in range(2):
        (forward, inverse), frame_sigma = (
            (m[..., frame] for m in OpponentTransform.from_sigma(sigma)),
            sigma[:, frame].ravel(),
        )
        np.testing.assert_allclose(inverse @ forward, np.eye(4), atol=1e-12)
        np.testing.assert_allclose(
            forward @ np.diag(frame_sigma**2) @ forward.T, frame_sigma.mean() ** 2 * np.eye(4), atol=1e-8
        )
        np.testing.assert_allclose(forward[1:].sum(1), 0, atol=1e-12)


# At 8 pixels a frame, frames share nothing and the two calls tie, within 3 standard errors of their difference.
@pytest.mark.parametrize(("speed", "min_gain"), [(0, 2), (1, 0.5), (3, 0), (8, -0.07)])
def test_a_moving_scene_passed_as_a_volume_is_no_worse_than_its_frames(speed, min_gain, seed):
    texture = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(64, 160)), 1.5)
    scene = regions((64, 160), seed) + 80 * texture
    truth = np.stack([scene[:, speed * k : speed * k + 64] for k in range(12)])
    g = add_gaussian_noise(truth, 20, seed)
    assert compute_psnr_gain(hsa.restore(g, 20), hsa.restore(g, 20, axes=(1, 2)), truth) > min_gain


def test_later_passes_slice_an_isotropic_volume_along_its_other_axes():
    def list_axes(shape, spacing):
        normalised = normalise_observation(build_observation(np.zeros(shape), 1, spacing=spacing))
        return [find_slice_axis(normalised, pass_index) - 2 for pass_index in range(4)]

    assert list_axes((20, 18, 24), (1, 1, 1)) == [1, 0, 2, 1]
    assert list_axes((20, 18, 24), (3, 1, 1)) == list_axes((6, 18, 24), (1, 1, 1)) == [0, 0, 0, 0]
