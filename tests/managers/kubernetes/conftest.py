import pytest

from tests.support.kubernetes_replay import Listed


@pytest.fixture
def site(tmp_path, monkeypatch):
    monkeypatch.setenv("CLUES_STATE_DIR", str(tmp_path))
    return Listed()
