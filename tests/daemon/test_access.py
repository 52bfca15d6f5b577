"""Who gets in: networks, browsers and TLS."""

import base64
import sys
import xmlrpc.client
from urllib.parse import urlsplit

import pytest

from clues.base.errors import CluesError
from clues.client import Client
from clues.store import Role
from tests.support.cluster import ROOT, Cluster
from tests.support.raw_http import add_user, exchange, has_namespaces, post
from tests.support.scripts import eventually
from tests.support.tls import certificate


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    server = {"auth": "off", "server_names": "head.example"}
    with Cluster(tmp_path_factory.mktemp("access"), server=server) as cluster:
        yield cluster


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Origin": "http://page.example"}, 403),
        ({"Origin": "null"}, 403),
        ({"Sec_Fetch_Site": "same-origin"}, 403),
        ({"Host": "rebound.example:8000", "Origin": "http://rebound.example:8000"}, 403),
        ({"Host": "127.0.0.1.rebound.example", "Content_Type": None}, 403),
        ({"Content_Type": "text/plain"}, 415),
        ({"Content_Type": "application/x-www-form-urlencoded"}, 415),
    ],
)
def test_a_web_page_cannot_call_even_with_auth_off(cluster, headers, status):
    pause = xmlrpc.client.dumps(("", "paused"), "set_mode").encode()
    assert exchange(cluster, post(pause, **headers))[0] == status
    assert cluster.call("status", [])["mode"] == "running"


@pytest.mark.parametrize(
    ("host", "status"),
    [("localhost:1", 200), ("[::1]:1", 200), ("HEAD.example", 200), ("rebound.example", 403)],
)
def test_pages_are_served_only_under_our_own_names(cluster, host, status):
    assert exchange(cluster, f"GET / HTTP/1.1\r\nHost: {host}\r\n\r\n".encode())[0] == status


@pytest.mark.parametrize("kind", ["text/xml", "application/xml; charset=utf-8"])
def test_a_wrapper_may_call_by_any_alias(cluster, kind):
    status, body = exchange(cluster, post(Host="alias.example:8000", Content_Type=kind))
    assert status == 200 and b"<int>0</int>" in body


def test_a_preflight_is_not_granted(cluster):
    assert exchange(cluster, b"OPTIONS /RPC2 HTTP/1.1\r\n\r\n")[0] == 501


KNOCK = """
import socket, sys
with socket.create_connection(("192.0.2.1", int(sys.argv[1])), 60, (sys.argv[2], 0)) as call:
    call.sendall(sys.argv[3].encode())
    print(call.makefile(errors="replace").read())
"""


def test_beyond_loopback_jobs_need_a_listed_network_and_pages_a_login(tmp_path, require):
    require(has_namespaces(), "network namespaces")
    cluster = Cluster(tmp_path, server={"host": "0.0.0.0", "allowed_networks": "192.0.2.8/29"})
    network = 'ip link set lo up && ip address add 192.0.2.1/24 dev lo && exec "$@"'
    cluster.start(wait=False, prefix=["unshare", "-rn", "sh", "-c", network, "sh"])
    inside = ["nsenter", "-t", str(cluster.process.pid), "-U", "-n", "--preserve-credentials"]

    def knock(source, request):
        port = str(urlsplit(cluster.url).port)
        return cluster.run(*inside, sys.executable, "-SIc", KNOCK, port, source, request).stdout

    def page(path, login=""):
        header = f"Authorization: Basic {base64.b64encode(login.encode()).decode()}\r\n"
        return int(knock("192.0.2.9", f"GET {path} HTTP/1.0\r\n{header}\r\n").split()[1])

    try:
        wake = post(xmlrpc.client.dumps(("batch", ["n1"]), "wake").encode())
        for request in (post(), wake):
            assert "192.0.2.2 is not in" in knock("192.0.2.2", request.decode())
        for source in ("192.0.2.9", "192.0.2.1"):
            assert "<int>0</int>" in knock(source, post().decode())
        add_user(cluster, "viewer", Role.READ_ONLY)
        node = (cluster.state_dir / "heartbeat.token").read_text().strip()[6:]
        assert [page("/", login) for login in ("", "viewer:wrong", node)] == [401] * 3
        assert [page("/metrics"), page("/healthz")] == [401, 200]
        assert [page("/", "viewer:secret"), page("/metrics", cluster.token[6:])] == [200, 200]
    finally:
        cluster.stop()


def test_tls_is_verified_by_the_command_line_and_the_hook(tmp_path):
    keys, other = (
        dict(zip(("tls_cert", "tls_key"), certificate(tmp_path, name))) for name in ("a", "b")
    )
    options = {"up": [], "down": ["n1"], "manager": {"poll_interval": "1h"}}
    with Cluster(tmp_path, server=keys, **options) as cluster:
        assert cluster.url.startswith("https://") and cluster.cli("status").returncode == 0
        with pytest.raises(CluesError, match="no daemon answers"):
            Client(cluster.url.replace("https", "http")).call("status", [])

        cluster.configure(server={"tls_ca": other["tls_cert"]})
        assert "certificate verify failed" in cluster.cli("status").stderr
        assert cluster.run(ROOT / "bin/prologue", "batch", "1").returncode == 0
        assert cluster.states() == {"n1": "off"}

        cluster.configure(server={"tls_ca": keys["tls_cert"]})
        cluster.submit()
        eventually(lambda: cluster.run(ROOT / "bin/prologue") and cluster.calls("bootnode"))

        cluster.configure(server={"tls_key": other["tls_key"]})
        with pytest.raises(CluesError, match=r"stays.*tls_cert"):
            cluster.call("reload")
        cluster.configure(server=other)
        Client(cluster.url, cluster.state_dir / "admin.token", keys["tls_cert"]).call("reload")
        assert cluster.states()
