"""Users of the daemon's machine ask `status` and `why` with no login."""

import json
import xmlrpc.client
from urllib.parse import urlsplit

import pytest

from clues.client import Client
from clues.store import Role
from tests.support.cluster import Cluster
from tests.support.local_users import ANA, BO, needs_other_users, sockets_of
from tests.support.raw_http import add_user, answer, post
from tests.support.scripts import eventually

pytestmark = needs_other_users


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    cluster = Cluster(
        tmp_path_factory.mktemp("viewers"), up=["n1"], manager={"poll_interval": "2s"}
    )
    cluster.script("nodeinfo", before="echo '-private;jobs'")
    cluster.job = cluster.submit(state="H", spec=f"job_user=uid {ANA}")
    with cluster:
        eventually(lambda: cluster.call("why", cluster.job))
        cluster.call("exclude", ["n1"], True, "SECRET")
        yield cluster


def call_as(cluster, uid, method, *arguments):
    (connection,) = sockets_of(uid)
    connection.connect(("127.0.0.1", urlsplit(cluster.url).port))
    connection.sendall(post(xmlrpc.client.dumps(arguments, method, allow_none=True).encode()))
    return xmlrpc.client.loads(answer(connection)[1])[0][0]


def test_the_kernel_says_whose_job_it_is(cluster):
    assert json.loads(call_as(cluster, ANA, "why", "", cluster.job))[0]["name"] == cluster.job
    assert call_as(cluster, BO, "why", "", cluster.job) == "[]"


def test_a_note_is_for_root_and_for_those_who_log_in(cluster):
    login = add_user(cluster, "bo", Role.READ_ONLY)
    assert "SECRET" not in call_as(cluster, BO, "status", "", None)
    assert "SECRET" in call_as(cluster, BO, "status", login, None)
    assert "SECRET" in call_as(cluster, 0, "status", "", None)


@pytest.mark.parametrize(
    "call",
    [("history", None, 0, 9), ("report", 0, 0), ("set_mode", "paused"), ("power", ["n1"], False)],
)
def test_nothing_else_opens_up(cluster, call):
    with pytest.raises(xmlrpc.client.Fault, match="401"):
        call_as(cluster, ANA, call[0], "", *call[1:])


def test_the_old_methods_still_need_a_login(cluster):
    assert call_as(cluster, ANA, "node_info", "") == [False, []]


@pytest.mark.parametrize("text", ["ana:0123", "nonsense", "a\x01b:c", "\0\0", "heartbeat"])
def test_a_useless_credential_file_locks_nobody_out(cluster, tmp_path, monkeypatch, text):
    if text == "heartbeat":  # it is valid, but may not read
        text = (cluster.state_dir / "heartbeat.token").read_text()
    (tmp_path / ".clues").mkdir()
    (tmp_path / ".clues/clues_token").write_text(text)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("CLUES_AUTH", raising=False)
    assert Client(cluster.url).call("why", "n1")[0]["name"] == "n1"
