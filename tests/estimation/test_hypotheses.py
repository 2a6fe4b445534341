"""Blind calls on data that resembles no-data, impulses, clipping, counts, a mosaic or stripes, and on data that is."""

import pickle

import numpy as np
import pytest
from scipy import ndimage
from support.images import add_gaussian_noise, compute_rms

import hsa
from hsa._data.spikes import find_spikes
from hsa._estimation.evidence import weigh_evidence
from hsa.noise import Gaussian, Poisson
from hsa.scenes import psnr

SIDE = 128
ROWS, COLUMNS = np.indices((SIDE, SIDE))
UNIFORM = np.random.default_rng(5).random((SIDE, SIDE))
WHITE = np.random.default_rng(6).standard_normal((SIDE, SIDE))


def make_shapes():
    intensities = hsa.scenes.regions((SIDE, SIDE), 2, count=10)
    return ndimage.gaussian_filter(np.interp(intensities, (intensities.min(), intensities.max()), (30, 220)), 0.8)


def to_uint8(x):
    return np.uint8(np.rint(np.clip(x, 0, 255)))


def add_impulses(g, fraction):
    return np.where(fraction > UNIFORM, 255 * (fraction / 2 > UNIFORM), g)


def encode_gamma(linear):
    return 255 * np.clip(linear, 0, 1) ** (1 / 2.2)


def encode_srgb(linear):
    linear = np.clip(linear, 0, 1)
    return 255 * np.where(linear < 0.0031308, 12.92 * linear, 1.055 * linear ** (1 / 2.4) - 0.055)


SHAPES = make_shapes()
TEXTURED = SHAPES + 12 * ndimage.gaussian_filter(WHITE.T, 1)
LINES = {
    "diagonals": (ROWS == COLUMNS, ROWS + COLUMNS == SIDE - 1),
    "oblique": (ROWS // 3 == COLUMNS - 40, ROWS == COLUMNS * 2 // 3 + 11),
    "dashed": ((ROWS == 20) & (COLUMNS % 4 < 2), (COLUMNS == 90) & (ROWS % 4 < 2)),
}


def test_a_weight_is_exact_for_clear_evidence_and_gradual_for_any_sample_size():
    assert [weigh_evidence(x) for x in (-10.0, 0.0, 10.0)] == [0, 0.5, 1]
    assert 0.5 < weigh_evidence(np.full(10**6, 0.05)) < 0.9


@pytest.mark.parametrize("sigma", [0, 3])
@pytest.mark.parametrize("name", LINES)
def test_black_and_white_lines_are_not_impulses(name, sigma):
    white, black = LINES[name]
    g = to_uint8(np.where(white, 255, np.where(black, 0, TEXTURED + sigma * WHITE)))
    assert hsa.estimate_noise(g).impulses == ()
    assert compute_rms((hsa.restore(g) - g)[white | black]) < 5  # erasing them gives over 100


def test_a_line_survives_the_removal_of_impulses():
    line = LINES["diagonals"][0]
    f = hsa.restore(
        to_uint8(np.where(line, 255, add_impulses(SHAPES + 3 * WHITE, 0.008))), noise=Gaussian(3, impulses=(0, 255))
    )
    assert np.median(f[line]) > 245
    assert np.quantile(np.abs(f - SHAPES)[(UNIFORM < 0.008) & ~line], 0.9) < 10


@pytest.mark.parametrize("spacing", [3, 5, 8, 13])
@pytest.mark.parametrize("has_black_dots", [False, True])
def test_regular_dots_are_not_impulses(spacing, has_black_dots):
    dots = (ROWS % spacing == 0) & (COLUMNS % spacing == 0)
    g = to_uint8(np.where(dots, 255 * ((ROWS + COLUMNS) // spacing % 2 | (not has_black_dots)), SHAPES + 3 * WHITE))
    assert hsa.estimate_noise(g).impulses == ()
    assert compute_rms((hsa.restore(g) - g)[dots]) < 5


@pytest.mark.parametrize(("fraction", "sigma"), [(0.01, 0), (0.05, 20), (0.4, 5)])
def test_impulses_are_found_at_any_density(fraction, sigma):
    g = add_impulses(SHAPES + sigma * WHITE, fraction)
    for noise in map(hsa.estimate_noise, (to_uint8(g), g.clip(0, 255))):
        assert (noise.impulses, noise.impulse_weight, noise.nodata) == ((0, 255), 1, None)


def test_salt_is_removed_gradually_as_it_becomes_too_dense_for_point_sources():
    weights = []
    for fraction in np.geomspace(0.002, 0.015, 16):
        noise = hsa.estimate_noise(to_uint8(np.where(fraction > UNIFORM, 255, SHAPES / 2 + 5 * WHITE)))
        weights.append(noise.impulse_weight * bool(noise.impulses))
    assert (weights[0], weights[-1]) == (0, 1)
    assert np.abs(np.diff(weights)).max() < 0.35


def test_an_impulse_weight_blends_with_the_data():
    g = add_impulses(SHAPES + 5 * WHITE, 0.05)
    full, part = (hsa.restore(g, noise=Gaussian(5, impulses=(0, 255), impulse_weight=w), effort=0.1) for w in (1, 0.25))
    np.testing.assert_allclose(part, np.where(UNIFORM < 0.05, 0.25 * full + 0.75 * g, full))


@pytest.mark.parametrize("encode", [encode_gamma, encode_srgb])
def test_shadows_do_not_darken_under_a_tone_curve_after_clipping(encode):
    linear = (SHAPES / 255) ** 2.2 / 3
    g, truth = to_uint8(encode(linear + 0.03 * WHITE)), encode(linear)
    noise = hsa.estimate_noise(g)
    assert (noise.clip_weights[0], noise.nodata) == (0, None)
    assert psnr(hsa.restore(g), truth) > psnr(hsa.restore(np.float32(g)), truth) - 0.05


def test_noise_that_is_clipped_as_stored_is_corrected():
    truth = SHAPES / 8
    g = to_uint8(truth + 20 * WHITE)
    assert hsa.estimate_noise(g).clip_weights == (1, 1)
    assert psnr(hsa.restore(g), truth) > psnr(hsa.restore(np.float32(g)), truth) + 2


def test_a_clip_weight_acts_in_proportion():
    g = to_uint8(4 + 25 * WHITE)
    none, half, full = (hsa.restore(g, noise=Gaussian(25, clip_weights=(w, 1))).mean() for w in (0, 0.5, 1))
    assert full < none - 5
    assert 0.3 < (half - none) / (full - none) < 0.7


def test_clipped_logarithmic_speckle_is_not_nodata():
    g = to_uint8(SHAPES / 2 + 50 + 25 * np.log(-np.log(UNIFORM)))
    assert (g == 0).mean() > 0.01
    assert hsa.estimate_noise(g).nodata is None
    assert np.quantile(hsa.restore(g)[g == 0], 0.05) > 20


def test_saturated_counts_are_restored():
    truth = 250 * SHAPES / np.quantile(SHAPES, 0.97)
    counts = 4 * np.random.default_rng(0).poisson(truth / 4)
    g, truth = to_uint8(counts), np.minimum(truth, 255)
    noise = hsa.estimate_noise(g)
    assert (g == 255).mean() > 0.02
    assert (type(noise), noise.nodata, noise.clip) == (Poisson, None, (-np.inf, 255))
    assert psnr(hsa.restore(g), truth) > psnr(hsa.restore(g, noise=Poisson(4, clip=(None, 255))), truth) - 0.3


@pytest.mark.parametrize("width", [1, 30, 32])
@pytest.mark.parametrize("repeats", [1, 10])
def test_a_border_without_data_is_found_on_every_side(width, repeats):
    g = add_gaussian_noise(np.tile(SHAPES + 40, (repeats, repeats)), 8)
    g[:width] = 0
    assert [hsa.estimate_noise(np.rot90(g, k)).nodata for k in range(4)] == [0] * 4


def test_a_frame_that_measures_the_nodata_value_of_another_keeps_it():
    marked, counts = np.where(ROWS < 30, 0, SHAPES + 40 + 5 * WHITE), np.random.default_rng(0).poisson(SHAPES / 100)
    assert hsa.estimate_noise(np.stack([marked, marked.T]), axes=(1, 2)).nodata == 0
    assert hsa.estimate_noise(np.stack([marked, counts]), axes=(1, 2)).nodata is None


def test_nodata_acts_gradually_as_its_value_leaves_the_noise():
    is_marked, weights, kept_fractions = UNIFORM < 0.02, [], []
    for value in np.linspace(80, 70, 21):
        g = np.where(is_marked, value, np.maximum(100 + SHAPES / 20 + 5 * WHITE, value + 0.01))
        noise = hsa.estimate_noise(g)
        weights.append(noise.nodata_weight * (noise.nodata == value))
        kept_fractions.append(np.mean(((100 + SHAPES / 20 - hsa.restore(g)) / (100 + SHAPES / 20 - g))[is_marked]))
    assert (weights[0], weights[-1]) == (0, 1)
    assert np.abs(np.diff(kept_fractions)).max() < 0.35


def test_a_nodata_weight_blends_the_mean_and_the_std():
    g = np.where(UNIFORM < 0.02, 0, 10 + 5 * WHITE)[:48, :48]
    options = {"prior": "smooth", "samples": 0}  # "auto" may select another prior for each call
    full, part, none = (hsa.posterior(g, noise=Gaussian(5, nodata=0, nodata_weight=w), **options) for w in (1, 0.25, 0))
    assert not full.mean[g == 0].any() and none.mean[g == 0].all()
    np.testing.assert_allclose(part.mean, 0.25 * full.mean + 0.75 * none.mean)
    np.testing.assert_allclose(part.std, 0.25 * full.std + 0.75 * none.std, rtol=1e-6)


@pytest.mark.parametrize("lines", [ROWS, COLUMNS], ids=["rows", "columns"])
@pytest.mark.parametrize("offset_std", [0, 2])
def test_alternating_lines_are_removed(lines, offset_std):
    g = SHAPES + 3 * WHITE + offset_std * WHITE[0][lines]
    alternating = g + 6 * (-1) ** lines
    assert hsa.estimate_noise(alternating).mosaic == 0
    assert compute_rms(hsa.restore(alternating) - SHAPES) < 1.15 * compute_rms(hsa.restore(g) - SHAPES)


@pytest.mark.parametrize("lines", [ROWS, COLUMNS], ids=["rows", "columns"])
@pytest.mark.parametrize("frequency", [0.382, 0.46])
def test_clock_interference_is_removed(lines, frequency):
    g = SHAPES + 3 * WHITE
    with_interference = g + 5 * np.sin(2 * np.pi * frequency * lines + 1)
    assert compute_rms(hsa.restore(with_interference) - SHAPES) < 1.3 * compute_rms(hsa.restore(g) - SHAPES)


GRATING = np.sin(2 * np.pi * 0.4 * COLUMNS)
GRATING_SCENES = {
    "alone": 100 + 5 * GRATING,
    "in some columns": SHAPES + 5 * GRATING * (COLUMNS < 70),
    "in some rows": SHAPES + 5 * GRATING * (ROWS < 50),
    "harmonic": SHAPES + 10 * (COLUMNS % 5 == 0),
}


@pytest.mark.parametrize("name", GRATING_SCENES)
def test_a_fine_grating_is_not_interference(name):
    assert hsa.estimate_noise(GRATING_SCENES[name] + 3 * WHITE).column_offsets < 0.5  # the gratings have 3.5 or more


@pytest.mark.parametrize("length", [10, 40])
@pytest.mark.parametrize("transposed", [False, True])
def test_stripes_that_drift_along_their_lines_are_removed(length, transposed):
    drift = ndimage.gaussian_filter1d(WHITE, length, 0)
    drift -= drift.mean(0)
    g = add_gaussian_noise(SHAPES, 4) + 8 * WHITE[0] + 4 * drift / drift.std()
    f = hsa.restore(g.T).T if transposed else hsa.restore(g)
    # Steps between lines leave out the coarsest offsets, which cannot be told from the scene.
    assert compute_rms(np.diff(f - SHAPES)) < 0.7 * compute_rms(np.diff(4 * drift / drift.std()))


def test_stripes_whose_strength_varies_along_them_are_removed():
    uniform, varying = (
        hsa.restore(SHAPES + 6 * gain * WHITE[0][COLUMNS] + 3 * WHITE, noise=Gaussian(3, column_offsets=6)) - SHAPES
        for gain in (1, np.linspace(0.5, 1.5, SIDE)[ROWS])
    )
    assert compute_rms(np.diff(varying)) < 1.15 * compute_rms(np.diff(uniform))  # constant offsets give 1.8


@pytest.mark.parametrize("std", [8, 20, 100])
def test_the_lines_of_a_kymograph_are_not_stripes(std):
    truth = 100 + std * WHITE[0][ROWS]
    assert compute_rms(hsa.restore(add_gaussian_noise(truth, 3)) - truth) < 3


@pytest.mark.parametrize("rate", [0.01, 0.05])
@pytest.mark.parametrize("max_count", [1, 100])
def test_sparse_counts_are_restored(rate, max_count):
    truth = np.kron(SHAPES, np.ones((2, 2))) * rate / SHAPES.mean()
    g = np.minimum(np.random.default_rng(0).poisson(truth), max_count)
    f = hsa.restore(g)
    best = min(compute_rms(ndimage.gaussian_filter(1.0 * g, width) - truth) for width in (4, 6, 8, 12, 16, 24))
    assert compute_rms(f - truth) < 1.25 * best
    assert f[g > 0].mean() > 0.85 * truth[g > 0].mean()


def test_a_compact_source_among_sparse_counts_keeps_its_flux():
    truth = 0.02 + 30 * ndimage.gaussian_filter(1.0 * ((ROWS == 64) & (COLUMNS == 64)), 0.7)
    g = np.random.default_rng(0).poisson(truth)
    assert hsa.restore(g)[62:67, 62:67].sum() > 0.85 * g[62:67, 62:67].sum()


BINARY_PICTURES = {
    "area": SHAPES > 150,
    "outline": ndimage.morphological_gradient(1 * (SHAPES > 150), 2) > 0,
    "diagonals": LINES["diagonals"][0] | LINES["diagonals"][1],
    "lattice": (ROWS % 8 == 0) & (COLUMNS % 8 == 0),
    "one point": (ROWS == 64) & (COLUMNS == 64),
    "dither": SHAPES / 255 > UNIFORM,
}


@pytest.mark.parametrize("name", BINARY_PICTURES)
def test_a_picture_of_zeros_and_ones_is_not_counts(name):
    assert hsa.estimate_noise(1.0 * BINARY_PICTURES[name]) == Gaussian(0.0)


def test_points_count_as_photons_gradually_as_they_become_too_dense_for_a_picture():
    uniform, weights = np.random.default_rng(0).random((256, 256)), []
    for fraction in np.geomspace(0.002, 0.004, 16):
        noise = hsa.estimate_noise(1.0 * (fraction > uniform))
        weights.append(float(type(noise) is Poisson) if noise.variation is None else noise.variation.item())
    assert (weights[0], weights[-1]) == (0, 1)
    assert np.abs(np.diff(weights)).max() < 0.35


def test_a_stray_pixel_does_not_make_low_counts_nodata():
    g = 0.5 * np.random.default_rng(0).poisson(SHAPES / 100)
    g[40, 40] = 0.123
    noise = hsa.estimate_noise(g)
    assert (type(noise), noise.gain, noise.nodata) == (Poisson, 0.5, None)


FIREFLY_NOISES = {
    "gaussian": lambda x, rng: x + 10 * rng.standard_normal(x.shape),
    "poisson": lambda x, rng: 4.0 * rng.poisson(x / 4),
    "speckle": lambda x, rng: x * rng.gamma(16, 1 / 16, x.shape),
}


@pytest.mark.parametrize("name", FIREFLY_NOISES)
def test_fireflies_keep_their_value_and_do_not_spread(name):
    rng, truth = np.random.default_rng(0), np.kron(SHAPES, np.ones((2, 2)))
    without = FIREFLY_NOISES[name](truth, rng)
    fireflies = rng.random(truth.shape) < 0.002
    g = np.where(fireflies, truth * 10 ** rng.uniform(1, 4, truth.shape), without)
    neighbours = ndimage.binary_dilation(fireflies, np.ones((3, 3))) & ~fireflies
    f = hsa.restore(g)
    assert compute_rms((f - truth)[neighbours]) < 1.5 * compute_rms((hsa.restore(without) - truth)[neighbours])
    assert np.median(f[fireflies] / g[fireflies]) == 1


def test_the_peak_of_a_resolved_star_is_no_spike():
    g = 1e5 * ndimage.gaussian_filter(1.0 * ((ROWS % 32 == 16) & (COLUMNS % 32 == 16)), 0.8) + WHITE
    assert not hsa.estimate_noise(g).spikes


def test_a_model_that_was_stored_without_weights_acts_fully():
    model = Gaussian(5, impulses=(0, 255))
    for name in ("nodata_weight", "impulse_weight", "clip_weights", "spikes"):
        del vars(model)[name]
    loaded = pickle.loads(pickle.dumps(model))
    assert (loaded.nodata_weight, loaded.impulse_weight, loaded.clip_weights, loaded.spikes) == (1, 1, (1, 1), False)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"nodata_weight": 2}, "nodata_weight must be between 0 and 1"),
        ({"impulse_weight": 2}, "impulse_weight must be between 0 and 1"),
        ({"clip_weights": (1, -1)}, "clip_weights must be 0 or more"),
        ({"clip_weights": 1}, "clip_weights must be a pair"),
        ({"spikes": 0.1}, "spikes must be True or False"),
    ],
)
def test_invalid_keywords_are_refused(keywords, message):
    with pytest.raises((TypeError, ValueError), match=message):
        Gaussian(1, **keywords)


def test_the_end_of_a_thin_line_is_no_spike():
    g = np.random.default_rng(0).normal(size=(1, 1, 20, 20))
    g[..., 5, 4:12] += 100
    g[..., 14, 7:9] += 100
    assert np.argwhere(find_spikes(g, None, np.ones_like)[0, 0]).tolist() == [[14, 7], [14, 8]]
