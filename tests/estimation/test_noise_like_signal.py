"""Signal that fills every patch, as noise does, must survive a blind restoration."""

import numpy as np
import pytest
from scipy import ndimage
from support.images import add_gaussian_noise, compute_psnr_gain, compute_rms, make_scene

import hsa


def make_crowded_stars(star_count, width, side=256):
    rng, points = np.random.default_rng(0), np.zeros((side, side))
    np.add.at(points, tuple(rng.integers(side, size=(2, star_count))), 10 * (1 + rng.pareto(1, star_count)))
    return ndimage.gaussian_filter(points, width)


def make_texture(shape, seed):
    """Return a field of unit variance with detail at three scales."""
    rng = np.random.default_rng(seed)
    field = sum(width * ndimage.gaussian_filter(rng.normal(size=shape), width) for width in (0.5, 1.5, 4))
    return field / field.std()


def make_spectral_cube(band_count, side=48):
    """Return a mixture of four smooth spectra, whose abundances are textures."""
    spectra = 1 + np.cos(np.outer(np.linspace(0, 3, band_count), (1, 2, 3, 5)) + np.arange(4))
    return np.tensordot(spectra, [100 + 20 * make_texture((side, side), seed) for seed in range(1, 5)], 1)


@pytest.mark.parametrize(("star_count", "width"), [(20_000, 0.8), (5000, 0.8), (20_000, 1.3)])
def test_crowded_stars_are_kept(star_count, width):
    truth = make_crowded_stars(star_count, width)
    assert compute_rms(hsa.restore(add_gaussian_noise(truth, 1)) - truth) < 1.1


def make_dithered_scene(fraction, period):
    rows, columns = np.indices((160, 160))
    dither = 90 + 100 * ((rows + columns) % period == 0)
    return np.where(columns < 160 * fraction, dither, make_scene(160, 160))


@pytest.mark.parametrize("period", [2, 4])
@pytest.mark.parametrize("fraction", [0.2, 0.5, 0.8])
def test_a_dither_is_not_noise(fraction, period):
    truth = make_dithered_scene(fraction, period)
    g = add_gaussian_noise(truth, 5)
    assert compute_psnr_gain(hsa.restore(g), hsa.restore(g, 5), truth) > -1.5


def test_a_narrow_dither_does_not_raise_the_estimate():
    truth = make_dithered_scene(0.2, 4)
    sigmas = [hsa.estimate_noise(add_gaussian_noise(truth, 5, seed=seed)).sigma for seed in range(64)]
    assert np.mean(sigmas) == pytest.approx(5, abs=0.2)  # about 4 standard errors of 0.015 beyond a bias of -0.14


@pytest.mark.parametrize("blade_count", [500, 1000, 2500])
def test_clean_blades_of_grass_are_kept(blade_count):
    rng, image = np.random.default_rng(0), np.full((384, 384), 60.0)
    steps = np.arange(40)
    for row, column, angle, intensity in rng.random((blade_count, 4)):
        rows, columns = (
            np.intp(384 * x + steps * f(np.pi * angle)) % 384 for x, f in ((row, np.sin), (column, np.cos))
        )
        image[rows, columns] = 255 * intensity
    image = ndimage.gaussian_filter(image, 1.2)[::2, ::2]
    assert compute_rms(hsa.restore(image) - image) < 1.5


@pytest.mark.parametrize("band_count", [12, 70])
def test_texture_that_many_channels_share_is_not_noise(band_count):
    truth = make_spectral_cube(band_count)
    g = add_gaussian_noise(truth, 3)
    assert compute_psnr_gain(hsa.restore(g, channel_axis=0), hsa.restore(g, 3, channel_axis=0), truth) > -0.3


def test_each_of_many_channels_has_its_own_sigma():
    sigmas = np.random.default_rng(0).uniform(2, 8, (60, 1, 1))
    model = hsa.estimate_noise(add_gaussian_noise(make_spectral_cube(60), sigmas), channel_axis=0)
    assert model.spectrum is None
    assert model.sigma == pytest.approx(sigmas, rel=0.1)  # 6 standard errors


def test_texture_at_one_intensity_does_not_raise_the_noise_level_function():
    """A lawn under a sky: fine, even texture in one region, and faint noise everywhere."""
    rows = np.indices((256, 256))[0]
    truth = np.where(rows < 128, 230 - rows / 2, 110 + 12 * make_texture((256, 256), 1))
    assert compute_rms(hsa.restore(add_gaussian_noise(truth, 0.7)) - truth) < 2


def test_many_channels_of_one_patch_all_have_noise():
    model = hsa.estimate_noise(add_gaussian_noise(make_spectral_cube(100, side=15), 20), channel_axis=0)
    assert model.std(400.0) == pytest.approx(20, rel=0.35)  # 6 standard errors of one patch


def test_clean_cloth_is_kept():
    """An uneven weave whose contrast follows the illumination, as photon noise would."""
    rows, columns = np.indices((160, 160))
    first, second = (
        np.cos(2 * np.pi * (cycles / 2.3 + 0.15 * make_texture(rows.shape, seed)))
        for seed, cycles in enumerate((0.95 * rows + 0.3 * columns, 0.95 * columns - 0.3 * rows))
    )
    cloth = make_scene(160, 160) * np.exp(0.03 * (first + second + make_texture(rows.shape, 2)))
    assert compute_rms(hsa.restore(cloth) - cloth) < 1
