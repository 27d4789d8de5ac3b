import pytest

from tests.traces import skip_without_tools


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    skip_without_tools()
    monkeypatch.chdir(tmp_path)
