import pytest

import swizgen
from tests.traces import kernel_of


@pytest.fixture(scope="session")
def tools():
    try:
        kernel_of("scores_triton.ptx scores")
    except swizgen.UnavailableError as error:
        pytest.skip(str(error))
