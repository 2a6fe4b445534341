"""Bilbro's practical algorithm, and the claims of his figures."""

import numpy as np
import pytest

import hsa
from hsa.generators import Likelihood, Uniform

TRUTH = 10.0 * (np.abs(np.indices((48, 48)) - 23).sum(0) < 17)
G = TRUTH + 3 * np.random.default_rng(0).normal(size=TRUTH.shape)


def compute_fraction_within(tolerance, f):
    return np.mean(np.abs(f - TRUTH) < tolerance)


def test_restore_bilbro_is_the_practical_algorithm():
    sampler = hsa.Sampler(G, 3, prior=hsa.priors.Well(4, 2), generator=Likelihood(5), rng=7)
    temperature = 2.0
    while temperature > 0.1:
        sampler.run([temperature])
        temperature *= 0.5
    f = hsa.restore_bilbro(G, 3, s=5, d=4, h=2, t_initial=2, t_final=0.1, r=0.5, rng=7)
    assert np.array_equal(f, sampler.state)


def test_the_defaults_are_the_papers_at_sigma_3():
    explicit = hsa.restore_bilbro(G, 3, s=3, d=3, h=3, t_initial=3, t_final=0.3, r=0.99)
    assert np.array_equal(hsa.restore_bilbro(G, 3), explicit)


def test_the_polygon_meets_both_criteria_borders_included():
    assert compute_fraction_within(2, hsa.restore_bilbro(G, 3)) >= 0.98
    assert compute_fraction_within(1, hsa.restore_bilbro(G, 3, r=0.999)) >= 0.99


@pytest.mark.parametrize("scale", [2.0**-8, 2.0**20])
def test_restore_bilbro_does_not_depend_on_the_units(scale):
    assert np.array_equal(hsa.restore_bilbro(G * scale, 3 * scale), hsa.restore_bilbro(G, 3) * scale)


def test_a_generator_as_wide_as_the_noise_is_fastest():
    fractions = {s: compute_fraction_within(2, hsa.restore_bilbro(G, 3, s=s, r=0.97)) for s in (0.75, 3, 12, 100)}
    assert fractions[3] > fractions[12] > fractions[100]
    assert fractions[3] > fractions[0.75]


def test_the_default_mix_beats_uniform_metropolis_with_a_thirtieth_of_the_sweeps():
    def compute_final_energy(generator, sweeps):
        sampler = hsa.Sampler(G, 3, prior=hsa.priors.Well(3, 3), generator=generator)
        return sampler.run(np.geomspace(3, 0.3, sweeps)).energy

    assert compute_final_energy(None, 50) < compute_final_energy(Uniform(-128, 127), 1500)


def test_missing_pixels_stay_missing():
    missing_mask = np.eye(48, dtype=bool)
    assert np.array_equal(np.isnan(hsa.restore_bilbro(np.where(missing_mask, np.nan, G), 3)), missing_mask)
    assert np.array_equal(hsa.restore_bilbro(np.ma.masked_array(G, missing_mask), 3).mask, missing_mask)


@pytest.mark.parametrize("name", ["sigma", "s", "d", "h", "t_initial", "t_final", "r", "workers"])
def test_a_bad_argument_of_restore_bilbro_is_named(name):
    with pytest.raises(ValueError, match=rf"\b{name}\b"):
        hsa.restore_bilbro(G, **{"sigma": 3, name: -1})
