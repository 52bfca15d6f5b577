import os
import pty
import stat
import subprocess
import sys

import pytest

from clues.base.errors import InputError
from clues.client import Client, password_digest
from tests.support.cluster import Cluster
from tests.support.raw_http import add_user


@pytest.fixture
def remote(tmp_path):
    """A daemon, and a user who cannot see its state folder."""
    with Cluster(tmp_path) as cluster:
        add_user(cluster, "ana")
        (tmp_path / "other.conf").write_text("[server]\nstate_dir = elsewhere")
        cluster.env.update(CLUES_URL=cluster.url, CLUES_CONFIG=str(tmp_path / "other.conf"))
        yield cluster


def test_a_stale_token_file_gives_way_to_the_auth_file(remote, tmp_path):
    done = remote.cli("disable", "n1")
    assert done.returncode == 1 and "not authorized" in done.stderr and "elsewhere" in done.stderr
    (tmp_path / ".clues").mkdir()
    (tmp_path / ".clues/clues_token").write_text("ana:0\n")
    line = f"\ufeffana:{password_digest('secret')} \r\nignored"
    (tmp_path / ".clues/clues_auth").write_text(line, encoding="utf-8")
    assert remote.cli("disable", "n1").returncode == 0
    assert remote.call("history", ["n1"], 0, 1)[0]["user"] == "ana"
    assert remote.cli("poweron", "nonesuch").returncode == 1


def test_a_terminal_is_asked_once_and_the_token_kept_private(remote, tmp_path):
    keyboard, terminal = pty.openpty()
    with subprocess.Popen(
        [sys.executable, "-m", "clues", "pause"],
        env={**remote.env, "LOGNAME": "ana"},
        stdin=terminal,
        stderr=subprocess.PIPE,
        start_new_session=True,
    ) as command:
        assert command.stderr.read(22) == b"clues password for ana"
        os.write(keyboard, b"secret\n")
        assert command.wait(60) == 0
    os.close(keyboard)
    os.close(terminal)
    assert stat.S_IMODE((tmp_path / ".clues/clues_token").stat().st_mode) == 0o600
    assert remote.cli("resume").returncode == 0


@pytest.mark.parametrize("url", ["127.0.0.1:1", "http://127.0.0.1:port", "http://[::1"])
def test_a_bad_address_is_named(tmp_path, url):
    cluster = Cluster(tmp_path)
    cluster.env["CLUES_URL"] = url
    done = cluster.cli("status")
    assert done.returncode == 1 and url in done.stderr and "Traceback" not in done.stderr


@pytest.mark.parametrize(
    ("text", "shown"), [("\x1b", "x1b"), ("\uffff", "uffff"), ("\udce9", "e9")]
)
def test_text_that_xml_cannot_carry_is_refused_before_sending(text, shown):
    with pytest.raises(InputError, match=f"{shown}, a control character"):
        Client("nowhere").call("why", f"a{text}")
