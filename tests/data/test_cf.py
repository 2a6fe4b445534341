"""Values outside a CF valid range are missing, by the rules for packed and unsigned data."""

import numpy as np
import pytest

from hsa._data.cf import decode_values

NAN = np.nan


@pytest.mark.parametrize(
    ("dtype", "stored", "attributes", "expected"),
    [
        ("u1", [0, 125, 130, 251], {"valid_range": [0, 125]}, [0, 125, NAN, NAN]),
        ("i2", [-1, 0, 9], {"valid_min": 0}, [NAN, 0, 9]),
        ("f4", [0.1, 0.2], {"valid_max": 0.1}, [0.1, NAN]),
        ("f4", [0, 5], {"valid_range": [1, 1e300]}, [NAN, 5]),
        ("i2", [9, 10, 20, 21], {"valid_range": [10, 20], "scale_factor": 0.1}, [NAN, 1, 2, NAN]),
        ("i2", [9, 10, 20], {"valid_min": 10, "scale_factor": np.float32(-0.1)}, [NAN, -1, -2]),
        ("i2", [2, 3, 7, 8], {"valid_range": [0.3, 0.7], "scale_factor": 0.1}, [NAN, 0.3, 0.7, NAN]),
        ("f4", [1, 3], {"valid_max": 2.0, "add_offset": 100.0}, [101, NAN]),
        ("i1", [1, -6, -5], {"valid_range": [0, -6], "_Unsigned": "true"}, [1, 250, NAN]),
        ("i1", [1, -6, -5], {"valid_range": [0, 250]}, [1, 250, NAN]),
        ("u1", [250, 251, 6], {"valid_range": [251, 5], "_Unsigned": "false"}, [NAN, -5, NAN]),
        ("u1", [0, 7, 200], {"valid_max": 100, "_FillValue": 7}, [0, NAN, NAN]),
    ],
)
def test_values_outside_the_valid_range_decode_to_nan(dtype, stored, attributes, expected):
    decoded = decode_values(np.array(stored, dtype), attributes)
    np.testing.assert_allclose(decoded, expected, rtol=1e-6)
    np.testing.assert_array_equal(decode_values(decoded.values, decoded.attrs), decoded)


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        ({"valid_range": [5, 1]}, "minimum 5 exceeds its maximum 1"),
        ({"valid_range": [1, 2, 3]}, r"valid_range must be two numbers, but is \[1, 2, 3\]"),
        ({"valid_min": "low"}, "valid_min must be one number, but is 'low'"),
    ],
)
def test_a_malformed_range_raises_an_error_that_names_the_attribute(attributes, message):
    with pytest.raises(ValueError, match=message):
        decode_values(np.zeros(3), attributes)
