import tarfile

import pytest

from swizgen import UnavailableError
from swizgen.sass.tools import require_tool
from tests.record.support import CAPTURE


@pytest.fixture
def capture(tmp_path):
    """The stored capture, unpacked."""
    try:
        require_tool("nvdisasm")
    except UnavailableError as error:
        pytest.skip(str(error))
    with tarfile.open(CAPTURE) as archive:
        archive.extractall(tmp_path / "capture", filter="data")
    return tmp_path / "capture"
