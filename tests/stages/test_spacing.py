"""The spacing that is estimated from a volume's data."""

import numpy as np
import pytest
from scipy import ndimage
from support.images import add_gaussian_noise, compute_psnr_gain

import hsa
from hsa._data.normalised import normalise_observation
from hsa._data.observation import build_observation
from hsa._stages import denoising
from hsa._stages.spacing import estimate_spacing
from hsa.scenes import regions


def get_spacing(g, **options):
    return estimate_spacing(normalise_observation(build_observation(g, 10, **options)))[0].spacing


@pytest.mark.parametrize("axis", range(3))
def test_thick_sections_are_found_along_any_axis_unless_a_spacing_is_specified(axis, seed):
    g = add_gaussian_noise(np.moveaxis(regions((64, 64, 64), seed)[::5], 0, axis), 10, seed)
    normalised, _ = estimate_spacing(normalise_observation(build_observation(g, 10)))
    assert [length for length, step in zip(normalised.shape[2:], normalised.spacing, strict=True) if step > 1] == [13]
    assert sorted(get_spacing(g, spacing=(1, 1.5, 1))) == [1, 1, 1.5]


@pytest.mark.parametrize("shape", [(12, 12, 12), (5, 64, 64), (48, 48, 48)], ids=str)
@pytest.mark.parametrize("amplitude", [0, 200])
def test_noise_and_isotropic_texture_keep_an_equal_spacing(shape, amplitude, seed):
    texture = ndimage.gaussian_filter(np.random.default_rng(seed + 1).normal(size=(64, 64, 64)), 1.5)
    assert get_spacing(add_gaussian_noise(amplitude * texture[*map(slice, shape)], 10, seed)) == (1, 1, 1)


def test_thick_sections_without_a_spacing_gain_from_the_estimate(monkeypatch):
    truth = regions((64, 64, 64), 3)[::5]
    g = add_gaussian_noise(truth, 10)
    restored = hsa.restore(g, 10)
    monkeypatch.setattr(denoising, "estimate_spacing", lambda normalised: (normalised, 0))
    assert compute_psnr_gain(restored, hsa.restore(g, 10), truth) > 1
