import pytest

from tests.traces import skip_without_tools


@pytest.fixture(scope="session")
def tools():
    skip_without_tools()
