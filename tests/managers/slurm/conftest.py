import json
import os

import pytest

from tests.support import slurm_replay


@pytest.fixture
def replay(tmp_path, monkeypatch):
    """`replay(capture)` makes it what Slurm says, and returns a function that lists updates."""
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.delenv("CLUES_SLEEPING", raising=False)
    monkeypatch.setenv("CLUES_STATE_DIR", str(tmp_path))

    def install(capture):
        slurm_replay.install(capture, tmp_path)
        return lambda: json.loads((tmp_path / "capture.json").read_text()).get("updates", [])

    return install
