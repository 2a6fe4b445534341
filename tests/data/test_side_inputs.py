"""A side input is matched to the data by its own axes and coordinates, and an ambiguous one is refused."""

import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from support.images import add_gaussian_noise, make_scene

import hsa
from hsa.noise import Gaussian, Poisson

QUICK = {"prior": "pairs", "effort": 0.1}
COORDINATES = {"y": 50.1 - 0.1 * np.arange(16), "x": 0.3 * np.arange(16)}
G = xr.DataArray(np.abs(add_gaussian_noise(make_scene(16, 16))), COORDINATES, ("y", "x"))
RANDOM = G.copy(data=np.random.default_rng(1).uniform(1, 9, G.shape))
REVERSED = slice(None, None, -1)
ARGUMENTS = {
    "sigma": lambda values: {"sigma": values},
    "mask": lambda values: {"sigma": 5, "mask": values > 8},
    "init": lambda values: {"sigma": 5, "init": 30 * values},
    "noise.sigma": lambda values: {"noise": replace(Gaussian(values), outliers=0.01)},
    "noise.gain": lambda values: {"noise": pickle.loads(pickle.dumps(Poisson(values)))},
}
LAYOUTS = {
    "transposed": lambda array: array.T,
    "reversed": lambda array: array.isel(y=REVERSED),
    "shuffled": lambda array: array.isel(x=np.random.default_rng(2).permutation(16)).T,
    "float32 coordinates": lambda array: array.assign_coords(y=array.y.astype("f4")).isel(y=REVERSED),
    "larger": lambda array: xr.concat([array.assign_coords(x=array.x - 4.8), array], "x"),
    "synonyms": lambda array: array.rename(y="lat", x="lon").T,
    "extra dimension": lambda array: array.expand_dims("band").T,
    "lazy": lambda array: array.isel(x=REVERSED).T.chunk(5),
}


@pytest.mark.parametrize("relayout", LAYOUTS.values(), ids=LAYOUTS)
@pytest.mark.parametrize("make_options", ARGUMENTS.values(), ids=ARGUMENTS)
def test_the_layout_of_a_side_input_has_no_effect(make_options, relayout):
    expected = hsa.restore(G.values, **make_options(RANDOM.values), **QUICK)
    np.testing.assert_array_equal(hsa.restore(G, **make_options(relayout(RANDOM)), **QUICK), expected)


@pytest.mark.parametrize("relayout", LAYOUTS.values(), ids=LAYOUTS)
def test_the_layout_of_f_has_no_effect_on_the_energy(relayout):
    expected = hsa.energy(RANDOM.values, G.values, 5, prior="pairs")
    assert hsa.energy(relayout(RANDOM), G, 5, prior="pairs") == expected


@pytest.mark.parametrize("name", ARGUMENTS)
@pytest.mark.parametrize(
    ("side_input", "cause"),
    [
        (RANDOM.assign_coords(x=RANDOM.x + 0.15), r"has the coordinates 0.15 to 4.65 \(16 values\) along x"),
        (RANDOM.assign_coords(x=np.zeros(16)), "must occur exactly once"),
        (RANDOM.isel(x=slice(8)), r"\(8 values\) along x"),
        (RANDOM.isel(x=slice(8)).drop_vars("x"), r"has the dimensions \(y: 16, x: 8\)"),
        (RANDOM.rename(x="depth"), r"no match of the same name and length for axis 1 \(depth\)"),
    ],
)
def test_a_side_input_on_another_grid_is_refused(name, side_input, cause):
    with pytest.raises(ValueError, match=f"^{name} .*" + cause.removeprefix("has")):
        hsa.restore(G, **ARGUMENTS[name](side_input), **QUICK)


@pytest.mark.parametrize(
    "labels", [np.array(["2020-01-01", "2020-01-02", "2020-01-05"], "M8[s]"), np.array(["red", "green", "blue"])]
)
def test_dates_and_text_are_matched_exactly(labels):
    g = G.expand_dims(t=labels)
    sigma = xr.DataArray([3.0, 5, 9], {"t": labels.astype("M8[ns]" if labels.dtype.kind == "M" else object)}, "t")
    expected = hsa.restore(g.values, sigma.values[:, None, None], axes=(1, 2), **QUICK)
    np.testing.assert_array_equal(hsa.restore(g, sigma[[2, 0, 1]], series_axis=None, **QUICK), expected)


@pytest.mark.parametrize("size", [3, 4])
@pytest.mark.parametrize("step", [1, -1])
def test_a_psf_follows_the_direction_of_the_data_and_keeps_its_centre(size, step):
    offsets = np.arange(size) - size // 2
    psf = xr.DataArray(RANDOM.values[:size, :size], {"y": offsets, "x": offsets}, ("y", "x"))
    flipped = np.pad(psf.values, [(0, 1 - size % 2), (0, 0)])[::-1]  # The data's y descends.
    result = hsa.restore(G, 5, psf=psf.isel(y=slice(None, None, step), x=slice(None, None, step)).T, **QUICK)
    np.testing.assert_array_equal(result, hsa.restore(G.values, 5, psf=flipped, **QUICK))


def test_a_psf_with_names_of_its_own_is_matched_by_position_and_one_over_other_axes_is_refused():
    psf = RANDOM.values[:3, :5]
    expected = hsa.restore(G.values, 5, psf=psf, **QUICK)
    np.testing.assert_array_equal(hsa.restore(G, 5, psf=xr.DataArray(psf, dims=("dy", "dx")), **QUICK), expected)
    with pytest.raises(ValueError, match=r"psf has the dimensions \(time: 3, x: 5\)"):
        hsa.restore(G.expand_dims(time=5), 5, psf=xr.DataArray(psf, dims=("time", "x")))


def test_a_variation_follows_the_direction_of_the_data_and_a_spectrum_only_its_axes():
    knots = RANDOM.values[:2, :3]
    labelled = xr.DataArray(knots, {"y": [0, 1], "x": [0, 1, 2]}, ("y", "x")).T
    result = hsa.restore(G, noise=Gaussian(2, variation=labelled, spectrum=labelled), **QUICK)
    expected = hsa.restore(G.values, noise=Gaussian(2, variation=knots[::-1], spectrum=knots), **QUICK)
    np.testing.assert_array_equal(result, expected)


def test_a_packed_side_input_is_converted_to_the_units_of_the_data():
    sigma = xr.DataArray(np.full(16, 40, "i2"), dims="x", attrs={"scale_factor": 0.125})
    for attributes, expected_sigma in ({}, 5.0), ({"scale_factor": 0.5, "add_offset": 7}, 10.0):
        expected = hsa.restore(G.values, np.full((1, 16), expected_sigma), **QUICK)
        np.testing.assert_array_equal(hsa.restore(G.assign_attrs(attributes), sigma, **QUICK), expected)


def test_pandas_side_inputs_are_matched_by_their_labels():
    table = pd.DataFrame(G.values[:, :3], COORDINATES["y"], list("abc"))
    sigma, mask = pd.Series([3.0, 5, 9], list("abc")), table > 100
    expected = hsa.restore(table.values, sigma.values[None], mask=mask.values, axes=0, **QUICK)
    for relabelled in mask.iloc[::-1, ::-1], mask.reset_index(drop=True)[list("cab")]:
        np.testing.assert_array_equal(hsa.restore(table, sigma[::-1], mask=relabelled, axes=0, **QUICK), expected)
    with pytest.raises(ValueError, match="more than one match for axis 0"):
        hsa.restore(table[:3], sigma, axes=0)
