import os

import pytest
from hypothesis import settings

from swizgen import UnavailableError
from swizgen.runtime.compiler import load_nvrtc
from swizgen.runtime.device import current_device

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        try:
            current_device()
        except UnavailableError as error:
            pytest.skip(str(error).splitlines()[0])


@pytest.fixture(scope="session", autouse=True)
def _cache_of_its_own(tmp_path_factory):
    """Shared by parallel workers, and never the user's."""
    folder = tmp_path_factory.getbasetemp()
    with pytest.MonkeyPatch.context() as patch:
        shared = folder.parent if "PYTEST_XDIST_WORKER" in os.environ else folder
        patch.setenv("SWIZGEN_CACHE_DIR", str(shared / "kernels"))
        yield


@pytest.fixture
def nvrtc():
    try:
        load_nvrtc()
    except UnavailableError as error:
        pytest.skip(str(error))


@pytest.fixture
def cupy():
    yield (cupy := current_device().cupy)
    cupy.get_default_memory_pool().free_all_blocks()


@pytest.fixture
def torch():
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    yield torch
    torch.cuda.empty_cache()
