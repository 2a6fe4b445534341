import pytest


def pytest_addoption(parser):
    parser.addoption("--seed", type=int, default=0, help="seed of the statistical tests; any should pass")


@pytest.fixture
def seed(request):
    return request.config.getoption("--seed")
