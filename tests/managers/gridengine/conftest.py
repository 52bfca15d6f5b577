import pytest

from tests.support.gridengine_replay import mixed_cluster


@pytest.fixture
def cluster(monkeypatch, tmp_path):
    return mixed_cluster(monkeypatch, tmp_path)
