"""Each reply of CLUES 0.89, as Python 2.7's xmlrpclib gets it."""

import ast
import gzip
import re
import shutil
import subprocess
import time
import xmlrpc.client
from pathlib import Path

import pytest

from tests.support.cluster import Cluster
from tests.support.raw_http import add_user, exchange, post
from tests.support.scripts import eventually

OLD_CLIENT = """
import sys, xmlrpclib
proxy = xmlrpclib.ServerProxy(sys.argv[1], allow_none=True)
import ast
for line in iter(sys.stdin.readline, ""):
    call = ast.literal_eval(line)
    try:
        print repr(getattr(proxy, call[0])(*call[1:]))
    except xmlrpclib.Fault as fault:
        print repr(("fault", fault.faultCode))
    sys.stdout.flush()
"""


@pytest.fixture(scope="module")
def python2(require):
    pyenv = Path.home().glob(".pyenv/versions/2.7*/bin/python2.7")
    found = filter(shutil.which, ["/opt/python2/bin/python2.7", *map(str, pyenv), "python2.7"])
    found = next((each for each in found if not subprocess.run([each, "-V"]).returncode), None)
    require(found, "Python 2.7")
    return found


@pytest.fixture
def old(python2):
    """`old(cluster)` gives `call(method, *arguments)`."""
    clients = []

    def connect(cluster):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        client = subprocess.Popen([python2, "-c", OLD_CLIENT, cluster.url], **pipes)
        clients.append(client)

        def call(*method_and_arguments):
            print(repr(method_and_arguments), file=client.stdin, flush=True)
            return ast.literal_eval(client.stdout.readline())

        return call

    yield connect
    for client in clients:
        client.communicate()


def test_new_job(tmp_path, old):
    with Cluster(tmp_path, up=["n1"], down=["n2", "n3"]) as cluster:
        call = old(cluster)
        for arguments in [(1, False), (1, 0, None), (1.0, False, ""), (1, 0, "keywords=none")]:
            assert repr(call("new_job", "batch", *arguments)) == "0"
        assert cluster.calls("bootnode") == []
        assert call("new_job", "batch", 1, False, "hostname=n2") == 0
        assert cluster.states() == {"n1": "on", "n2": "on", "n3": "off"}
        assert call("new_job", "nonesuch", 1, False) == 3

        with cluster.world() as world:
            world.nodes["n3"]["boot_time"] = 600
        cluster.configure(policy={"max_wait_job": "0.5s"})
        cluster.call("reload")
        assert call("new_job", "batch", 0, 1) == 1
        eventually(lambda: cluster.calls("bootnode") == ["n2", "n3"])

        cluster.configure(server={"new_job_waits": "off"}, policy={"max_wait_job": "1h"})
        cluster.call("reload")
        assert [call("new_job", name, 0, True) for name in ("batch", "nonesuch")] == [0, 0]

        for bad in [("new_job", "batch"), ("node_info", "", ""), ("system.listMethods",), ("x",)]:
            assert call(*bad) == ("fault", 1)


def test_sessions(tmp_path, old):
    with Cluster(tmp_path) as cluster:
        call, password = old(cluster), add_user(cluster, "ana")
        accepted, token = call("init_session", password)
        assert accepted is True and re.fullmatch("token:ana:[0-9a-f]{40}", token)
        assert call("init_session", token) == [True, token]
        assert call("init_session", "plain:ana:0") == [False, "token:ana:"]
        assert call("init_session", "token:ana:0") == [False, "token:ana:"]
        assert call("init_session", "plain:nobody:0") == [False, "token:nobody:"]
        for malformed in ("", "ana", "plain:ana", f"{token}:x"):
            assert call("init_session", malformed) == [False, "token:None:"]
        assert call("node_info", "") == [False, []]
        assert call("exclude_node", "", "n1") == call("user_power", "", "n1")
        assert call("user_power", "", "n1") == [False, "not authorized"]
        cluster.configure(server={"auth": "off"})
        cluster.call("reload")
        assert call("init_session", "") == [True, ""] and call("node_info", "")[0] is True


def states(reply):
    return {node[0]: node[1] for node in reply[1][0][1]}


def test_node_info(tmp_path, old):
    fields = "keywords=ib,gpu;queues=a,b;mem=64;off_when_idle=n;odd=<\x01&"
    options = {"managers": ["zeta", "batch"], "fields": fields}
    began = time.time()
    with Cluster(tmp_path, up=["n9", "n2", "n3"], down=["n1"], **options) as cluster:
        call = old(cluster)
        cluster.submit()
        with cluster.world() as world:
            world.nodes["n3"]["offline"] = True
        call("exclude_node", cluster.token, "n1")
        expected = {"n9": "busy", "n2": "available", "n3": "offline", "n1": "disabled, off"}
        eventually(lambda: states(call("node_info", cluster.token)) == expected)
        accepted, tables = reply = call("node_info", cluster.token)
        assert accepted is True and [name for name, _ in tables] == ["batch", "zeta"]
        assert list(states(reply)) == list(expected)
        _, _, free, total, clock, attributes = tables[0][1][1]
        assert repr((free, total)) == "(8.0, 8.0)" and began - 1 < clock < time.time() + 1
        plain = {"queues": "a,b", "mem": "64", "hostname": "n2", "odd": "<\ufffd&"}
        assert attributes == {**plain, "keywords": ["ib", "gpu"]}

        request = xmlrpc.client.dumps((cluster.token,), "node_info").encode()
        packed = exchange(cluster, post(request, "/", Accept_Encoding="gzip"))[1]
        assert xmlrpc.client.loads(gzip.decompress(packed))[0][0][0] is True
        assert exchange(cluster, post(request, Accept_Encoding="gzip;q=0"))[1][:5] == b"<?xml"
        assert exchange(cluster, post(request, "/other"))[0] == 404
        assert exchange(cluster, b"GET /RPC2 HTTP/1.0\r\n\r\n")[0] == 501


def test_exclude_node(tmp_path, old):
    (tmp_path / "excluded").write_text("n2\n")
    with Cluster(tmp_path, policy={"excluded_nodes_file": tmp_path / "excluded"}) as cluster:
        call = old(cluster)

        def exclude(*arguments):
            return call("exclude_node", cluster.token, *arguments)

        assert exclude("n1") == exclude("n1", 1) == [True, "node n1 sucessfully disabled"]
        assert exclude("n1", False) == [True, "node n1 sucessfully enabled"]
        assert exclude("n2") == [True, "node n2 already excluded"]
        fixed = "node n2 cannot be enabled due to configuration issues"
        assert exclude("n2", False) == [False, fixed]
        assert exclude("_all_", False) == [False, f"node n1 sucessfully enabled\n{fixed}"]
        assert exclude("n7") == [True, "node n7 sucessfully disabled"]
        assert exclude("--help") == ("fault", 1)
        assert cluster.call("exclude", ["typo"], True, "", 0)[0]["code"] == "unknown_node"
        with cluster.world() as world:
            world.add_node("n7")
        eventually(lambda: states(call("node_info", cluster.token)).get("n7"))
        assert states(call("node_info", cluster.token))["n7"] == "disabled, available"


def test_user_power(tmp_path, old):
    with Cluster(tmp_path, up=["n1"], down=["n2", "n3"], boot_time=600) as cluster:
        call = old(cluster)

        def power(*arguments):
            return call("user_power", cluster.token, *arguments)

        def improper(node, code, word):
            return [False, f"node {node} is not in a proper state ({code}) to be powered {word}"]

        assert power("n1") == improper("n1", 0, "on")
        assert power("n2", False) == improper("n2", 2, "off")
        assert power("n7") == [False, "node n7 is not under the control of clues"]
        assert power("_disabled_") == [True, ""]
        call("exclude_node", cluster.token, "n2")
        assert power("_disabled_") == [True, "operation switch on invoked for node n2"]
        assert cluster.calls("bootnode") == ["n2"]
        assert power("n2") == improper("n2", 3, "on")

        cluster.script("bootnode", "echo no luck; exit 1")
        done, text = power("n3")
        assert not done and "switch on failed for node n3" in text and "no luck" in text
        assert power("n3", 0) == improper("n3", 5, "off")
        cluster.script("bootnode")
        assert power("n3", 1)[0] is True
        assert states(call("node_info", cluster.token))["n3"] == "failed-booting"

        cluster.script("poweroff", "sleep 0.3")
        lines = ["operation switch off invoked for node n1", improper("n3", 6, "off")[1]]
        assert power("_enabled_", False) == [False, "\n".join(lines)]
        assert cluster.calls("poweroff") == ["n1"]


def test_a_manager_in_the_plugin_folder_is_loaded_by_its_first_job_and_kept(tmp_path):
    cluster = Cluster(tmp_path)
    cluster.add_plugin("late")
    (tmp_path / "plugins").joinpath("...nodeinfo").symlink_to("late/late.nodeinfo")
    (tmp_path / "...nodeinfo").symlink_to("plugins/late/late.nodeinfo")
    with cluster:
        assert cluster.rpc.new_job("late", 1, False) == 3  # it lists no node yet
        with cluster.world() as world:
            world.add_node("m1", up=False, managers=["late"])
        for name in (
            "slurm",
            "..",
            ".",
            "../plugins/late",
            f"{tmp_path}/plugins/late",
            "",
            "x" * 999,
        ):
            assert cluster.rpc.new_job(name, 1, False) == 3
        assert cluster.rpc.new_job("late", 1, False) == 0
        assert cluster.calls("bootnode") == ["m1"]
        cluster.call("reload")
        cluster.kill()
        cluster.start()
        assert [name for name, _ in cluster.rpc.node_info(cluster.token)[1]] == ["batch", "late"]
