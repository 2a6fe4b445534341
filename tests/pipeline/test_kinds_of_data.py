"""Missing pixels, clipping, counts, sigma maps, colour, frames and volumes."""

import numpy as np
import pytest
from scipy import ndimage
from support.images import NOISY, SCENE, SIGMA, add_gaussian_noise, compute_psnr_gain, compute_rms, make_scene

import hsa
from hsa.noise import Gaussian, Poisson
from hsa.priors import NAMES

HALF_MASK = np.random.default_rng(1).random(SCENE.shape) < 0.5
ONE_PIXEL_MASK = np.arange(SCENE.size).reshape(SCENE.shape) == 1000
PRIORS = ["auto", *NAMES]


@pytest.mark.parametrize("sigma", [SIGMA, None])
@pytest.mark.parametrize("mask", [ONE_PIXEL_MASK, HALF_MASK], ids=["one", "half"])
def test_nan_does_not_spread(mask, sigma):
    g = np.where(mask, np.nan, NOISY)
    result, filled = hsa.restore(g, sigma), hsa.restore(g, sigma, fill=True)
    np.testing.assert_array_equal(np.isnan(result), mask)
    assert compute_rms((result - SCENE)[~mask]) < 0.45 * SIGMA
    np.testing.assert_array_equal(filled[~mask], result[~mask])
    assert np.isfinite(filled).all() and np.median(np.abs(filled - SCENE)[mask]) < 0.3 * SIGMA


@pytest.mark.parametrize("sigma", [SIGMA, None])
def test_all_nan(sigma):
    g = np.full((9, 9), np.nan)
    assert np.isnan(hsa.restore(g, sigma)).all()
    with pytest.raises(ValueError, match="missing"):
        hsa.restore(g, sigma, fill=True)


@pytest.mark.parametrize("prior", PRIORS)
def test_a_large_missing_region_takes_the_surrounding_intensity(prior):
    g = add_gaussian_noise(np.full((64, 64), 100.0))
    g[12:52, 12:52] = np.nan
    assert np.abs(hsa.restore(g, SIGMA, prior=prior, fill=True) - 100).max() < 1.5 * SIGMA


@pytest.mark.parametrize(
    "options",
    [{}, {"sigma": SIGMA}, {"noise": Poisson(read_noise=5)}, {"noise": Gaussian(SIGMA, clip=(40, 200))}],
    ids=["blind", "sigma", "poisson", "clipped"],
)
def test_values_under_the_mask_have_no_effect(options):
    def run_all_calls(g, **call_options):
        call_options |= options
        return [
            np.asarray(hsa.restore(g, fill=True, effort=0.2, **call_options)),
            np.asarray(hsa.posterior(g, prior="pairs", fill=True, effort=0.1, **call_options).std),
            hsa.Sampler(g, prior="soft_edges", **call_options).run([1] * 5).state,
            hsa.energy(SCENE[:40, :40], g, prior="soft_edges", **call_options),
        ]

    g, mask = NOISY[:40, :40], HALF_MASK[:40, :40]
    expected = run_all_calls(np.where(mask, np.nan, g))
    for masked_value in (0, -1e308, np.inf):
        np.testing.assert_equal(run_all_calls(np.where(mask, masked_value, g), mask=mask), expected)
    np.testing.assert_equal(run_all_calls(np.ma.masked_array(np.where(mask, 1e30, g), mask)), expected)


def test_sigma_under_the_mask_has_no_effect():
    g, sigma = np.where(HALF_MASK, np.nan, NOISY), np.broadcast_to(np.linspace(10, 14, 96), SCENE.shape)
    expected = hsa.restore(g, sigma, fill=True, effort=0.2)
    for masked_value in (
        np.ma.masked_array(sigma, HALF_MASK),
        *(np.where(HALF_MASK, x, sigma) for x in (0, 1e30, np.nan, np.inf)),
    ):
        np.testing.assert_array_equal(hsa.restore(g, masked_value, fill=True, effort=0.2), expected)
    with pytest.raises(ValueError, match="sigma must be finite"):
        hsa.restore(NOISY, np.ma.masked_array(sigma, HALF_MASK))


def test_a_masked_array_gives_a_masked_array():
    g = np.ma.masked_array(np.rint(NOISY).astype("i2"), ONE_PIXEL_MASK)
    result = hsa.restore(g, SIGMA, mask=HALF_MASK, effort=0.2)
    np.testing.assert_array_equal(result.mask, ONE_PIXEL_MASK | HALF_MASK)
    np.testing.assert_array_equal(g.mask, ONE_PIXEL_MASK)
    for unmasked in (
        hsa.restore(g, SIGMA, fill=True, effort=0.2),
        hsa.restore(np.ma.array(NOISY), SIGMA, effort=0.2),
    ):
        assert isinstance(unmasked, np.ma.MaskedArray) and not unmasked.mask.any()


def test_a_mask_may_omit_the_channel_axis_or_broadcast():
    g = add_gaussian_noise(make_scene(*SCENE.shape, channels=3))
    results = [
        hsa.restore(g, SIGMA, mask=mask, effort=0.1) for mask in (HALF_MASK, HALF_MASK[..., None], 255 * HALF_MASK)
    ]
    for result in results:
        np.testing.assert_array_equal(result, results[0])
        np.testing.assert_array_equal(np.isnan(result).all(-1), HALF_MASK)


@pytest.mark.parametrize("prior", PRIORS)
@pytest.mark.parametrize("flip", [False, True], ids=["black", "white"])
def test_clipped_noise_does_not_bias_a_dark_intensity(flip, prior, seed):
    g = np.rint(add_gaussian_noise(np.full((96, 96), 4), 25, seed)).clip(0, 255).astype("u1")
    result = 255 - hsa.restore(255 - g, 25, prior=prior) if flip else hsa.restore(g, 25, prior=prior)
    assert g.mean() > 11 and 1 < result.mean() < 7 and result.min() >= 0


@pytest.mark.parametrize("prior", PRIORS)
def test_saturated_areas_do_not_drift(prior):
    g = add_gaussian_noise(SCENE * 3 - 250).clip(0, 255)
    result = hsa.restore(g, noise=Gaussian(SIGMA, clip=(0, 255)), prior=prior)
    # Not at edges, which a prior for soft ones blurs whether they are clipped or not.
    is_saturated = ndimage.binary_erosion(np.abs(SCENE * 3 - 250 - 127.5) > 127.5 + 3 * SIGMA, np.ones((3, 3)))
    assert is_saturated.mean() > 0.05 and result.min() >= 0 and result.max() <= 255
    assert np.abs(result - g)[is_saturated].mean() < 0.05 * SIGMA


def test_integers_are_clipped_at_their_limits_by_default():
    g = np.rint(add_gaussian_noise(np.full((32, 32), 4), 25)).clip(0, 255)
    for integers, floats in ((None, (0, 255)), ((None, None), None)):
        np.testing.assert_array_equal(
            hsa.restore(g.astype("u1"), noise=Gaussian(25, clip=integers), prior="pairs"),
            hsa.restore(g.astype("f4"), noise=Gaussian(25, clip=floats), prior="pairs"),
        )


@pytest.mark.parametrize("prior", PRIORS)
@pytest.mark.parametrize("peak", [0.2, 3, 30])
def test_counts(peak, prior, seed):
    truth = peak * (SCENE - SCENE.min()) / np.ptp(SCENE)
    g = np.random.default_rng(seed).poisson(truth).astype("u2")
    result = hsa.restore(g, noise=Poisson(), prior=prior)
    assert np.isfinite(result).all() and result.min() >= 0
    assert result.sum(dtype=float) == pytest.approx(g.sum(), rel=0.01)
    assert compute_psnr_gain(result, g, truth) > 6


def test_limits_that_float32_cannot_represent():
    g = add_gaussian_noise(np.full((64, 64), 0.69), 0.05).clip(None, 0.7).astype("f4")
    assert float(g.max()) < 0.7
    assert hsa.restore(g, noise=Gaussian(0.05, clip=(0, 0.7))).mean() == pytest.approx(0.69, abs=0.005)
    zero_counts = np.full((9, 9), 0.7, "f4")
    np.testing.assert_array_equal(hsa.restore(zero_counts, noise=Poisson(0.1, 0.7)), zero_counts)


def test_saturated_counts_do_not_darken_the_image(seed):
    g = np.random.default_rng(seed).poisson(98, (64, 64)).clip(0, 100)
    assert g.mean() < 95.5 and hsa.restore(g, noise=Poisson(clip=(0, 100))).mean() == pytest.approx(98, abs=1.5)


def test_no_counts_at_all():
    np.testing.assert_array_equal(hsa.restore(np.zeros((20, 20), int), noise=Poisson()), 0)


def test_gain_offset_and_read_noise(seed):
    truth = 100 + 4 * SCENE / 25
    g = add_gaussian_noise(100 + 4 * np.random.default_rng(seed).poisson(SCENE / 25), 6, seed + 1)
    result = hsa.restore(g, noise=Poisson(4, 100, 6))
    assert g.min() < 100 <= result.min() and compute_psnr_gain(result, g, truth) > 8
    assert (result - 100).sum() == pytest.approx((g - 100).sum(), rel=0.01)
    with pytest.raises(ValueError, match=r"negative counts.*read_noise"):
        hsa.restore(g, noise=Poisson(4, 100))


def test_a_little_read_noise_adds_no_counts(seed):
    truth = np.full(SCENE.shape, 0.3)
    g = add_gaussian_noise(np.random.default_rng(seed).poisson(truth), 0.3, seed + 1)
    result = hsa.restore(g, noise=Poisson(read_noise=0.3))
    assert result.sum() == pytest.approx(g.sum(), rel=0.01)


def test_a_sigma_map_outperforms_any_uniform_sigma():
    sigma = np.where(np.arange(96) < 48, 3.0, 30.0)[None]
    g = add_gaussian_noise(SCENE, sigma)
    result = hsa.restore(g, sigma)
    assert (
        min(
            compute_psnr_gain(result, hsa.restore(g, uniform_sigma), SCENE) for uniform_sigma in (3, 10, 20, 25, 30, 36)
        )
        > 0.3
    )


def test_a_sigma_for_each_channel_outperforms_any_uniform_sigma():
    truth, sigma = make_scene(64, 64, channels=3), np.array([[[3.0, 12, 30]]])
    g = add_gaussian_noise(truth, sigma)
    result = hsa.restore(g, sigma)
    assert (
        min(compute_psnr_gain(result, hsa.restore(g, uniform_sigma), truth) for uniform_sigma in (12, 18, 24, 30)) > 0.3
    )


def test_a_pixel_with_a_sigma_of_zero_is_fixed_unless_it_is_missing():
    g = np.where(HALF_MASK | ONE_PIXEL_MASK, SCENE, NOISY)
    sigma = np.where(HALF_MASK | ONE_PIXEL_MASK, 0, SIGMA)
    result = hsa.restore(
        g, sigma, mask=ONE_PIXEL_MASK, fill=True, init=0 * g + np.where(HALF_MASK & ~ONE_PIXEL_MASK, 50, np.nan)
    )
    np.testing.assert_array_equal(result[HALF_MASK & ~ONE_PIXEL_MASK], g[HALF_MASK & ~ONE_PIXEL_MASK])
    assert 0 < abs(result[ONE_PIXEL_MASK] - g[ONE_PIXEL_MASK]) < SIGMA and compute_rms(result - SCENE) < 0.25 * SIGMA


def test_the_shape_distinguishes_colour_from_a_volume():
    def matches_default(g, **options):
        return np.array_equal(
            *(hsa.restore(g, SIGMA, prior="pairs", effort=0.05, **overrides) for overrides in ({}, options))
        )

    colour, volume = add_gaussian_noise(np.zeros((12, 12, 3))), add_gaussian_noise(np.zeros((12, 12, 12)))
    assert (
        matches_default(colour, channel_axis=-1)
        and not matches_default(colour, channel_axis=None)
        and not matches_default(colour, axes=(0, 1))
    )
    assert matches_default(volume, axes=(0, 1, 2)) and not matches_default(volume, channel_axis=2)
    with pytest.raises(ValueError, match=r"colour.*frames.*volume"):
        hsa.restore(colour.T, SIGMA)


def test_the_order_of_the_axes_gives_bitwise_equal_results():
    g = add_gaussian_noise(np.zeros((2, 3, 14, 15, 2)))
    expected = hsa.restore(g, SIGMA, channel_axis=1, axes=(2, 3), spacing=(1, 2), effort=0.2)
    moved = hsa.restore(np.moveaxis(g, 1, -1), SIGMA, channel_axis=-1, axes=(-3, 1), spacing=(6, 3), effort=0.2)
    np.testing.assert_array_equal(np.moveaxis(moved, -1, 1), expected)


def test_a_short_last_axis_is_transposed_with_its_side_inputs():
    g = add_gaussian_noise(make_scene(5, 20, 30))
    arrays = {"g": g, "sigma": np.linspace(9, 15, 20)[None, :, None], "mask": g > 200, "init": g + 1}
    expected = hsa.restore(**arrays, spacing=(2, 1, 1.5), effort=0.1)
    transposed = {name: np.moveaxis(array, 0, 2) for name, array in arrays.items()}
    np.testing.assert_array_equal(
        hsa.restore(**transposed, spacing=(1, 1.5, 2), effort=0.1), np.moveaxis(expected, 0, 2)
    )


@pytest.mark.parametrize("channels", [2, 3, 4, 16])
def test_channels_gain_from_sharing_their_edges(channels):
    truth = make_scene(64, 64, channels=channels)
    g = add_gaussian_noise(truth, 30)
    assert compute_psnr_gain(hsa.restore(g, 30, channel_axis=2), hsa.restore(g, 30, axes=(0, 1)), truth) > 1


@pytest.mark.parametrize("prior", ["hard_edges", "photo"])
def test_a_spot_in_one_frame_never_affects_another(prior):
    g = add_gaussian_noise(np.full((3, 30, 30), 100))
    spotted = g.copy()
    spotted[1, [0, 15, -1], 10:20] += 200
    without_spot, result = (hsa.restore(x, SIGMA, axes=(1, 2), prior=prior) for x in (g, spotted))
    np.testing.assert_array_equal(result[::2], without_spot[::2])
    assert result[1, 15, 15] > 250


def test_frames_have_their_own_units_of_noise():
    factors = np.array([1e-3, 1, 1e3])[:, None, None]
    for sigma in SIGMA * factors, None:
        result = hsa.restore(NOISY * factors, sigma, axes=(1, 2)) / factors
        assert max(compute_rms(frame - SCENE) for frame in result) < 0.3 * SIGMA


@pytest.mark.parametrize("prior", ["hard_edges", "auto"])
def test_a_volume_outperforms_its_separate_slices(prior):
    truth = make_scene(32, 32, 32)
    g = add_gaussian_noise(truth, 30)
    assert compute_psnr_gain(hsa.restore(g, 30, prior=prior), hsa.restore(g, 30, axes=(1, 2)), truth) > 1.5


def test_spacing_improves_anisotropic_voxels():
    truth = hsa.scenes.regions((60, 48, 48), rng=1, count=30)[::5]
    g = add_gaussian_noise(truth, 30)
    # An exactly equal spacing would be replaced by an estimate.
    stated, estimated, isotropic = (hsa.restore(g, 30, spacing=(step, 1, 1)) for step in (5, 1, 1.001))
    assert compute_psnr_gain(stated, isotropic, truth) > 0
    assert compute_psnr_gain(estimated, isotropic, truth) > 0
