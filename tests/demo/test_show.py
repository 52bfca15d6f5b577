import os
import re
import subprocess
import sys
import urllib.request
from pathlib import Path

import pytest

CLUES = [sys.executable, "-S", str(Path(__file__).parents[2] / "bin/clues")]


def bare(tmp_path):
    """No packages, no configuration, and a temporary folder of its own."""
    return {"env": {"TMPDIR": str(tmp_path)}, "cwd": tmp_path, "text": True}


def test_the_story_and_its_energy(tmp_path):
    done = subprocess.run([*CLUES, "demo"], capture_output=True, timeout=120, **bare(tmp_path))
    text = done.stdout
    assert (done.returncode, done.stderr) == (0, "")
    assert "0 were killed" in text
    assert re.search(r"(?s) off: \w.*job 102 arrives.*gpu\d booting: \w.*starts on gpu", text)
    seconds, used, always_on, saved = map(
        float, re.search(r"(?s)In (\S+)s .* (\S+) kWh, against (\S+) .*Saved: (\S+)", text).groups()
    )
    # Always on is 16 idle nodes, and a little more for the jobs.
    idle = (12 * 130.88 + 4 * 320) * seconds / 3.6e6
    assert 0.8 * idle < always_on < 1.3 * idle
    assert 0 < saved == pytest.approx(always_on - used, rel=0.05)
    assert os.listdir(tmp_path) == []


def test_stay_serves_the_dashboard_and_the_verbs_until_stopped(tmp_path):
    command = [*CLUES, "demo", "--stay"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, **bare(tmp_path)) as demo:
        try:
            url = next(line for line in demo.stdout if line.startswith("Dashboard")).split()[1]
            arguments = demo.stdout.readline().split()[-3:]
            next(line for line in demo.stdout if " off: " in line)
            direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            assert b"<html" in direct.open(url, timeout=60).read()
            assert "16 nodes" in subprocess.check_output([*CLUES, *arguments], **bare(tmp_path))
        finally:
            demo.terminate()
        assert "Saved: " in demo.stdout.read()
        assert demo.wait(60) == 0
    assert os.listdir(tmp_path) == []
