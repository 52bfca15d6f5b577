"""The submit hooks tell the daemon, and cost a submission nothing if it is gone or hung."""

import os
import socket
import subprocess
import sys
import xmlrpc.client

import pytest

from clues.managers.plugin import shipped_plugins

SCRIPT = b"#!/bin/sh\n#PBS -l nodes=2\n  echo '\\n' \xe9\x00\r\nno newline"
# Stands in for the module that the server provides, whose accept() also ends the hook.
PBS_MODULE = """
class event:
    def accept(self):
        print("accepted")
        raise SystemExit
"""


def submit(manager, url, folder):
    env = {**os.environ, "CLUES_URL": url, "CLUES_CONFIG": os.devnull, "PYTHONPATH": str(folder)}
    (folder / "pbs.py").write_text(PBS_MODULE)
    command, expected = {
        "openpbs": ([sys.executable, shipped_plugins() / "openpbs/submit_hook.py"], b"accepted\n"),
        "torque": ([shipped_plugins() / "torque/submit_filter", "-l", "nodes=2"], SCRIPT),
    }[manager]
    done = subprocess.run(command, input=SCRIPT, env=env, capture_output=True, timeout=60)
    assert (done.returncode, done.stdout, done.stderr) == (0, expected, b"")


@pytest.mark.parametrize("manager", ["openpbs", "torque"])
def test_the_call_is_made_and_no_reply_awaited(manager, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as hung:
        submit(manager, f"http://127.0.0.1:{hung.getsockname()[1]}", tmp_path)
        hung.settimeout(60)
        with hung.accept()[0] as call, call.makefile("rb") as request:
            arguments, method = xmlrpc.client.loads(request.read().partition(b"\r\n\r\n")[2])
    assert (method, arguments[:3]) == ("new_job", (manager, 0, False))


@pytest.mark.parametrize("manager", ["openpbs", "torque"])
def test_a_stopped_daemon_or_a_bad_address_changes_nothing(manager, tmp_path):
    with socket.socket() as stopped:
        stopped.bind(("127.0.0.1", 0))
        submit(manager, f"http://127.0.0.1:{stopped.getsockname()[1]}", tmp_path)
        submit(manager, "http://127.0.0.1:port", tmp_path)
