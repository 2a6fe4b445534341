"""`posterior`: its result, and its agreement with the exact distribution."""

import pickle
import tracemalloc

import dask.array as da
import numpy as np
import pytest
from support.exact_distribution import TOLERANCE
from support.images import NOISY, SCENE, SIGMA, add_gaussian_noise, compute_rms, make_scene

import hsa
from hsa._data.axes import resolve_axes
from hsa._pipeline.grid import plan_grid
from hsa.noise import Poisson
from hsa.priors import Pairwise


def compute_corner_mean(f):
    return f[:8, :8].mean()


@pytest.fixture(scope="module")
def result():
    return hsa.posterior(NOISY.astype("f4"), SIGMA, statistic=compute_corner_mean)


def test_images_have_the_shape_and_type_of_a_restoration(result):
    assert len(result.samples) == len({sample.tobytes() for sample in result.samples}) == 8
    for image in result.mean, result.std, result.rhat, *result.samples, *result.interval(0.9):
        assert image.shape == SCENE.shape and image.dtype == "f4" and np.isfinite(image).all()
    assert compute_rms(result.mean - SCENE) < 0.4 * SIGMA and result.std.min() > 0
    assert 0.95 < np.median(result.rhat) < 1.3


def test_intervals_nest(result):
    (low, high), (lower, higher) = result.interval(), result.interval(0.99)
    assert np.all((lower < low) & (low < result.mean) & (result.mean < high) & (high < higher))
    for level in 0, 1, 90, np.nan:
        with pytest.raises(ValueError, match="level"):
            result.interval(level)


def test_intervals_cover_the_truth_on_a_small_scene():
    # Its 7 regions are each covered or missed as a whole, so one noise draw has a high variance.
    intervals = [hsa.posterior(add_gaussian_noise(SCENE, seed=seed), SIGMA).interval() for seed in range(12)]
    assert np.mean([(low <= SCENE) & (high >= SCENE) for low, high in intervals]) > 0.85


def test_the_trace_is_the_statistic_of_the_draws(result):
    assert result.trace.ndim == 2 and min(result.trace.shape) > 1
    assert np.isin([compute_corner_mean(sample) for sample in result.samples], result.trace).all()
    assert abs(result.trace.mean() - compute_corner_mean(result.mean)) < result.trace.std()


def test_a_statistic_may_be_an_array_and_may_change_its_argument():
    def overwrite_argument(f):
        row = f[0].copy()
        f[...] = 0
        return row

    without_statistic, with_statistic = (
        hsa.posterior(NOISY[:9, :9], SIGMA, effort=0.1, statistic=s) for s in (None, overwrite_argument)
    )
    assert without_statistic.trace is None and with_statistic.trace.shape[2:] == (9,)
    np.testing.assert_array_equal(without_statistic.samples, with_statistic.samples)


@pytest.mark.parametrize("samples", [0, 1, 5, 301])
def test_any_number_of_samples(samples):
    draws = hsa.posterior(NOISY[:9, :9], SIGMA, samples=samples, effort=0.1).samples
    assert draws.shape == (samples, 9, 9) and len(np.unique(draws, axis=0)) == samples
    assert np.all(np.abs(draws - NOISY[:9, :9]) < 8 * SIGMA)


def test_pickling_and_repr(result):
    copy = pickle.loads(pickle.dumps(result))
    np.testing.assert_array_equal(copy.interval(0.5), result.interval(0.5))
    np.testing.assert_array_equal(copy.trace, result.trace)
    assert "(80, 96)" in repr(copy)


def test_missing_and_fixed_pixels():
    g, sigma = np.ma.array(NOISY[:20, :20], mask=False), np.full((20, 20), SIGMA)
    g.mask[5:15, 5:15], sigma[0] = True, 0
    result = hsa.posterior(g, sigma, effort=0.5)
    for image in result.mean, result.std, result.rhat, result.samples[0], *result.interval():
        np.testing.assert_array_equal(image.mask, g.mask)
    for image in result.mean, result.samples[0], *result.interval():
        np.testing.assert_array_equal(image[0], g[0])


def test_missing_pixels_are_less_certain_than_the_same_pixels_measured():
    g, hole = add_gaussian_noise(np.zeros((40, 40))), np.pad(np.ones((16, 16), bool), 12)
    filled, measured = (hsa.posterior(g, SIGMA, mask=mask, fill=True).std[hole] for mask in (hole, None))
    assert np.median(filled) > np.median(measured)


def test_intervals_respect_zero_counts_and_clipping():
    counts = hsa.posterior(np.random.default_rng(0).poisson(0.02, (20, 20)), noise=Poisson(), effort=0.2)
    white = hsa.posterior(add_gaussian_noise(np.full((20, 20), 254)).clip(0, 255).astype("u1"), SIGMA, effort=0.2)
    assert counts.interval(0.999)[0].min() == 0 <= counts.samples.min()
    assert white.interval(0.999)[1].max() == 255 >= white.samples.max()


def test_a_users_prior_gets_its_exact_posterior(seed):
    """A quadratic potential makes the posterior Gaussian, with a known mean and covariance."""
    g, laplacian = np.array([0.0, 4, 1]), np.array([[1, -1, 0], [-1, 2, -1], [0, -1, 1]])
    covariance = np.linalg.inv(np.eye(3) / 2**2 + 0.2 * laplacian)
    mean = covariance @ g / 2**2
    result = hsa.posterior(np.tile(g, (500, 1)), 2, axes=1, prior=Pairwise(lambda x: 0.1 * x * x), rng=seed)
    squares = result.std**2 + (result.mean - mean) ** 2
    # `std` is inflated for the small chain count, so it may slightly exceed the exact value.
    for actual, exact, allowance in (result.mean, mean, 0), (squares, np.diag(covariance), 0.03):
        error = actual.std(0) / np.sqrt(len(actual))
        assert np.all(np.abs(actual.mean(0) - exact) < TOLERANCE * error + allowance * np.abs(exact))


def test_the_mean_is_the_restoration():
    g = add_gaussian_noise(hsa.scenes.regions((740, 730)))  # several blocks
    np.testing.assert_array_equal(
        hsa.posterior(g, SIGMA, samples=0, effort=0.1).mean, hsa.restore(g, SIGMA, effort=0.1)
    )


@pytest.mark.parametrize("shape", [(900,), (40, 50), (30, 30, 3), (12, 20, 20)], ids=str)
def test_std_samples_and_trace_agree_at_missing_pixels_too(shape, seed):
    g, count = (
        add_gaussian_noise(make_scene(*shape[:2], channels=3) if shape[-1] == 3 else make_scene(*shape), seed=seed),
        400,
    )
    g[5:11, ...] = np.nan
    result = hsa.posterior(g, SIGMA, samples=count, fill=True, effort=0.2, statistic=np.copy, rng=seed)
    for draws in result.samples, result.trace.reshape(-1, *shape):
        squares = (((draws - result.mean) / result.std) ** 2).mean(0)
        assert np.abs(np.log(squares)).max() < TOLERANCE * np.sqrt(2 / count)


def test_draws_have_no_seams_and_are_the_same_for_dask():
    g, options = add_gaussian_noise(np.zeros((40, 14_000), "f4")), {"prior": "hard_edges", "effort": 0.1, "samples": 6}
    eager, lazy = (hsa.posterior(x, SIGMA, **options) for x in (g, da.from_array(g, chunks=(17, 5000))))
    assert all(isinstance(image, da.Array) for image in (lazy.mean, lazy.std, lazy.samples, *lazy.interval()))
    np.testing.assert_equal(da.compute(lazy.mean, lazy.std, lazy.samples), (eager.mean, eager.std, eager.samples))
    seams = plan_grid(g.shape, resolve_axes(g.shape, None, None)).edges[1][1:-1]
    steps = (np.diff((eager.samples - eager.mean) / eager.std) ** 2).mean((0, 1))
    assert seams and steps[np.subtract(seams, 1)].max() < 0.2  # independent sides would give 2


def test_options_that_need_the_whole_image_reject_dask():
    for options in {"statistic": np.mean}, {"prior": Pairwise(np.abs)}:
        with pytest.raises(TypeError, match="in memory"):
            hsa.posterior(da.zeros((8, 8)), 1, **options)


def test_samples_that_cannot_fit_are_rejected_before_any_work():
    with pytest.raises(MemoryError, match="samples=1000000000"):
        hsa.posterior(NOISY, samples=10**9, progress=lambda fraction: pytest.fail("the work started"))


@pytest.mark.memory
def test_four_megapixels_need_under_40_bytes_per_pixel():
    g = add_gaussian_noise(np.zeros((2048, 2048)))
    tracemalloc.start()
    hsa.posterior(g, SIGMA, samples=1, prior="hard_edges", effort=0.35)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak - g.nbytes < 40 * g.size


def test_an_empty_dask_array():
    result = hsa.posterior(da.zeros((0, 4)), 1, samples=2)
    assert result.std.compute().shape == (0, 4) and result.samples.compute().shape == (2, 0, 4)
