"""Complex arrays in the public calls."""

import dask.array as da
import numpy as np
import pytest
import xarray as xr

import hsa

TRUTH = hsa.scenes.demo(48) * np.exp(1j * np.linspace(0, 3, 48))


def add_noise(truth):
    real, imaginary = np.random.default_rng(0).normal(0, 20, (2, *truth.shape))
    return truth + real + 1j * imaginary


def compute_rms(x):
    return np.sqrt(np.mean(np.abs(x) ** 2))


@pytest.mark.parametrize("sigma", [None, 20, np.full((48, 1), 20)])
def test_the_result_is_complex_and_equivariant_to_a_global_phase(sigma):
    g, phasor = add_noise(TRUTH), np.exp(2.1j)
    result = hsa.restore(g, sigma)
    assert result.dtype == np.complex128 and compute_rms(result - TRUTH) < compute_rms(g - TRUTH) / 2
    assert compute_rms(hsa.restore(phasor * g, sigma) - phasor * result) < 0.01 * 20


def test_containers_masks_and_series_are_kept():
    g = add_noise(np.repeat(TRUTH[None], 8, 0)).astype(np.complex64)
    g[2, 5, 5] = complex(0, np.nan)
    result = hsa.restore(xr.DataArray(g, dims=("time", "y", "x")), 20)
    assert result.dtype == np.complex64 and np.array_equal(result.isnull(), np.isnan(g))
    assert compute_rms(result.values[0] - TRUTH) < compute_rms(hsa.restore(g[0], 20) - TRUTH)
    masked = np.ma.masked_array(g[0], np.eye(48, dtype=bool))
    assert np.array_equal(hsa.restore(masked, 20).mask, masked.mask)


def test_coils_may_share_their_edges():
    truth = TRUTH[..., None] * np.exp(1j * np.arange(3))
    g = add_noise(truth)
    assert compute_rms(hsa.restore(g, 20) - truth) < compute_rms(g - truth) / 2


@pytest.mark.parametrize("sigma", [None, 20])
def test_a_dask_array_stays_lazy_and_equals_the_call_in_memory(sigma):
    g = add_noise(TRUTH).astype(np.complex64)
    g[5, 5] = np.nan
    result = hsa.restore(da.from_array(g, 20), sigma)
    assert result.dtype == np.complex64 and result.chunksize == (20, 20)
    np.testing.assert_array_equal(result.compute(), hsa.restore(g, sigma))


@pytest.mark.parametrize("convert", [np.asarray, da.from_array])
def test_infinity_is_rejected(convert):
    g = add_noise(TRUTH)
    g.imag[3, 3] = np.inf
    with pytest.raises(ValueError, match="infinity"):
        np.asarray(hsa.restore(convert(g), 20))


@pytest.mark.parametrize("convert", [np.asarray, da.from_array])
def test_choose_prior_returns_the_prior_that_restore_selects(convert):
    g = add_noise(TRUTH)
    np.testing.assert_array_equal(hsa.restore(g, 20, prior=hsa.choose_prior(convert(g), 20)), hsa.restore(g, 20))


@pytest.mark.parametrize("call", [hsa.posterior, hsa.estimate_noise])
def test_calls_for_real_data_name_the_alternative(call):
    with pytest.raises(TypeError, match=f"{call.__name__} takes no complex g.*two channels"):
        call(TRUTH)


@pytest.mark.parametrize("options", [{"noise": hsa.noise.Poisson()}, {"noise": hsa.noise.Rician(1)}, {"init": 0}])
def test_real_side_inputs_are_rejected(options):
    with pytest.raises(ValueError, match="complex"):
        hsa.restore(TRUTH, **options)
