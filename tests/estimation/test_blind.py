"""`restore` without a noise model, on noise that is not white and even, and on signal that looks like noise."""

import numpy as np
import pytest
from scipy import ndimage
from support.images import add_gaussian_noise, add_speckle, compute_rms

import hsa
from hsa._estimation.compression import estimate_quantisation_power
from training.degradations.cameras import compress_jpeg, demosaic
from training.degradations.simulators import SIMULATORS

SIDE = 192
ROWS, COLUMNS = np.indices((SIDE, SIDE))
UNIFORM = np.random.default_rng(5).random((SIDE, SIDE))


def make_shapes(side=SIDE, channels=None):
    intensities = hsa.scenes.regions((side, side), 2, count=10, channels=channels)
    return ndimage.gaussian_filter(
        np.interp(intensities, (intensities.min(), intensities.max()), (30, 220)), 0.8, axes=(0, 1)
    )


def make_photograph():
    """Colours in regions, and texture in the brightness of half of them."""
    frequency = np.hypot(*np.meshgrid(*[np.fft.fftfreq(SIDE)] * 2))
    texture = np.fft.ifft2(np.fft.fft2(add_gaussian_noise(0 * ROWS, 1, seed=7)) / (frequency + 0.02) ** 1.5).real
    return make_shapes(channels=3) + (10 * texture / texture.std() * (np.median(SHAPES) < SHAPES))[..., None]


def denoise_total_variation(g, weight):
    """Chambolle's projection."""
    dual = np.zeros((2, *g.shape))
    for _ in range(60):
        f = g - weight * sum(np.diff(dual[k], axis=k, prepend=0) for k in (0, 1))
        gradients = np.array([np.diff(f, axis=k, append=f.take([-1], k)) for k in (0, 1)]) / (4 * weight)
        dual = (dual - gradients) / (1 + np.hypot(*gradients))
    return f


def compute_best_filter_error(g, truth):
    """The least error of a Gaussian, a median and a total-variation filter, each tuned against the truth."""
    error = compute_rms(g - truth)
    candidates = [ndimage.gaussian_filter(g, width, axes=(0, 1)) for width in (0.6, 0.9, 1.3, 2, 3)]
    candidates += [ndimage.median_filter(g, size, axes=(0, 1)) for size in (3, 5)]
    candidates += [denoise_total_variation(g, factor * error) for factor in (0.5, 1, 2, 4)]
    return min(compute_rms(f - truth) for f in candidates)


def make_blurred_noise(width, sigma=12):
    noise = ndimage.gaussian_filter(add_gaussian_noise(0 * ROWS, 1), width)
    return sigma * noise / noise.std()


def assert_below_filters(g, truth):
    assert compute_rms(hsa.restore(g) - truth) < compute_best_filter_error(g, truth)


SHAPES = make_shapes()


@pytest.mark.parametrize("width", [0.5, 1, 1.5, 2])
def test_smooth_noise(width):
    assert_below_filters(SHAPES + make_blurred_noise(width), SHAPES)


@pytest.mark.parametrize("order", [0, 1, 3])
@pytest.mark.parametrize("factor", [2, 3])
def test_resampled_noise(factor, order):
    small = make_shapes(96)
    assert_below_filters(*(ndimage.zoom(x, factor, order=order) for x in (add_gaussian_noise(small, 15), small)))


@pytest.mark.parametrize("instrument", ["ct", "scanner", "smoothed"])
def test_flat_areas_of_an_instrument_lose_most_of_their_noise(instrument):
    truth = 4 * make_shapes(128)
    pair = SIMULATORS[instrument](truth, 20, np.random.default_rng(1))
    g, flat = np.int16(np.rint(pair.noisy)), ndimage.morphological_gradient(truth, 9) < 15
    assert compute_rms((hsa.restore(g) - truth)[flat]) < 0.5 * compute_rms((g - truth)[flat])


@pytest.mark.parametrize("quality", [50, 75, 90])
def test_compressed_noise(quality):
    truth = make_photograph()
    g = np.uint8(compress_jpeg(add_gaussian_noise(truth, 15), quality))
    assert compute_rms(hsa.restore(g) - truth) < min(
        1.15 * compute_rms(hsa.restore(g, 15) - truth), 0.75 * compute_rms(g - truth)
    )


def test_the_rounding_of_jpeg_counts_as_noise():
    truth = make_shapes(channels=3)[3:, 5:]
    g = np.uint8(compress_jpeg(add_gaussian_noise(make_shapes(channels=3), 4), 75))[3:, 5:]
    power = estimate_quantisation_power(np.moveaxis(g, -1, 0))
    assert power[0, 0, 0] == pytest.approx(3 * 6**2 / 12)  # the first steps of that quality are 6
    assert not estimate_quantisation_power(np.moveaxis(np.uint8(add_gaussian_noise(truth, 4)), -1, 0)).any()
    assert compute_rms(hsa.restore(g) - truth) < compute_rms(hsa.restore(g, 4) - truth)


def test_demosaiced_noise():
    truth = make_photograph()
    assert_below_filters(demosaic(add_gaussian_noise(truth, 15)), truth)


def test_noise_that_the_channels_share():
    g = add_gaussian_noise(SHAPES, 20)
    assert compute_rms(hsa.restore(np.stack([g] * 3, -1)) - SHAPES[..., None]) < 1.1 * compute_rms(
        hsa.restore(g) - SHAPES
    )


@pytest.mark.parametrize("shape", [(1, SIDE), (SIDE, 1)], ids=["columns", "rows"])
def test_stripes(shape):
    assert_below_filters(add_gaussian_noise(SHAPES, 6) + add_gaussian_noise(np.zeros(shape), 6, seed=1), SHAPES)


@pytest.mark.parametrize(
    "sigma",
    [8 + 16 * np.exp(-((ROWS - 96) ** 2 + (COLUMNS - 96) ** 2) / 4000), np.where(COLUMNS < 96, 3.0, 30.0)],
    ids=["rising", "stepping"],
)
def test_uneven_noise(sigma):
    g = add_gaussian_noise(SHAPES, sigma)
    assert compute_rms(hsa.restore(g) - SHAPES) < 1.15 * compute_rms(hsa.restore(g, sigma) - SHAPES)


@pytest.mark.parametrize("fraction", [0.05, 0.2, 0.5, 0.8])
def test_a_clean_part_is_kept_and_the_rest_restored(fraction):
    clean = fraction * SIDE > COLUMNS
    sigma = np.where(clean, 0, 15.0)
    g = add_gaussian_noise(SHAPES, sigma)
    f = hsa.restore(g)
    assert compute_rms((f - SHAPES)[~clean]) < 1.2 * compute_rms((hsa.restore(g, sigma) - SHAPES)[~clean])
    assert compute_rms((f - SHAPES)[clean]) < 0.05 * 15


@pytest.mark.parametrize("looks", [1, 4])
def test_speckle(looks):
    g = add_speckle(SHAPES, looks)
    f = hsa.restore(g)
    assert f.mean() == pytest.approx(g.mean(), rel=0.015)
    assert compute_rms(f - SHAPES) < compute_best_filter_error(g, SHAPES)


@pytest.mark.parametrize("sigma", [0, 8])
def test_impulses(sigma):
    assert_below_filters(
        np.where(UNIFORM < 0.05, 255 * (UNIFORM < 0.025), add_gaussian_noise(SHAPES, sigma).clip(0, 255)), SHAPES
    )


def test_lone_bright_pixels_are_real():
    g = np.uint8(np.where(UNIFORM < 0.002, 255, add_gaussian_noise(SHAPES / 2 + 20, 8)))
    assert hsa.restore(g)[UNIFORM < 0.002].min() > 240


def test_zeros_for_missing_pixels():
    depth, missing_mask = np.interp(SHAPES, (30, 220), (1000, 4000)), UNIFORM < 0.03
    g = np.uint16(np.where(missing_mask, 0, add_gaussian_noise(depth, 6).round()))
    f = hsa.restore(g)
    assert not f[missing_mask].any()
    assert compute_rms((f - depth)[~missing_mask]) < 1.05 * compute_rms(
        (hsa.restore(g, 6, mask=missing_mask) - depth)[~missing_mask]
    )


def test_a_mosaic_keeps_its_colours():
    colour = ROWS % 2 + COLUMNS % 2
    truth = make_photograph()[ROWS, COLUMNS, colour] * np.array([0.5, 1, 0.6])[colour]
    g = add_gaussian_noise(truth, 4)
    planes = [hsa.restore(g[i::2, j::2], 4) - truth[i::2, j::2] for i in (0, 1) for j in (0, 1)]
    assert compute_rms(hsa.restore(g) - truth) < 1.05 * compute_rms(planes)


def make_sinusoid(period, angle=0.6):
    return 128 + 100 * np.sin(2 * np.pi * (COLUMNS * np.cos(angle) + ROWS * np.sin(angle)) / period)


@pytest.mark.parametrize("angle", [0, 0.3, np.pi / 4])
def test_fringes(angle):
    assert compute_rms(hsa.restore(add_gaussian_noise(make_sinusoid(4, angle), 3)) - make_sinusoid(4, angle)) < 3


CLEAN = {
    f"period {period} at {angle}": make_sinusoid(period, angle) for period in (3, 4.3, 7) for angle in (0, 0.6)
} | {
    "signal": np.sin(np.arange(2000) * 1.3),
    "zone plate": 128 + 100 * np.cos(np.pi * ((ROWS - 96) ** 2 + (COLUMNS - 96) ** 2) / SIDE),
}


@pytest.mark.parametrize("name", CLEAN)
def test_a_clean_sinusoid_is_kept(name):
    assert compute_rms(hsa.restore(CLEAN[name]) - CLEAN[name]) < 1e-3 * CLEAN[name].std()


@pytest.mark.parametrize("fraction", [0.002, 0.05, 0.5])
def test_two_values_are_kept(fraction):
    for g in (fraction > UNIFORM, np.uint8(255 * (fraction > UNIFORM))):
        assert np.array_equal(hsa.restore(g), g)


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_any_units(scale):
    g = add_gaussian_noise(SHAPES[:96, :96], 12)
    assert compute_rms(hsa.restore(g * scale) / scale - SHAPES[:96, :96]) == pytest.approx(
        compute_rms(hsa.restore(g) - SHAPES[:96, :96]), 0.05
    )
