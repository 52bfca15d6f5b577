import os
import re
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from clues.managers.plugin import shipped_plugins

JSV = shipped_plugins() / "gridengine/jsv"
TRANSCRIPT = Path(__file__).with_name("captures") / "04-jsv-transcript.txt"
TWO_JOBS = b"".join(re.findall(rb"jsv got: (.*\n)", TRANSCRIPT.read_bytes()))
ODD_JOB = b"START\nPARAM N caf\xe9\x1b\rBEGIN\n\nBEGIN\n"
ACCEPTED = b"STARTED\nRESULT STATE ACCEPT\n"


@pytest.fixture
def daemon():
    """A port that never answers."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(60)
        yield server


def start(script, daemon):
    url = f"http://127.0.0.1:{daemon.getsockname()[1]}"
    env = {**os.environ, "CLUES_URL": url, "CLUES_CONFIG": os.devnull}
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    return subprocess.Popen([sys.executable, "-IS", script], env=env, **pipes)


def test_every_job_is_accepted_and_the_daemon_is_told(daemon):
    with start(JSV, daemon) as jsv:
        jsv.stdin.write(TWO_JOBS)
        jsv.stdin.flush()
        with daemon.accept()[0] as call:
            request = call.makefile("rb").read()
        assert b"new_job" in request and b"gridengine" in request
        assert jsv.communicate(ODD_JOB + b"QUIT\n" + ODD_JOB, 60) == (ACCEPTED * 3, b"")


def test_jobs_are_accepted_where_clues_is_not_installed(daemon, tmp_path):
    with start(shutil.copy(JSV, tmp_path), daemon) as jsv:
        assert jsv.communicate(TWO_JOBS, 60) == (ACCEPTED * 2, b"")
    assert jsv.returncode == 0
