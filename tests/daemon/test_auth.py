import time
import xmlrpc.client
from concurrent.futures import ThreadPoolExecutor

import pytest

from clues.client import HEARTBEAT_TOKEN, read_credential
from clues.daemon.auth import FAILURE_DELAY
from clues.store import Database, Role, Users
from tests.support.cluster import Cluster
from tests.support.raw_http import add_user
from tests.support.scripts import eventually

READING = {"status": [None], "why": ["n1"], "history": [None, 0, 9], "report": [0, 0]}
ACTING = {
    "exclude": [["n1"], True, "", 0],
    "power": [["n2"], True],
    "set_mode": ["paused"],
    "reload": [],
    "heartbeat": ["n1", 1.0, "boot", ["job"]],
}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("auth"), up=["n1"], down=["n2"]) as cluster:
        yield cluster


def session(cluster, name, role=Role.ADMIN):
    accepted, token = cluster.rpc.init_session(add_user(cluster, name, role))
    assert accepted
    return token


def expired(cluster):
    token = session(cluster, "late")
    with Database(cluster.state_dir) as database:
        user = Users(database).get("late")
        Users(database).set_token(user, user.token_hash, time.time() - 1)
    return token


# Each with the methods that it may call.
CREDENTIALS = {
    "missing": (lambda cluster: "", {"status", "why"}),  # for a user of this machine
    "nil": (lambda cluster: None, ()),
    "a number": (lambda cluster: 1, ()),
    "an empty token": (lambda cluster: add_user(cluster, "new") and "token:new:", ()),
    "a wrong admin token": (lambda cluster: "token:admin:" + "0" * 40, ()),
    "another's token": (lambda cluster: session(cluster, "al").replace(":al:", ":admin:"), ()),
    "a wrong password": (lambda cluster: add_user(cluster, "bo")[:-1] + "\xe9", ()),
    "expired": (expired, ()),
    "read-only": (
        lambda cluster: session(cluster, "viewer", Role.READ_ONLY),
        {*READING, "node_info", "init_session"},
    ),
    "a node's": (
        lambda cluster: read_credential(cluster.state_dir / HEARTBEAT_TOKEN),
        {"heartbeat"},
    ),
}


@pytest.mark.parametrize("kind", CREDENTIALS)
def test_every_method_refuses_what_a_credential_may_not_do_and_changes_nothing(cluster, kind):
    make, allowed = CREDENTIALS[kind]
    credential = make(cluster)
    for method, arguments in {**READING, **ACTING}.items():
        if method not in allowed:
            with pytest.raises(xmlrpc.client.Fault, match="not authorized"):
                getattr(cluster.rpc, method)(credential, *arguments)
        elif method != "heartbeat":
            assert getattr(cluster.rpc, method)(credential, *arguments)
    assert cluster.rpc.exclude_node(credential, "n1") == [False, "not authorized"]
    assert cluster.rpc.user_power(credential, "_all_") == [False, "not authorized"]
    assert cluster.rpc.init_session(credential)[0] is ("init_session" in allowed)
    assert bool(cluster.rpc.node_info(credential)[1]) is ("node_info" in allowed)

    status = cluster.call("status", None)
    seen = [(node["state"], bool(node["excluded"]), node["busy"]) for node in status["nodes"]]
    assert (status["mode"], seen) == ("running", [("on", False, False), ("off", False, False)])
    assert not any(each["user"] for each in cluster.call("history", None, 0, 99))


def test_a_user_has_one_token_which_each_use_of_the_password_replaces(cluster):
    password = add_user(cluster, "cy")
    first, second = (cluster.rpc.init_session(password)[1] for _ in range(2))
    assert cluster.rpc.init_session(first) == [False, "token:cy:"]
    assert cluster.rpc.init_session(second) == [True, second]
    assert cluster.rpc.node_info(password)[0]
    assert cluster.rpc.init_session(second) == [False, "token:cy:"]


def test_each_use_restarts_a_tokens_life(cluster):
    token = session(cluster, "di")
    with Database(cluster.state_dir) as database:
        users = Users(database)
        users.set_token(users.get("di"), users.get("di").token_hash, time.time() + 100)
        before = time.time()
        assert cluster.rpc.node_info(token)[0]
        assert before + 600 <= users.get("di").token_expires <= time.time() + 600


def test_guesses_are_slowed_one_after_another_and_lock_nobody_out(cluster):
    password = add_user(cluster, "ed")
    token, began = cluster.rpc.init_session(password)[1], time.monotonic()
    with ThreadPoolExecutor(4) as pool:
        guesses = [pool.submit(cluster.rpc.init_session, f"plain:ed:{n}") for n in range(4)]
        assert cluster.rpc.node_info(token)[0] and cluster.rpc.node_info(cluster.token)[0]
        assert [guess.result() for guess in guesses] == [[False, "token:ed:"]] * 4
    assert time.monotonic() - began >= 4 * FAILURE_DELAY
    assert cluster.rpc.init_session(password)[0]
    eventually(lambda: "a login as" in cluster.log)


def test_a_restart_keeps_sessions_and_renews_only_the_admin_token(tmp_path):
    with Cluster(tmp_path) as cluster:
        token, admin = session(cluster, "flo"), cluster.token
        node = (cluster.state_dir / HEARTBEAT_TOKEN).read_text()
        cluster.stop()
        assert token[-40:].encode() not in (cluster.state_dir / "clues.db").read_bytes()
        cluster.start()
        assert cluster.rpc.exclude_node(token, "n1")[0] and not cluster.rpc.node_info(admin)[0]
        assert cluster.call("history", ["n1"], 0, 1)[0]["user"] == "flo"
        assert (cluster.state_dir / HEARTBEAT_TOKEN).read_text() == node
