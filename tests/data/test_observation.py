"""Every public call validates and unwraps its arguments in the same way."""

import numpy as np
import pytest
from support.images import add_gaussian_noise, make_scene

import hsa

xarray = pytest.importorskip("xarray")
G = add_gaussian_noise(make_scene(12, 5, channels=2))
CALLS = {
    "restore": lambda g, **options: hsa.restore(g, **options, effort=0.1),
    "posterior": lambda g, **options: hsa.posterior(g, **options, effort=0.1).mean,
    "Sampler": lambda g, **options: hsa.Sampler(g, **options).run([1, 1]).state,
    "energy": lambda g, **options: hsa.energy(g + 1, g, **options),
}


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_dimensions_may_be_named(call):
    sigma = xarray.DataArray(np.linspace(8, 12, 5), dims="x")
    named = call(xarray.DataArray(G, dims=("t", "x", "c")), sigma=sigma, axes="t", channel_axis="c", prior="pairs")
    assert np.array_equal(named, call(G, sigma=sigma.values[None, :, None], axes=0, channel_axis=2, prior="pairs"))


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_a_data_frame_needs_axes(call):
    table = xarray.DataArray(G[..., 0]).to_pandas()
    with pytest.raises(ValueError, match=r"DataFrame.*axes=0"):
        call(table, sigma=12, prior="pairs")
    assert np.array_equal(*(call(g, sigma=12, prior="pairs", axes=0) for g in (table, G[..., 0])))
