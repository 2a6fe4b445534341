"""The compiled packing of sublattices, against the offsets that the sweep reads."""

import numpy as np
import pytest

from hsa._mcmc.planes import Layout

CASES = [
    ((2, 50), (3,), (2,)),
    ((1, 1, 1), (2, 2), (1, 1)),
    ((2, 7, 23), (3, 2), (2, 5)),
    ((2, 5, 4, 9), (2, 3, 3), (1, 2, 2)),
]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("shape", "periods", "max_distances"), CASES, ids=str)
def test_each_pixel_lies_in_its_sublattice_and_is_unpacked_again(shape, periods, max_distances, dtype):
    layout, rng = Layout(shape, periods, max_distances), np.random.default_rng(0)
    values = rng.normal(size=(2, *shape)).astype(dtype)[..., ::-1]
    planes, steps = np.full((2, 2 * layout.channel_stride), np.nan, dtype)
    layout.pack(planes, values)
    for index, plane in enumerate(planes.reshape(2, -1, layout.sublattice_stride).swapaxes(0, 1)):
        np.testing.assert_array_equal(plane[~np.isnan(plane)], values[layout.get_pixel_index(index)].ravel())
    np.testing.assert_array_equal(layout.unpack(planes), values, strict=True)
    layout.pack(steps, np.array(True))
    np.testing.assert_array_equal(layout.unpack(planes, steps, 0.25), values - 0.25, strict=True)
