import inspect

import pytest

from hsa import generators


@pytest.mark.parametrize("name", generators.__all__)
def test_the_annotations_of_all_methods_can_be_evaluated(name):
    methods = inspect.getmembers(getattr(generators, name), inspect.isfunction)
    assert methods
    for _, method in methods:
        assert isinstance(inspect.signature(method), inspect.Signature)
