import json

import pytest

from clues.client import password_digest
from clues.daemon.passwords import ROUNDS, hash_digest, matches
from tests.support.cluster import Cluster


def login(cluster, name, password):
    return cluster.rpc.init_session(f"plain:{name}:{password_digest(password)}")


def test_changes_take_effect_in_a_running_daemon(tmp_path):
    cluster = Cluster(tmp_path)

    def user(*arguments, password=None):
        flag = ["--password-stdin"] if password else []
        return cluster.cli("user", *arguments, *flag, stdin=password or "")

    assert user("add", "Ana", password="\ufeffpässe word\r\n").returncode == 0
    stored = (cluster.state_dir / "clues.db").read_bytes()
    assert password_digest("pässe word").encode() not in stored and b"$%d$" % ROUNDS in stored
    with cluster:
        accepted, token = login(cluster, "ana", "pässe word")
        assert accepted and user("add", "ana", password="x").returncode == 1
        assert user("add", "bo", "--read-only", password="x").returncode == 0
        assert json.loads(user("list", "--json").stdout) == [
            {"name": "ana", "role": "admin"},
            {"name": "bo", "role": "read-only"},
        ]
        assert user("password", "ana", password="new").returncode == 0
        assert not cluster.rpc.node_info(token)[0] and not login(cluster, "ana", "pässe word")[0]
        accepted, token = login(cluster, "ana", "new")
        assert accepted and user("delete", "ana").returncode == 0
        assert not cluster.rpc.node_info(token)[0]
        assert "no user" in user("delete", "ana").stderr


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["a:b", "--password-stdin"], "not a user's name"),
        (["ana", "--password-stdin"], "must have from 1"),
        (["ana"], "use --password-stdin"),
    ],
)
def test_mistakes_are_named(tmp_path, arguments, words):
    done = Cluster(tmp_path).cli("user", "add", *arguments, stdin="\n")
    assert done.returncode == 2 and words in done.stderr


def test_hashes_are_salted():
    first, second = hash_digest("digest", 1), hash_digest("digest", 1)
    assert first != second and matches("digest", first) and not matches("other", first)
