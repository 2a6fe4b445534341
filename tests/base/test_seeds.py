"""The random streams, against NumPy's spawn keys."""

import numpy as np
import pytest

from hsa._base.seeds import Seed


@pytest.mark.parametrize("key", [(), (3,), (2**31, 0, 7)], ids=str)
@pytest.mark.parametrize("entropy", [0, 5, 2**127 + 2**40 + 1])
def test_streams_are_those_of_spawn_keys(entropy, key):
    seed = Seed(entropy, np.random.PCG64, key)
    streams = [seed.create_generator().bit_generator, *seed.create_streams(3)]
    expected = [np.random.PCG64(np.random.SeedSequence(entropy, spawn_key=(*key, index))) for index in range(4)]
    assert [stream.state for stream in streams] == [stream.state for stream in expected]
