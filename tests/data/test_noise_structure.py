"""The keywords of a noise model: `spectrum`, `variation`, stripes, `mosaic`, `nodata` and `impulses`."""

import pickle

import dask.array as da
import numpy as np
import pytest
from support.images import NOISY, SCENE, add_gaussian_noise, compute_rms, make_scene

import hsa
from hsa._data.normalised import normalise_observation
from hsa._data.observation import build_observation
from hsa._pipeline import grid
from hsa.noise import Curve, Gaussian, Poisson

LOW_EFFORT_OPTIONS = {"prior": "hard_edges", "effort": 0.3}
FREQUENCIES = np.fft.fftfreq(64)
FULL_MODEL = Curve(
    (0, 255), (5, 9), spectrum=[[3, 1], [2, 0.5]], variation=[[1, 2, 1]], patchy=True, row_offsets=2, column_offsets=1,
    mosaic=1, nodata=0,
)  # fmt: skip


def normalise_zeros(noise, shape=(64, 64), **options):
    return normalise_observation(build_observation(np.zeros(shape), noise=noise, **options))


def compute_power(normalised):
    """Return the noise power at `FREQUENCIES`, in the units of `g`."""
    return (
        normalised.compute_noise_power([FREQUENCIES] * len(normalised.spacing))
        * (normalised.sigma * normalised.unit) ** 2
    )


def test_white_noise_has_unit_power():
    normalised = normalise_zeros(Gaussian(3), (8, 64, 3))
    assert np.array_equal(normalised.compute_noise_power([FREQUENCIES] * 2), np.ones((1, 1, 1, 1)))
    assert normalised.sigma * normalised.unit == 3


@pytest.mark.parametrize("rho", [-0.2, 0.3, 0.7])
def test_correlation_is_that_of_adjacent_pixels(rho):
    covariance = np.fft.ifft2(compute_power(normalise_zeros(Gaussian(3, correlation=rho)))[0, 0]).real
    assert covariance[[0, 0, 1], [0, 1, 0]] == pytest.approx([9, 9 * rho, 9 * rho], rel=1e-3)


def test_the_chain_uses_the_noise_power_at_low_frequencies():
    control_points = np.exp(-8 * np.linspace(0, 0.5, 5))
    normalised = normalise_zeros(Gaussian(3, spectrum=np.outer(control_points, control_points)))
    radius = np.hypot(FREQUENCIES[:, None], FREQUENCIES)
    assert compute_power(normalised).mean() == pytest.approx(9, rel=0.01)
    assert normalised.compute_noise_power([FREQUENCIES] * 2)[
        0, 0, (radius > 0.03) & (radius < 0.15)
    ].mean() == pytest.approx(1, 0.03)


def test_a_spectrum_follows_its_axes_into_the_canonical_layout():
    """A short last axis is swapped with the first."""
    power = compute_power(normalise_zeros(Gaussian(1, spectrum=[[9], [1]]), (200, 10)))
    assert power.shape == (1, 1, 1, 64)
    assert power[0, 0, 0, 0] / power[0, 0, 0, 32] == pytest.approx(9)


def test_noise_that_channels_share_lies_in_the_luminance():
    power = compute_power(normalise_zeros(Gaussian(2, spectrum=[[[1, 0, 0]]]), (64, 64, 3)))
    assert power.ravel() == pytest.approx([12, 0, 0], abs=1e-5)


def test_variation_acts_as_a_sigma_map():
    model = Gaussian(4, variation=[[1, 3, 2]])
    sigma = 4 * np.interp(np.arange(96), [0, 47.5, 95], [1, 3, 2])[None]
    assert hsa.energy(SCENE, NOISY, noise=model, prior="pairs") == pytest.approx(
        hsa.energy(SCENE, NOISY, sigma, prior="pairs")
    )


def test_blocks_and_tiles_take_their_part_of_the_control_points(monkeypatch):
    monkeypatch.setitem(grid.BLOCK_PIXELS, 2, 2**12)
    monkeypatch.setitem(grid.HALO, 2, 4)
    truth, variation = make_scene(128, 192), np.array([[[0, 0, 1, 1]], [[1, 1, 0, 0]]])
    g = np.stack([add_gaussian_noise(truth)] * 2)
    options = {"noise": Gaussian(12, variation=variation, spectrum=[[[1, 1]], [[2, 1]]]), "axes": (1, 2), "effort": 0.3}
    f = hsa.restore(g, **options)
    assert np.array_equal(f[0, :, :64], g[0, :, :64]) and np.array_equal(f[1, :, 128:], g[1, :, 128:])
    assert max(compute_rms((f[0] - truth)[:, 128:]), compute_rms((f[1] - truth)[:, :64])) < 4
    assert np.array_equal(hsa.restore(da.from_array(g, (1, 64, 64)), **options).compute(), f)


def test_patchy_noise_leaves_a_noiseless_region_unchanged():
    g = np.where(np.arange(96) < 30, SCENE, NOISY)
    f = hsa.restore(g, noise=Gaussian(12, patchy=True), **LOW_EFFORT_OPTIONS)
    assert compute_rms((f - g)[:, :26]) < 0.2
    assert compute_rms((f - SCENE)[:, 30:]) < 1.2 * compute_rms(
        (hsa.restore(NOISY, 12, **LOW_EFFORT_OPTIONS) - SCENE)[:, 30:]
    )


def test_patchy_changes_nothing_where_the_noise_is_uniform():
    assert np.array_equal(
        hsa.restore(NOISY, noise=Gaussian(12, patchy=True), **LOW_EFFORT_OPTIONS),
        hsa.restore(NOISY, 12, **LOW_EFFORT_OPTIONS),
    )


@pytest.mark.parametrize("transposed", [False, True])
def test_stripes_are_removed_and_straight_edges_preserved(transposed):
    truth = make_scene(128, 128) + 40 * (np.arange(128) >= 50) + 60 * (np.arange(128) == 90)
    g = add_gaussian_noise(truth + add_gaussian_noise(np.zeros(128), 6, seed=1), 6)
    if transposed:
        f = hsa.restore(g.T, noise=Gaussian(6, row_offsets=6), **LOW_EFFORT_OPTIONS).T
    else:
        f = hsa.restore(g, noise=Gaussian(6, column_offsets=6), **LOW_EFFORT_OPTIONS)
    profile = (f - truth).mean(0)
    assert compute_rms(f - truth) < 2.5
    assert abs(profile[50:56].mean() - profile[44:50].mean()) < 8 and abs(profile[90]) < 15


def test_a_mosaic_is_restored_plane_by_plane():
    truth = make_scene(81, 95) * np.tile([[0.5, 1], [1, 0.6]], (41, 48))[:81, :95]
    g = add_gaussian_noise(truth, 4)
    assert compute_rms(hsa.restore(g, noise=Gaussian(4, mosaic=1)) - truth) < 2
    full, half, none = (
        hsa.restore(g, noise=Gaussian(4, mosaic=blend_weight), **LOW_EFFORT_OPTIONS) for blend_weight in (1, 0.5, 0)
    )
    assert compute_rms(half - (full + none) / 2) < 0.2 * compute_rms(full - none)


@pytest.mark.parametrize("fill", [False, True])
def test_pixels_without_data_keep_their_value_and_have_no_influence(fill):
    is_nodata = np.random.default_rng(1).random(SCENE.shape) < 0.1
    g = np.where(is_nodata, 0, NOISY + 500)
    f = hsa.restore(g, noise=Gaussian(12, nodata=0), fill=fill, **LOW_EFFORT_OPTIONS)
    assert np.array_equal(f, np.nan_to_num(hsa.restore(g, 12, mask=is_nodata, **LOW_EFFORT_OPTIONS)))


def test_impulses_are_filled_but_not_saturated_areas_or_missing_pixels():
    uniform = np.random.default_rng(1).random(SCENE.shape)
    g = np.where(uniform < 0.1, 300.0 * (uniform < 0.05), NOISY)
    g[20:40, 20:40], g[0, 0] = 300, np.nan
    f = hsa.restore(g, noise=Gaussian(12, impulses=(0, 300)), **LOW_EFFORT_OPTIONS)
    assert compute_rms((f - SCENE)[45:]) < 6 and f[22:38, 22:38].min() > 290
    assert np.argwhere(np.isnan(f)).tolist() == [[0, 0]]


def test_the_blur_of_a_mosaic_is_rejected():
    with pytest.raises(ValueError, match="demosaic it"):
        hsa.restore(NOISY, noise=Gaussian(4, mosaic=1), psf=np.ones((3, 3)))


def test_a_model_survives_repr_and_pickling():
    assert eval(repr(FULL_MODEL), vars(hsa.noise)) == pickle.loads(pickle.dumps(FULL_MODEL)) == FULL_MODEL
    assert repr(Poisson(2)) == "Poisson(gain=2.0, offset=0.0, read_noise=0.0)"
    assert np.isfinite(hsa.restore(NOISY, noise=FULL_MODEL, effort=0.2)).all()


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"spectrum": 2}, "spectrum must be an array"),
        ({"spectrum": [1, 2]}, "spectrum of noise has shape"),
        ({"spectrum": [[0, 0]]}, "0 throughout"),
        ({"variation": [[1, -1]]}, "variation must be 0 or more"),
        ({"mosaic": 2}, "mosaic must be 1"),
        ({"row_offsets": -1}, "row_offsets must be 0 or more"),
    ],
)
def test_invalid_keywords_are_rejected(keywords, message):
    with pytest.raises(ValueError, match=message):
        hsa.restore(NOISY, noise=Gaussian(1, **keywords))
