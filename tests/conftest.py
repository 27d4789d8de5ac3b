import pytest
from hypothesis import settings

from swizgen import UnavailableError
from swizgen.gpu.device import current_device

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        try:
            current_device()
        except UnavailableError as error:
            pytest.skip(str(error).splitlines()[0])
