"""`series_axis`: what each kind of series gains, what must survive, and the interface."""

import dask.array as da
import numpy as np
import pytest
import xarray as xr
from scipy import ndimage

import hsa
from hsa._base.linear_algebra import invert_positive_definite
from hsa._data.axes import resolve_axes
from hsa._data.observation import build_observation
from hsa._pipeline import grid
from hsa._platform.matrices import find_leading_eigenvectors, multiply_matrices
from hsa._stages.series.flow import estimate_coarse_flows, refine_flow, upsample_lanczos
from hsa._tiling import sample
from hsa.noise import Curve, Gaussian, Poisson, Rician, Speckle


def make_texture(shape, seed=0, width=1.5):
    field = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=shape), width, mode="wrap")
    return 120 + 30 * np.clip(field / field.std(), -3, 3)


def add_noise(truth, sigma=20):
    return truth + sigma * np.random.default_rng(1).normal(size=truth.shape)


def repeat_frame(frame, count):
    return np.repeat(frame[None], count, 0)


def make_spectra(band_count=48, side=32):
    images = np.stack([make_texture((side, side), seed) for seed in range(3)])
    return np.einsum("bk,kyx->byx", np.random.default_rng(5).uniform(0.1, 0.6, (band_count, 3)), images)


def make_pan(frame_count=8, side=48):
    scene = make_texture((side + 32, side + 32))
    return np.stack([ndimage.shift(scene, (-1.3 * t, -2.4 * t))[:side, :side] for t in range(frame_count)])


def compute_error(estimate, truth):
    return np.sqrt(np.mean((estimate - truth) ** 2))


def compute_gain(g, truth, axes=(1, 2), **options):
    """Return the gain in dB over independent frames."""
    series, frames = (hsa.restore(g, series_axis=axis, axes=axes, **options) for axis in (0, None))
    return 20 * np.log10(compute_error(frames, truth) / compute_error(series, truth))


def test_a_still_scene_is_within_1_db_of_its_restored_mean():
    truth = make_texture((48, 48))
    g = add_noise(repeat_frame(truth, 32))
    expected = compute_error(hsa.restore(g.mean(0), 20 / 32**0.5), truth)
    assert compute_error(hsa.restore(g, series_axis=0), truth) < 10 ** (1 / 20) * expected


@pytest.mark.parametrize("sigma", [10, 20])
def test_a_moving_scene_gains_from_its_neighbours(sigma):
    truth = make_pan()
    assert compute_gain(add_noise(truth, sigma), truth, sigma=sigma) > 2


@pytest.mark.parametrize("mean_count", [None, 0.5, 8])
@pytest.mark.parametrize("kind", ["textures", "edges"])
def test_unrelated_frames_lose_nothing(kind, mean_count):
    if kind == "textures":
        truth = np.stack([make_texture((48, 48), seed) for seed in range(6)])
    else:
        truth = np.stack([np.rot90(hsa.scenes.demo(128), k)[9 * k :, 60 - 7 * k :][:64, :64] for k in range(5)])
    if mean_count is None:
        assert compute_gain(add_noise(truth), truth) > -0.1
    else:
        truth = truth * (mean_count / truth.mean())
        assert compute_gain(np.random.default_rng(0).poisson(truth).astype(float), truth, noise=Poisson()) > -0.2


def test_a_wholly_missing_frame_does_not_affect_the_others():
    g = add_noise(np.full((12, 32, 32), 100.0))
    sigma = np.linspace(19, 21, 12)[:, None, None]
    expected = hsa.restore(np.delete(g, 3, 0), np.delete(sigma, 3, 0), prior="photo", series_axis=0)
    g[3] = np.nan
    result = hsa.posterior(g, sigma, prior="photo", series_axis=0, samples=1)
    assert np.isnan(result.mean[3]).all() and np.isnan(result.std[3]).all()
    np.testing.assert_array_equal(np.delete(result.mean, 3, 0), expected)


def test_a_constant_scene_keeps_no_flicker():
    restored = hsa.restore(add_noise(np.full((32, 24, 24), 100.0)), 20, series_axis=0)
    assert restored.mean((1, 2)).std() < 0.6 * 20 / 24  # The mean of one noisy frame has a std of 20 / 24.


def test_a_gradient_below_the_noise_of_the_components_is_found_in_the_mean_frame():
    truth = repeat_frame(np.add.outer(np.linspace(100, 106, 32), np.zeros(32)), 12)
    assert compute_gain(add_noise(truth), truth, sigma=20) > 2


def test_a_flickering_video_gains_from_its_neighbours():
    truth = make_pan() + np.random.default_rng(0).normal(0, 15, (8, 1, 1))
    assert compute_gain(add_noise(truth), truth, sigma=20) > 2


def test_a_flat_scene_under_correlated_noise_gains():
    truth = np.full((12, 48, 48), 100.0)
    noise = ndimage.gaussian_filter(add_noise(0 * truth), (0, 0.8, 0.8))
    assert compute_gain(truth + 15 * noise / noise.std(), truth) > 0


def test_weak_signal_of_full_rank_is_recovered_from_its_spatial_spectrum():
    weak = ndimage.gaussian_filter(np.random.default_rng(3).normal(size=(200, 32, 32)), (0, 1.2, 1.2), mode="wrap")
    weak *= 5 / weak.std()
    background = make_texture((32, 32))
    restored = hsa.restore(add_noise(background + weak), 20, series_axis=0) - background
    assert np.sum(restored * weak) / np.sum(weak**2) > 0.25  # The Wiener filter of the true spectrum keeps 0.3.


@pytest.mark.parametrize("kernel", [(1, 1), (1, 2, 1)])
def test_noise_that_adjacent_frames_share_is_still_removed(kernel):
    truth = repeat_frame(make_texture((40, 40), width=4), 12)
    noise = ndimage.convolve1d(add_noise(np.zeros((14, 40, 40)), 10), kernel, 0)[1:-1]
    assert compute_gain(truth + noise, truth) > -0.5


def test_speckle_on_unrelated_frames_loses_nothing():
    truth = np.stack([make_texture((40, 40), seed, 4) * 0.6**seed for seed in range(6)])
    assert compute_gain(truth * np.random.default_rng(0).exponential(size=truth.shape), truth, noise=Speckle(1)) > -0.5


def test_a_scene_cut_leaves_no_ghost():
    first, second = make_texture((40, 40), 2), make_texture((40, 40), 3)
    restored = hsa.restore(add_noise(np.repeat([first, second], 8, 0)), 20, series_axis=0)
    ghost = second - first
    assert abs(np.sum((restored[7] - first) * ghost) / np.sum(ghost**2)) < 0.05


def test_a_transient_keeps_its_peak_and_its_onset():
    frames, (y, x) = np.arange(40), np.mgrid[:40, :40]
    cell, background = np.hypot(y - 20, x - 14) <= 4, repeat_frame(make_texture((40, 40)), 40)
    trace = np.where(frames >= 20, 60 * np.exp((20 - frames) / 4), 0)
    g = add_noise(background + trace[:, None, None] * cell)
    restored_trace = (hsa.restore(g, series_axis=0) - background)[:, cell].mean(1)
    assert restored_trace[20] > 0.8 * (g - background)[20, cell].mean()
    assert np.abs(restored_trace[:20]).max() < 0.1 * 60


def test_a_transient_of_6_sigma_keeps_90_percent_of_its_peak():
    frames, (y, x) = np.arange(60), np.mgrid[:48, :48]
    background, rng = repeat_frame(make_texture((48, 48)), 60), np.random.default_rng(4)
    cells = [np.hypot(y - row, x - column) <= 4 for row in (10, 24, 38) for column in (10, 24, 38)]
    onsets = rng.permutation(np.arange(8, 52, 5))
    truth = background.copy()
    for cell, onset in zip(cells, onsets, strict=True):
        truth[:, cell] += np.where(frames >= onset, 120 * np.exp(np.minimum(onset - frames, 0) / 4), 0)[:, None]
    excess = (hsa.restore(add_noise(truth), series_axis=0) - background) / 120
    traces = np.array([excess[onset - 3 : onset + 1, cell].mean(1) for cell, onset in zip(cells, onsets, strict=True)])
    assert traces[:, -1].mean() > 0.9 and np.abs(traces[:, :-1]).max() < 0.1


def test_the_noise_of_a_movie_with_single_pixel_cells_matches_its_frame_differences():
    rng = np.random.default_rng(0)
    cells = 300 * (rng.random((48, 48)) < 0.1) * rng.random((48, 48))
    activity = ndimage.gaussian_filter1d(rng.exponential(size=(60, 48, 48)), 5, 0)
    g = add_noise(make_texture((48, 48), width=0.7) + cells * activity, 9.6)
    noise = hsa.estimate_noise(xr.DataArray(g, dims=("time", "y", "x")))
    assert np.median(noise.std(g)) == pytest.approx(9.6, rel=0.2)


def make_diffusion_series():
    """Return a b0 volume and 48 directions of bending fibres, and the matrix that maps a tensor to log attenuations."""
    directions = np.random.default_rng(0).normal(size=(48, 3))
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    angle = make_texture((8, 16, 16), width=2.5) / 40
    fibres = np.stack([np.cos(angle), np.sin(angle), 0 * angle])
    signal = 100 * np.exp(-0.9 - 2.5 * np.tensordot(directions, fibres, 1) ** 2)
    return np.concatenate([np.full((1, *angle.shape), 100), signal]), np.einsum("di,dj->dij", directions, directions)


def compute_mean_anisotropy(dwi, design):
    attenuation = -np.log(np.maximum(dwi[1:] / dwi[0], 1e-3)).reshape(len(design), -1)
    values = np.linalg.eigvalsh((np.linalg.pinv(design.reshape(-1, 9)) @ attenuation).T.reshape(-1, 3, 3))
    return np.sqrt(1.5 * 3 * values.var(1) / (values**2).sum(1)).mean()


def test_diffusion_keeps_its_anisotropy_without_a_noise_model():
    truth, design = make_diffusion_series()
    g = np.hypot(add_noise(truth, 5), np.random.default_rng(2).normal(0, 5, truth.shape))
    noise = hsa.estimate_noise(g, series_axis=0)
    assert isinstance(noise, Rician) and noise.sigma == pytest.approx(5, rel=0.1)
    anisotropy = compute_mean_anisotropy(hsa.restore(g, series_axis=0), design)
    assert anisotropy == pytest.approx(compute_mean_anisotropy(truth, design), rel=0.05)


@pytest.mark.parametrize(
    "draw",
    [
        lambda f, rng: rng.normal(f, 5),
        lambda f, rng: rng.normal(f, 5).clip(0),
        lambda f, rng: np.abs(rng.normal(f, 5)),
        lambda f, rng: rng.normal(f + 20, 5),
        lambda f, rng: 1.0 * rng.poisson(f),
        lambda f, rng: f * rng.gamma(2, 1 / 2, f.shape),
        lambda f, rng: f * rng.rayleigh(size=f.shape),
    ],
    ids=["signed", "clipped", "rectified", "offset", "counts", "speckle", "amplitude speckle"],
)
def test_other_noise_near_zero_is_not_rician(draw):
    g = draw(make_diffusion_series()[0], np.random.default_rng(0))
    assert not isinstance(hsa.estimate_noise(g, series_axis=0), Rician)


def test_a_small_target_keeps_its_own_spectrum():
    background, spectrum = make_spectra(), 30 * np.sin(np.arange(48))
    truth = background.copy()
    truth[:, 10:12, 20:22] += spectrum[:, None, None]
    kept = (hsa.restore(add_noise(truth, 10), series_axis=0) - background)[:, 10:12, 20:22].mean((1, 2))
    assert kept @ spectrum / (spectrum @ spectrum) > 0.8


def test_noise_is_estimated_by_band_under_a_texture_as_fine_as_noise():
    sigma = np.random.default_rng(2).uniform(2, 20, (24, 1, 1))
    g = add_noise(repeat_frame(make_texture((48, 48), width=0), 24), sigma)
    np.testing.assert_allclose(hsa.estimate_noise(g, series_axis=0).std(g), sigma, rtol=0.2)


@pytest.mark.parametrize(
    ("noise", "draw"),
    [
        (Poisson(gain=10), lambda f, rng: 10.0 * rng.poisson(f / 10)),
        (Rician(50), lambda f, rng: np.hypot(f + rng.normal(0, 50, f.shape), rng.normal(0, 50, f.shape))),
        (Speckle(4), lambda f, rng: f * rng.gamma(4, 1 / 4, f.shape)),
        (Curve((0, 250), (5, 30)), lambda f, rng: rng.normal(f, 5 + f / 10)),
        (Gaussian(20, clip=(0, 160)), lambda f, rng: rng.normal(f, 20).clip(0, 160)),
        (Gaussian(20, outliers=0.02), lambda f, rng: rng.normal(f, 20) + 500 * (rng.random(f.shape) < 0.02)),
    ],
    ids=["poisson", "rician", "speckle", "curve", "clipped", "outliers"],
)
def test_every_noise_model_gains(noise, draw):
    truth = make_spectra(24).clip(0, 155)
    assert compute_gain(draw(truth, np.random.default_rng(0)), truth, noise=noise) > 3


@pytest.mark.parametrize(
    ("shape", "axes", "options"),
    [((256,), (1,), {}), ((10, 12, 12), (1, 2, 3), {}), ((24, 24, 3), (1, 2), {"channel_axis": 3})],
    ids=["signals", "volumes", "colour"],
)
@pytest.mark.parametrize("frame_count", [3, 12])
def test_signals_volumes_and_colour_gain(shape, axes, options, frame_count):
    truth = repeat_frame(make_texture(shape), frame_count)
    assert compute_gain(add_noise(truth), truth, axes, sigma=20, **options) > 1


def test_missing_pixels_are_filled_from_other_frames():
    truth = repeat_frame(make_texture((32, 32)), 16)
    mask = np.zeros(truth.shape, bool)
    mask[5, 8:20, 8:20] = True
    g = np.where(mask, 1e6, add_noise(truth))
    assert np.array_equal(np.isnan(hsa.restore(g, mask=mask, series_axis=0)), mask)
    assert compute_error(hsa.restore(g, mask=mask, fill=True, series_axis=0)[mask], truth[mask]) < 10


@pytest.mark.parametrize("make_truth", [make_spectra, make_pan])
def test_posterior_has_the_restoration_and_calibrated_intervals(make_truth):
    truth = make_truth()
    g = add_noise(truth)
    result = hsa.posterior(g, 20, series_axis=0, samples=1)
    assert np.array_equal(result.mean, hsa.restore(g, 20, series_axis=0, workers=1))
    low, high = result.interval(0.9)
    assert 0.8 < np.mean((low < truth) & (truth < high)) < 0.98


@pytest.mark.parametrize("statistic", [lambda x: x.mean(-3), lambda x: np.diff(x, axis=-3)], ids=["mean", "difference"])
@pytest.mark.parametrize("is_still", [True, False], ids=["still", "unrelated"])
def test_draws_cover_statistics_that_combine_frames(is_still, statistic):
    truth = np.stack([make_texture((40, 40), 0 if is_still else seed) for seed in range(16)])
    truth *= np.random.default_rng(2).uniform(0.9, 1.1, (16, 1, 1))  # so that differences have an error
    result = hsa.posterior(add_noise(truth), 20, series_axis=0, samples=8)
    drawn_std = np.sqrt(np.mean(statistic(result.samples - result.mean) ** 2))
    # Independent draws of the still scene would give 0.25 for the mean.
    assert 0.7 < drawn_std / compute_error(statistic(result.mean), statistic(truth)) < 2


def test_draws_under_dask_equal_those_in_memory():
    g = add_noise(make_spectra(12, 24))
    lazy, expected = (hsa.posterior(x, 20, series_axis=0, samples=2).samples for x in (da.from_array(g, 10), g))
    np.testing.assert_array_equal(lazy.compute(), expected)


@pytest.mark.parametrize("max_sample_size", [2**23, 2**14])
def test_windows_under_dask_equal_the_call_in_memory(monkeypatch, max_sample_size):
    monkeypatch.setattr(grid, "SERIES_WINDOW", 32)
    monkeypatch.setattr(sample, "MAX_SAMPLE_SIZE", max_sample_size)
    truth = make_spectra(96, 24)
    g = add_noise(truth)
    assert len(grid.plan_grid(g.shape, resolve_axes(g.shape, None, None, None, 0)).edges[0]) == 4
    expected = hsa.restore(g, series_axis=0, effort=0.1)
    assert compute_error(expected, truth) < 7
    assert np.array_equal(hsa.restore(da.from_array(g, (20, 12, 24)), series_axis=0, effort=0.1).compute(), expected)


def test_blocks_of_a_long_series_are_bounded():
    shape = (3, 100_000, 2048, 2048)
    edges = grid.plan_grid(shape, resolve_axes(shape, None, (2, 3), None, 1)).edges
    assert [axis_edges[1] for axis_edges in edges] == [1, 256, 128, 128]


@pytest.mark.parametrize("g", [np.zeros((4, 8, 8)), np.full((4, 8, 8), np.nan), np.arange(8.0).reshape(2, 2, 2)])
def test_degenerate_series_come_back_unchanged(g):
    np.testing.assert_array_equal(hsa.restore(g, series_axis=0), g)


def test_the_other_axes_are_read_as_without_the_series_axis():
    axes = resolve_axes((5, 20, 30, 3), "auto", None, None, 0)
    assert (axes.series, axes.spatial, axes.channel) == (0, (1, 2), 3)
    axes = resolve_axes((20, 30, 3), "auto", None, None, -1)
    assert (axes.series, axes.spatial, axes.channel) == (2, (0, 1), None)


@pytest.mark.parametrize(
    ("dims", "argument", "expected"),
    [
        (("time", "y", "x"), "auto", 0),
        (("y", "x", "wavelength"), "auto", 2),
        (("channel", "y", "x"), "auto", None),
        (("z", "y", "x"), "auto", None),
        (("time", "y", "x"), None, None),
        (("y", "echo", "x"), "echo", 1),
    ],
)
def test_a_data_array_states_its_series_axis(dims, argument, expected):
    assert build_observation(xr.DataArray(np.zeros((6, 7, 8)), dims=dims), series_axis=argument).axes.series == expected


@pytest.mark.parametrize(
    "options", [{"psf": np.ones((3, 3))}, {"estimate": "map"}, {"axes": (0, 1)}, {"channel_axis": 0}], ids=str
)
def test_conflicting_arguments_are_rejected(options):
    with pytest.raises(ValueError, match="series_axis"):
        hsa.restore(np.zeros((5, 8, 8)), 1, series_axis=0, **options)


def test_flow_finds_a_subpixel_shift():
    frames = make_pan(2).astype(np.float32)[None] / 20
    flow = refine_flow(estimate_coarse_flows(frames)[0][:, 1:], frames[:, 1:], upsample_lanczos(frames[:, :1]))
    flow = flow[:, 0, 3:-3, 3:-3]
    np.testing.assert_allclose(np.median(flow, (1, 2)), (1.3, 2.4), atol=0.1)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("shape", [(1, 1, 1), (5, 300, 37), (8, 3, 64), (3, 0, 2), (0, 2, 3)])
def test_matrix_products_add_their_terms_in_order(shape, dtype):
    rng, (row_count, term_count, column_count) = np.random.default_rng(0), shape
    left, right = (
        rng.normal(size=size).astype(dtype) for size in ((row_count, term_count), (2, term_count, column_count))
    )
    expected = np.zeros((2, row_count, column_count), dtype)
    for term in range(term_count):
        expected += left[:, term, None] * right[:, None, term]
    np.testing.assert_array_equal(multiply_matrices(left, right), expected)
    np.testing.assert_array_equal(multiply_matrices(np.asfortranarray(left), np.asfortranarray(right)), expected)


def test_linear_algebra_agrees_with_lapack():
    rotation = np.linalg.qr(np.random.default_rng(0).normal(size=(12, 12)))[0]
    expected = 0.5 ** np.arange(12)
    matrix = rotation * expected @ rotation.T
    (values,), (vectors,) = find_leading_eigenvectors(matrix[None], 4, 40)
    np.testing.assert_allclose(values, expected[:4])
    np.testing.assert_allclose(np.abs(vectors @ rotation[:, :4]), np.eye(4), atol=1e-6)
    np.testing.assert_allclose(invert_positive_definite(matrix), np.linalg.inv(matrix), atol=1e-6)


def test_a_moving_series_is_bitwise_independent_of_the_thread_count():
    """It has two groups of frames for the denoiser, and five batches for motion compensation."""
    scene = hsa.scenes.regions((128, 200), 3)
    g = np.stack([scene[:, 7 * k : 7 * k + 128] for k in range(10)])
    g = np.float32(g + 20 * np.random.default_rng(0).standard_normal(g.shape))
    expected, actual = (hsa.restore(g, 20, series_axis=0, effort=0.1, workers=workers) for workers in (1, 3))
    np.testing.assert_array_equal(actual, expected)
