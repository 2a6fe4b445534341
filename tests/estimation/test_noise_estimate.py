"""The blind estimate of the noise. A sigma from 256x256 pixels has a standard error of about 0.6%."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from scipy import ndimage

import hsa
from hsa._data.axes import resolve_axes
from hsa._data.normalised import normalise_observation
from hsa._data.observation import build_observation
from hsa._estimation.estimate import estimate_noise_model
from hsa.noise import Curve, Gaussian, Poisson
from hsa.scenes import psnr

FOUR_STANDARD_ERRORS = 0.025


def estimate_blind(g, mask=None, channel_axis="auto", axes=None, spacing=None):
    return estimate_noise_model(g, mask, resolve_axes(g.shape, channel_axis, axes, spacing))


def make_discs(size=256):
    rng = np.random.default_rng(0)
    y, x = np.indices((size, size))
    image = np.full((size, size), 90.0)
    for row, column, radius, intensity in rng.random((25, 4)):
        image[np.hypot(y - size * row, x - size * column) < size * (0.05 + 0.2 * radius)] = 10 + 235 * intensity
    return image


def make_white_noise(shape, seed=1):
    return np.random.default_rng(seed).standard_normal(shape)


def make_texture(size=256):
    """A field with the falling spectrum of a photograph."""
    frequency = np.hypot(*np.meshgrid(*[np.fft.fftfreq(size)] * 2))
    normalised = np.fft.ifft2(np.fft.fft2(make_white_noise((size, size), 7)) / (frequency + 0.02) ** 1.7).real
    return normalised / normalised.std()


def make_lettering(size=256):
    """Lines of small blurred marks, too close together to leave a flat patch."""
    marks = make_white_noise((size, size), 8) > 0.6
    marks = marks + 0.5 * np.roll(marks, 1, 0) + 0.5 * np.roll(marks, 1, 1)
    return 230 - 100 * marks * (np.arange(size) % 9 < 6)[:, None]


def make_correlated_noise(shape, tap, axes):
    """Unit noise under the filter [tap, 1, tap], and its correlation along each of `axes`."""
    noise = make_white_noise(shape)
    for axis in axes:
        noise = (noise + tap * (np.roll(noise, 1, axis) + np.roll(noise, -1, axis))) / np.sqrt(1 + 2 * tap**2)
    return noise, 2 * tap / (1 + 2 * tap**2)


def compute_correlations(model, shape=(64, 64)):
    """Of adjacent pixels, along each axis."""
    normalised = normalise_observation(build_observation(np.zeros(shape), noise=model, channel_axis=None))
    power = np.broadcast_to(normalised.compute_noise_power([np.fft.fftfreq(n) for n in shape])[0, 0], shape)
    covariance = np.fft.ifftn(power).real
    return [covariance[tuple(step)] / covariance.flat[0] for step in np.eye(len(shape), dtype=int)]


def assert_white(model, sigma, rel=FOUR_STANDARD_ERRORS):
    assert type(model) is Gaussian
    assert type(model.sigma) is float
    assert model.sigma == pytest.approx(sigma, rel=rel)
    assert model.spectrum is None and model.variation is None


X = make_discs()
G = X + 12 * make_white_noise(X.shape)


@pytest.mark.parametrize("sigma", [5, 15, 50])
@pytest.mark.parametrize(
    "image", [X, 15 * make_texture(), X * (1 + 0.15 * make_texture())], ids=["flat", "rough", "both"]
)
def test_white_noise_is_neither_correlated_nor_growing(image, sigma):
    assert_white(
        estimate_blind(image + sigma * make_white_noise(image.shape)), sigma, rel=FOUR_STANDARD_ERRORS + 0.1 / sigma
    )


def test_dense_texture_is_not_taken_for_noise():
    # This texture has three quarters of the noise's amplitude even at the highest frequencies.
    assert estimate_blind(30 * make_texture() + 5 * make_white_noise(X.shape)).sigma == pytest.approx(5, rel=0.1)


@pytest.mark.parametrize("sigma", [5, 15])
def test_lettering_that_fills_every_patch_is_not_taken_for_noise(sigma):
    for image in (make_lettering(), make_lettering().T):
        g = image + sigma * make_white_noise(X.shape)
        assert 0 < np.max(estimate_blind(g).std(image)) < 1.1 * sigma
        assert psnr(hsa.restore(g), image) > psnr(g, image)


def test_sampling_error_seldom_gives_a_richer_model():
    models = [estimate_blind(X[:128, :128] + 10 * make_white_noise((128, 128), seed)) for seed in range(100)]
    assert all(type(m) is Gaussian and m.get_nondefault_parameters().keys() == {"sigma"} for m in models)
    sigmas = np.array([m.sigma for m in models])
    assert abs(sigmas.mean() - 10) < 4 * sigmas.std() / 10


@pytest.mark.parametrize("scale", [1e-25, 1 / 255, 1e25])
def test_scales_with_the_units(scale):
    assert_white(estimate_blind(G * scale), estimate_blind(G).sigma * scale, rel=1e-9)
    counts = np.random.default_rng(0).poisson(X)
    assert estimate_blind(counts * scale).gain / scale == pytest.approx(estimate_blind(counts).gain, rel=1e-3)


def test_subnormal_data():
    assert psnr(hsa.restore(G * 1e-310) / 1e-310, X) > psnr(hsa.restore(G), X) - 0.1
    assert estimate_blind(G * 1e-310).sigma / 1e-310 == pytest.approx(12, rel=FOUR_STANDARD_ERRORS)


def test_offsets_and_outliers_do_no_harm():
    assert_white(estimate_blind(G + 1e10), 12)
    assert_white(estimate_blind(G + 1.2e10 * (X > 100)), 12)
    spiked = G.copy()
    spiked[100, 100] = 3e12
    assert_white(estimate_blind(spiked), 12)
    assert_white(estimate_blind(G + 2000 * (make_white_noise(G.shape, 2) > 3)), 12)


def test_layout_changes_nothing():
    frozen = G.copy()
    frozen.flags.writeable = False
    for g in (np.asfortranarray(G), G.astype(">f8"), G[::-1].copy()[::-1], frozen):
        assert estimate_blind(g) == estimate_blind(G)


def test_a_huge_array_is_only_sampled():
    line = make_white_noise(120_000).astype(np.float32)
    huge = np.lib.stride_tricks.as_strided(line, (50_000, 50_000), (4, 4))
    tracemalloc.start()
    estimate_blind(huge, np.broadcast_to(False, huge.shape))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20e6


@pytest.mark.parametrize("fraction", [0.05, 0.5, 0.7])
def test_missing_pixels(fraction):
    mask = np.random.default_rng(2).random(G.shape) < fraction
    model = estimate_blind(G, mask)
    assert_white(model, 12, rel=FOUR_STANDARD_ERRORS / np.sqrt(1 - fraction))
    assert estimate_blind(np.where(mask, np.inf, G), mask) == model
    assert estimate_blind(np.where(mask, np.nan, G)) == model


@pytest.mark.parametrize("value", [0, 100, np.nan])
def test_padding_is_ignored(value):
    assert_white(estimate_blind(np.pad(G, 100, constant_values=value)), 12, rel=2 * FOUR_STANDARD_ERRORS)
    assert_white(estimate_blind(np.pad(G[:128, :128], 600, constant_values=value)), 12, rel=3 * FOUR_STANDARD_ERRORS)


@pytest.mark.parametrize("image", [X, 1.5 * X - 60, np.full_like(X, 4), np.full_like(X, 250)])
def test_clipping_does_not_bias(image):
    g = (image + 25 * make_white_noise(X.shape)).round().clip(0, 255).astype(np.uint8)
    assert_white(estimate_blind(g), 25, rel=2 * FOUR_STANDARD_ERRORS)


@pytest.mark.parametrize("sigma", [0.4, 0.7, 2])
def test_rounding_counts_as_noise(sigma):
    g = (X.round() + sigma * make_white_noise(X.shape)).round()
    assert_white(estimate_blind(g), (g - X.round()).std(), rel=2 * FOUR_STANDARD_ERRORS)


def test_clean_images_have_no_noise():
    y, x = np.indices(X.shape)
    for image in (X, X.astype(np.uint8), X + 0.1 * x - 0.2 * y, make_lettering(), make_lettering() > 99, (x + y) % 2):
        assert estimate_blind(image) == estimate_blind(image.astype(np.float32)) == Gaussian(0.0)
    rounded = (X + 0.1 * x - 0.2 * y).round()
    assert np.max(estimate_blind(rounded).std(rounded)) < 0.35


@pytest.mark.parametrize("peak", [0.1, 1, 3])
@pytest.mark.parametrize("gain", [1, 7.5])
def test_low_counts(peak, gain):
    model = estimate_blind(gain * np.random.default_rng(3).poisson(X * peak / 255))
    assert type(model) is Poisson
    assert model.gain == gain
    assert model.offset == pytest.approx(0, abs=1e-3 * gain)
    assert 0 < model.read_noise < 0.02 * gain


def test_counts_with_gain_offset_and_read_noise():
    truth = Poisson(3, 100, 4)
    model = estimate_blind(3 * np.random.default_rng(3).poisson(X / 2) + 100 + 4 * make_white_noise(X.shape))
    levels = 1.5 * np.array([40, 120, 240]) + 100
    assert type(model) is Poisson
    assert model.std(levels) == pytest.approx(truth.std(levels), rel=2 * FOUR_STANDARD_ERRORS)
    assert model.offset < 1.5 * X.min() + 100


def test_data_far_below_the_line_is_not_lifted():
    g = np.random.default_rng(3).poisson(X) + 100.0
    g[50:53] = np.linspace(0, 1, 256)  # a constant would be recognised as nodata
    model = estimate_blind(g)
    assert type(model) is Curve
    assert model.std(250) == pytest.approx(np.sqrt(150), rel=3 * FOUR_STANDARD_ERRORS)


@pytest.mark.parametrize("masked", [False, True])
def test_depth_noise_gives_a_curve(masked):
    depth = np.tile(np.linspace(800, 5000, 256), (256, 1))
    invalid = X > 200
    g = np.where(invalid, 0, depth + (depth / 1000) ** 2 * 2 * make_white_noise(X.shape)).round().astype(np.uint16)
    model = estimate_blind(g, invalid if masked else None)
    assert type(model) is Curve
    assert model.std([1500, 3000, 4500]) == pytest.approx([4.5, 18, 40.5], rel=4 * FOUR_STANDARD_ERRORS)


@pytest.mark.parametrize("axes", [(0, 1), (0,), (1,)])
@pytest.mark.parametrize("tap", [0.1, 0.2, 0.35])
def test_correlation(tap, axes):
    noise, rho = make_correlated_noise(X.shape, tap, axes)
    model = estimate_blind(X + 15 * noise)
    assert type(model) is Gaussian
    assert np.mean(compute_correlations(model)) == pytest.approx(rho * len(axes) / 2, abs=0.04)  # 4 standard errors
    assert compute_correlations(model) == pytest.approx(
        [rho * (axis in axes) for axis in (0, 1)], abs=0.04 * np.sqrt(2)
    )
    assert model.sigma == pytest.approx(15, rel=3 * FOUR_STANDARD_ERRORS)


@pytest.mark.parametrize("width", [0.7, 1])
def test_smooth_noise_is_not_underestimated(width):
    noise = ndimage.gaussian_filter(make_white_noise((512, 512)), width, mode="wrap")
    # The standard error is 0.4%. What is wider than a patch is extrapolated, and falls up to 3.5% short.
    assert estimate_blind(noise).sigma == pytest.approx(noise.std(), rel=0.05)


def test_channels_share_a_sigma_unless_they_differ():
    noise = make_white_noise((*X.shape, 3))
    assert_white(estimate_blind(X[..., None] + 12 * noise), 12)
    model = estimate_blind(X[..., None] + [12, 3, 0] * noise)
    assert model.sigma.shape == (1, 1, 3)
    assert model.sigma.ravel() == pytest.approx([12, 3, 0], rel=FOUR_STANDARD_ERRORS)


def test_frames_have_separate_noise_level_functions():
    rng = np.random.default_rng(4)
    model = estimate_blind(np.stack([G, rng.poisson(X), 5 * rng.poisson(X / 5)], axis=1), axes=(0, 2))
    for intensity in (60, 200):
        expected = np.sqrt([144, intensity, 5 * intensity])
        assert model.std(intensity).shape == (1, 3, 1)
        assert model.std(intensity).ravel() == pytest.approx(expected, rel=2 * FOUR_STANDARD_ERRORS)


def test_many_small_frames():
    noise = make_white_noise((30, 32, 32, 20))
    assert_white(estimate_blind(noise, axes=(1, 2)), 1)
    sigmas = np.random.default_rng(5).uniform(1, 10, (30, 1, 1, 20))
    ratio = estimate_blind(sigmas * noise, axes=(1, 2)).sigma / sigmas
    assert ratio.std() < 0.05
    assert abs(ratio.mean() - 1) < 0.01  # 6 standard errors


@pytest.mark.parametrize("shape", [(50_000,), (1, 50_000), (25_000, 2), (40, 40, 40), (3000, 5, 5), (5, 1, 9000)])
def test_signals_volumes_and_thin_images(shape):
    assert_white(estimate_blind(3 * make_white_noise(shape), channel_axis=None), 3, rel=2 * FOUR_STANDARD_ERRORS)


@pytest.mark.parametrize("shape", [(0, 4), (1, 1), (1, 9), (9, 1), (2, 3), (40, 40), (40, 40, 3)])
@pytest.mark.parametrize("value", [0, 7.3, np.nan])
def test_nothing_to_measure(shape, value):
    assert estimate_blind(np.full(shape, value)) == Gaussian(0.0)


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.data())
def test_any_array_gives_a_model_that_broadcasts(data):
    shape = data.draw(arrays.array_shapes(min_dims=1, max_dims=4, min_side=1, max_side=14))
    axes = data.draw(st.lists(st.integers(0, len(shape) - 1), min_size=1, max_size=3, unique=True))
    rng = np.random.default_rng(data.draw(st.integers(0, 99)))
    g = rng.poisson(data.draw(st.sampled_from([0.02, 1, 100])) * rng.random(shape[-1]), shape)
    g = g.astype(data.draw(st.sampled_from(["?", "u1", ">i2", "u8", "f2", "f4"])))
    mask = rng.random(shape) < data.draw(st.sampled_from([0, 0.02, 0.5, 0.95]))
    sigma = estimate_blind(g, mask, axes=axes).std(g.astype(float))
    assert np.isfinite(np.broadcast_to(sigma, shape)).all()


def test_blind_restoration_matches_the_true_sigma():
    assert psnr(hsa.restore(G), X) > psnr(hsa.restore(G, 12), X) - 0.3
    assert np.array_equal(hsa.restore(X), X)


def test_allowing_for_correlation_restores_better():
    g = X + 15 * make_correlated_noise(X.shape, 0.35, (0, 1))[0]
    assert psnr(hsa.restore(g, prior="photo"), X) > psnr(hsa.restore(g, 15, prior="photo"), X) + 0.5


def compute_equivalent_stds(images):
    """Return the equivalent white noise standard deviation that the chain uses for each image."""
    fields = (normalise_observation(build_observation(g, noise=estimate_blind(g))) for g in images)
    return np.array([np.quantile(normalised.sigma, 0.9) * normalised.unit for normalised in fields])


def test_the_noise_std_follows_a_blur_of_the_noise_continuously():
    noises = [
        ndimage.gaussian_filter(make_white_noise(X.shape), width) for width in np.r_[0.01, 0.3:0.6:0.015, 0.6:2.01:0.05]
    ]
    levels = compute_equivalent_stds(X + 12 * noise / noise.std() for noise in noises)
    assert np.abs(np.diff(np.log(levels))).max() < 0.15  # what the network tolerates
    assert levels[-1] > 1.8 * levels[0]


def test_the_noise_std_follows_the_noise_down_to_nothing():
    sigmas = np.geomspace(0.01, 30, 12)
    assert compute_equivalent_stds(X + sigma * make_white_noise(X.shape) for sigma in sigmas) == pytest.approx(
        sigmas, rel=FOUR_STANDARD_ERRORS
    )


def test_the_noise_std_is_stable_as_the_clean_fraction_grows():
    fractions = np.linspace(0, 0.7, 15)
    levels = compute_equivalent_stds(
        X + 12 * make_white_noise(X.shape) * (np.arange(256) >= 256 * fraction) for fraction in fractions
    )
    assert levels == pytest.approx(12, rel=0.25)


def test_a_volume_has_a_spectrum_through_its_slices():
    noise, rho = make_correlated_noise((64, 96, 96), 0.35, (0,))
    model = estimate_blind(5 * noise)
    through, *within = compute_correlations(model, (16, 16, 16))
    assert 2 / 3 * rho < through < rho + 0.04  # a part may be taken for the image
    assert within == pytest.approx([0, 0], abs=0.04)
    assert model.sigma == pytest.approx(5, rel=2 * FOUR_STANDARD_ERRORS)


def test_noise_is_read_between_lines_of_lettering():
    # Only some 1000 coefficients are measured there: a standard error of 2.5%.
    assert_white(estimate_blind(make_lettering() + 5 * make_white_noise(X.shape)), 5, rel=0.1)


def test_smooth_depth_noise_is_known_by_its_steady_growth():
    depth = np.tile(np.linspace(800, 5000, 256), (256, 1))
    noise = (depth / 2000) ** 2 * (make_texture() * 4 + 0.2 * make_white_noise(X.shape))
    model = estimate_blind(depth + noise)
    assert type(model) is Curve
    assert model.std(4000) / model.std(2000) == pytest.approx(4, rel=0.2)
