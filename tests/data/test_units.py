"""astropy's units are converted and kept by every public call, and its NDData is read whole."""

import pickle
import subprocess
import sys

import astropy.units as u
import dask.array as da
import numpy as np
import pytest
import xarray as xr
from astropy import nddata
from astropy.table import Column
from astropy.utils.masked import Masked
from astropy.wcs import WCS
from support.images import add_gaussian_noise, make_scene

import hsa
from hsa.noise import Curve, Gaussian, Poisson, Speckle

QUICK = {"prior": "pairs", "effort": 0.1}
G = np.abs(add_gaussian_noise(make_scene(20, 24)))
MASK = np.eye(20, 24, dtype=bool)
HALF = u.def_unit("half", u.Jy / 2)  # Conversion by a power of two is exact, so results compare bitwise.


def assert_quantity_equal(actual, expected, unit=u.Jy):
    assert actual.unit == unit
    np.testing.assert_array_equal(actual.value, expected)


@pytest.mark.parametrize(
    ("options", "plain_options"),
    [
        ({"sigma": 5000 * u.mJy}, {"sigma": 5}),
        ({"sigma": 5}, {"sigma": 5}),
        ({"sigma": np.full((1, 24), 10) * HALF}, {"sigma": np.full((1, 24), 5.0)}),
        ({"sigma": 5, "init": 2 * G[::-1] * HALF}, {"sigma": 5, "init": G[::-1]}),
        ({"sigma": 5, "spacing": (2 * u.mm, 1000 * u.um)}, {"sigma": 5, "spacing": (2, 1)}),
        ({"sigma": 5, "spacing": [2, 1] * u.arcsec}, {"sigma": 5, "spacing": (2, 1)}),
        ({"sigma": 5, "psf": np.eye(3) / u.sr}, {"sigma": 5, "psf": np.eye(3)}),
        ({"noise": Gaussian(10 * HALF, clip=(None, 300 * HALF))}, {"noise": Gaussian(5, clip=(None, 150))}),
        ({"noise": Gaussian(5, clip=(160 * HALF, 150 * u.Jy))}, {"noise": Gaussian(5, clip=(80, 150))}),
        ({"noise": Gaussian(5, nodata=2 * G[3, 3] * HALF)}, {"noise": Gaussian(5, nodata=G[3, 3])}),
        ({"noise": Poisson(4 * HALF / u.electron, -2 * HALF, 6 * HALF)}, {"noise": Poisson(2, -1, 3)}),
        ({"noise": Curve([0, 400] * HALF, [2, 9] * u.Jy)}, {"noise": Curve([0, 200], [2, 9])}),
        ({}, {}),
    ],
)
def test_arguments_are_converted_to_the_unit_of_g(options, plain_options):
    assert_quantity_equal(hsa.restore(G * u.Jy, **options, **QUICK), hsa.restore(G, **plain_options, **QUICK))


@pytest.mark.parametrize(
    ("g", "options", "message"),
    [
        (G * u.Jy, {"sigma": 5 * u.K}, "sigma has the unit 'K', which cannot be converted to 'Jy'"),
        (G, {"sigma": 5 * u.mJy}, "sigma has the unit 'mJy', but g has no unit"),
        (G * u.Jy, {"init": G * u.m}, "init has the unit 'm'"),
        (G * u.adu, {"noise": Poisson(2 * u.electron / u.adu)}, "noise.gain has the unit 'electron / adu'"),
        (G * u.Jy, {"noise": Speckle(4 * u.Jy)}, "noise.looks must be dimensionless"),
        (G * u.Jy, {"spacing": (1 * u.s, 1 * u.m)}, "spacing has the unit 'm', which cannot be converted to 's'"),
        (G * u.Jy, {"spacing": (1, 1 * u.m)}, "spacing must have a unit for every axis or for none"),
        (G * u.ABmag, {"sigma": 1 * u.Jy}, "cannot be converted to 'mag'"),
    ],
)
def test_a_unit_mismatch_raises_an_error_that_names_both_units(g, options, message):
    with pytest.raises(ValueError, match=message):
        hsa.restore(g, **options, **QUICK)


@pytest.mark.parametrize("prior", ["pairs", hsa.priors.Well(10, 3)], ids=["built-in", "custom"])
def test_the_posterior_has_the_unit_of_g(prior):
    options = {"prior": prior, "effort": 0.1, "samples": 2, "statistic": lambda f: f[0, :2] ** 2}
    result = hsa.posterior(G * u.Jy, noise=Gaussian(10 * HALF, clip=(0, 300 * HALF)), **options)
    expected = hsa.posterior(G, noise=Gaussian(5, clip=(0, 150)), **options)
    for name in ("mean", "std", "samples"):
        assert_quantity_equal(getattr(result, name), getattr(expected, name))
    assert_quantity_equal(result.trace, expected.trace, u.Jy**2)
    assert_quantity_equal(result.interval()[1], expected.interval()[1])
    assert type(result.rhat) is np.ndarray


def test_the_other_calls_convert_and_keep_the_unit():
    g, sigma = G * u.Jy, 10 * HALF
    assert hsa.energy(2 * G[::-1] * HALF, g, sigma, prior="pairs") == hsa.energy(G[::-1], G, 5, prior="pairs")
    states = [hsa.Sampler(*arguments, prior="pairs").run([1, 1]).state for arguments in ((g, sigma), (G, 5))]
    assert_quantity_equal(*states)
    assert_quantity_equal(
        hsa.restore_bilbro(g, sigma, s=sigma, d=sigma, r=0.5), hsa.restore_bilbro(G, 5, s=5, d=5, r=0.5)
    )
    assert hsa.choose_prior(g, sigma) is hsa.choose_prior(G, 5)


def test_an_estimated_model_describes_the_data_in_any_unit():
    g = add_gaussian_noise(make_scene(64, 64))
    noise = hsa.estimate_noise(g * u.Jy)
    assert pickle.loads(pickle.dumps(noise)) == noise != hsa.estimate_noise(g)
    assert eval(repr(noise), vars(hsa.noise) | {"Quantity": u.Quantity}) == noise
    assert_quantity_equal(hsa.restore(2 * g * HALF, noise=noise, **QUICK), 2 * hsa.restore(g, **QUICK), HALF)


def test_the_unit_is_kept_inside_other_containers():
    expected = hsa.restore(G, 5, **QUICK)
    assert_quantity_equal(hsa.restore(xr.DataArray(G * u.Jy), 10 * HALF, **QUICK).data, expected)
    assert_quantity_equal(hsa.restore(da.from_array(G * u.Jy, 10), 10 * HALF, **QUICK).compute(), expected)
    assert_quantity_equal(hsa.restore([G[0] * u.Jy, *(2 * G[1:] * HALF)], 5, **QUICK), expected)
    assert_quantity_equal(hsa.restore(Column(G[0], unit="Jy"), 10 * HALF, **QUICK), hsa.restore(G[0], 5, **QUICK))
    assert_quantity_equal(hsa.restore(G * u.ABmag, 5 * u.mag, **QUICK), expected, u.ABmag)
    masked = Masked(G * u.Jy, mask=MASK)
    result = hsa.restore(masked, 10 * HALF, **QUICK)
    assert_quantity_equal(result.unmasked, hsa.restore(G, 5, mask=MASK, **QUICK))
    np.testing.assert_array_equal(result.mask, MASK)
    low = hsa.posterior(masked, noise=Gaussian(5, clip=(0, 150)), **QUICK).interval()[0]
    assert low.unit == u.Jy and np.array_equal(low.mask, MASK)


@pytest.mark.parametrize("container", [nddata.NDData, nddata.NDDataRef, nddata.CCDData])
@pytest.mark.parametrize(
    "uncertainty",
    [
        nddata.StdDevUncertainty(np.full(G.shape, 8.0), unit=HALF),
        nddata.VarianceUncertainty(np.full(G.shape, 16.0)),
        nddata.InverseVariance(np.where(MASK, 0, 1 / 16)),
    ],
    ids=["std", "variance", "inverse variance"],
)
def test_nddata_gives_its_mask_unit_and_uncertainty(container, uncertainty):
    g = container(G, mask=MASK, unit="Jy", uncertainty=uncertainty, wcs=WCS(naxis=2), meta={"OBJECT": "M31"})
    result = hsa.restore(g, **QUICK)
    assert type(result) is container and result.unit == u.Jy and result.uncertainty is None
    assert result.meta == g.meta and result.meta is not g.meta and result.wcs is not None
    np.testing.assert_array_equal(result.mask, MASK)
    np.testing.assert_array_equal(result.data, hsa.restore(G, np.full(G.shape, 4.0), mask=MASK, **QUICK))
    np.testing.assert_array_equal(hsa.restore(g, 10 * HALF, **QUICK).data, hsa.restore(G, 5, mask=MASK, **QUICK))
    assert_quantity_equal(hsa.posterior(g, 5, **QUICK).std, hsa.posterior(G, 5, mask=MASK, **QUICK).std)


def test_an_inverse_variance_of_zero_marks_a_missing_pixel():
    g = nddata.NDData(G, uncertainty=nddata.InverseVariance(np.where(MASK, 0, 1 / 16)))
    np.testing.assert_array_equal(np.isnan(hsa.restore(g, **QUICK).data), MASK)


@pytest.mark.parametrize(
    ("uncertainty", "message"),
    [
        (nddata.UnknownUncertainty(G), "g.uncertainty is of the class UnknownUncertainty"),
        (nddata.VarianceUncertainty(np.where(MASK, -1.0, 1)), "g.uncertainty must be finite, but .* at 20 pixels"),
    ],
)
def test_an_unusable_uncertainty_is_named(uncertainty, message):
    with pytest.raises((TypeError, ValueError), match=message):
        hsa.restore(nddata.NDData(G, uncertainty=uncertainty))


def test_plain_arrays_import_no_container_library():
    code = "import hsa, sys; hsa.posterior([1.0, 2, 3], 1); print({'astropy', 'xarray', 'pandas'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "set()\n"
