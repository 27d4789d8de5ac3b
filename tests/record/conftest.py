import pytest

from swizgen import UnavailableError
from swizgen.sass.tools import require_tool
from tests.record.support import CAPTURE
from tests.support import run, tool


@pytest.fixture
def capture(tmp_path):
    """The stored capture, unpacked."""
    try:
        require_tool("nvdisasm")
    except UnavailableError as error:
        pytest.skip(str(error))
    (tmp_path / "capture").mkdir()
    run(tool("tar"), "-xf", CAPTURE, "-C", tmp_path / "capture")  # tarfile's filter is from 3.11.4
    return tmp_path / "capture"
