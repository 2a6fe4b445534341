"""Rician noise, speckle and outliers, through every public call."""

import pickle

import numpy as np
import pytest
from scipy import ndimage
from support.images import add_gaussian_noise, add_rician_noise, add_speckle, compute_rms, make_scene

import hsa
from hsa.noise import Curve, Gaussian, Poisson, Rician, Speckle

TRUTH = ndimage.gaussian_filter(make_scene(128, 128), 0.7)
SMALL_TRUTH = make_scene(40, 48)


def add_outliers(g, fraction, values=(0, 255), seed=1):
    rng = np.random.default_rng(seed)
    return np.where(rng.random(g.shape) < fraction, rng.choice(values, g.shape), g)


def denoise_total_variation(g, weight, iteration_count=150):
    """Chambolle's projection, with periodic boundaries."""

    def compute_divergence(p):
        return sum(p[axis] - np.roll(p[axis], 1, axis) for axis in (0, 1))

    padded, p = np.pad(g, 8, "reflect"), np.zeros((2, *np.add(g.shape, 16)))
    for _ in range(iteration_count):
        x = compute_divergence(p) - padded / weight
        gradients = np.stack([np.roll(x, -1, axis) - x for axis in (0, 1)])
        p = (p + gradients / 4) / (1 + np.hypot(*gradients) / 4)
    return (padded - weight * compute_divergence(p))[8:-8, 8:-8]


def compute_best_filter_error(g, truth):
    results = [ndimage.gaussian_filter(g, width) for width in (0.7, 1, 1.5, 2, 3, 4)]
    results += [ndimage.median_filter(g, size) for size in (3, 5, 7)]
    results += [denoise_total_variation(g, factor * compute_rms(g - truth)) for factor in (0.7, 1, 1.4, 2, 2.8)]
    return min(compute_rms(result - truth) for result in results)


@pytest.mark.parametrize(
    "noise", [Rician(20), Rician(), Rician(20, outliers=0.01)], ids=["specified", "estimated", "outliers"]
)
def test_rician_bias_is_removed(noise):
    g = add_rician_noise(np.repeat([0.0, 20, 40], 96)[None].repeat(128, 0), 20)
    dark, dim, bright = hsa.restore(g, noise=noise).reshape(128, 3, 96)[..., 8:-8].mean((0, 2))
    assert dark < 10 and abs(dim - 20) < 2 and abs(bright - 40) < 1


def test_strength_does_not_overcorrect_rician_bias():
    assert (
        abs(hsa.restore(add_rician_noise(np.full((96, 96), 40.0), 20), noise=Rician(20), strength=1.6).mean() - 40) < 1
    )


@pytest.mark.parametrize("looks", [1, 4])
def test_speckle_keeps_its_mean_and_outperforms_tuned_filters(looks):
    g = add_speckle(TRUTH, looks)
    f = hsa.restore(g, noise=Speckle(looks))
    assert abs(f.mean() / TRUTH.mean() - 1) < 0.015 and compute_rms(f - TRUTH) < compute_best_filter_error(g, TRUTH)


def test_speckle_keeps_a_bright_target_and_a_border_of_zeros():
    truth = np.pad(np.full((48, 48), 50.0), 16)
    truth[40, 40] = 5e4
    g = add_speckle(truth, 4)
    f = hsa.restore(g, noise=Speckle(4))
    assert f[40, 40] > 0.9 * g[40, 40] and f[:14].max() < 50 / 20 and abs(f[20:34, 20:60].mean() - 50) < 5


@pytest.mark.parametrize("sigma", [2, 10])
@pytest.mark.parametrize("dtype", [np.uint8, float])
def test_salt_and_pepper_is_removed(sigma, dtype):
    g = add_outliers(add_gaussian_noise(TRUTH, sigma), 0.05).round().clip(0, 255).astype(dtype)
    f = hsa.restore(g, noise=Gaussian(sigma, outliers=0.05))
    assert compute_rms(f - TRUTH) < compute_best_filter_error(g.astype(float), TRUTH)


@pytest.mark.parametrize("height", [400, 6e4])
@pytest.mark.parametrize("is_poisson", [False, True], ids=["gaussian", "poisson"])
def test_hot_pixels_add_little_error(height, is_poisson):
    model, noise_parameter = (Poisson, 0.5) if is_poisson else (Gaussian, 8)
    g = np.random.default_rng(0).poisson(2 * TRUTH) / 2 if is_poisson else add_gaussian_noise(TRUTH, 8)
    baseline_error = compute_rms(hsa.restore(g, noise=model(noise_parameter)) - TRUTH)
    assert (
        compute_rms(hsa.restore(add_outliers(g, 0.002, [height]), noise=model(noise_parameter, outliers=0.002)) - TRUTH)
        < 1.2 * baseline_error
    )


def test_a_thin_line_is_not_an_outlier():
    truth = np.full((64, 64), 60.0)
    truth[20] = truth[np.arange(64), np.arange(64)] = 180
    f = hsa.restore(add_outliers(add_gaussian_noise(truth, 8), 0.002, [999]), noise=Gaussian(8, outliers=0.002))
    assert f.max() < 220 and f[truth > 60].mean() > 170


MODELS = {
    "rician": (Rician(20), lambda truth: add_rician_noise(truth, 20)),
    "rician, estimated": (Rician(), lambda truth: add_rician_noise(truth, 20)),
    "speckle": (Speckle(16), lambda truth: add_speckle(truth, 16)),
    "speckle, estimated": (Speckle(), lambda truth: add_speckle(truth, 16)),
    "outliers": (Gaussian(10, outliers=0.03), lambda truth: add_outliers(add_gaussian_noise(truth, 10), 0.03)),
    "outliers on a curve": (
        Curve([0, 255], [9, 11], outliers=0.03),
        lambda truth: add_outliers(add_gaussian_noise(truth, 10), 0.03),
    ),
    "outliers in counts": (
        Poisson(outliers=0.03),
        lambda truth: add_outliers(np.random.default_rng(0).poisson(truth), 0.03, [-9, 600]),
    ),
    "outliers in magnitudes": (
        Rician(10, outliers=0.03),
        lambda truth: add_outliers(add_rician_noise(truth, 10), 0.03),
    ),
    "outliers in speckle": (
        Speckle(16, outliers=0.03),
        lambda truth: add_outliers(add_speckle(truth, 16), 0.03, [2000]),
    ),
}
CALLS = {
    "restore": hsa.restore,
    "map": lambda g, **options: hsa.restore(g, **options, prior="pairs", estimate="map"),
    "posterior": lambda g, **options: hsa.posterior(g, **options, effort=0.5).mean,
    "Sampler": lambda g, **options: hsa.Sampler(g, **options, prior="pairs").run(np.geomspace(1, 0.1, 200)).state,
}


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("name", MODELS)
def test_every_call_lowers_the_error(name, call):
    noise, degrade = MODELS[name]
    g = degrade(SMALL_TRUTH)
    assert compute_rms(CALLS[call](g, noise=noise) - SMALL_TRUTH) < 0.6 * compute_rms(g - SMALL_TRUTH)


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("shape", [(600,), (24, 28, 3), (12, 14, 16)], ids=str)
def test_signals_colour_and_volumes_with_missing_pixels(name, shape):
    noise, degrade = MODELS[name]
    truth = make_scene(*shape[:2], channels=3) if shape[-1] == 3 else make_scene(*shape)
    g = degrade(truth)
    f = hsa.restore(g, noise=noise, mask=np.random.default_rng(3).random(shape) < 0.05)
    assert compute_rms((f - truth)[~np.isnan(f)]) < 0.75 * compute_rms(g - truth)


@pytest.mark.parametrize("name", MODELS)
def test_dask_and_a_pickled_or_printed_model_give_bitwise_equal_results(name):
    da = pytest.importorskip("dask.array")
    noise, degrade = MODELS[name]
    g = degrade(SMALL_TRUTH)
    assert pickle.loads(pickle.dumps(noise)) == noise == eval(repr(noise), vars(hsa.noise))
    lazy = hsa.restore(da.from_array(g, chunks=17), noise=noise, effort=0.2)
    assert np.array_equal(lazy.compute(), hsa.restore(g, noise=noise, effort=0.2))


@pytest.mark.parametrize("noise", [Rician(3), Speckle(2), Rician(), Speckle(), Gaussian(1, outliers=0.1)], ids=repr)
@pytest.mark.parametrize("g", [np.zeros((9, 9)), np.ones((1, 1)), np.arange(2), np.full((5, 5), np.nan)], ids=np.shape)
def test_degenerate_data(noise, g):
    assert np.array_equal(np.isfinite(hsa.restore(g, noise=noise)), np.isfinite(g))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Speckle(0), "looks must be above 0"),
        (lambda: Rician(-1), "sigma must be 0 or more"),
        (lambda: Gaussian(1, outliers=5), "outliers must be a fraction"),
        (lambda: hsa.restore(-SMALL_TRUTH, noise=Speckle(1)), "negative.*decibels"),
        (lambda: hsa.restore(-SMALL_TRUTH, noise=Rician(1)), "negative.*magnitude"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
