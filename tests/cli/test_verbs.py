"""The verbs, against a real daemon."""

import json
import os
import pty
import signal
import subprocess
import sys

import pytest

from tests.support.cluster import ROOT, Cluster
from tests.support.scripts import eventually
from tests.support.verbs import verb_runner


@pytest.fixture
def cluster(tmp_path):
    with Cluster(tmp_path, up=["n1", "n2", "n3"], down=["n4", "n5"]) as running:
        yield running


@pytest.fixture
def clues(cluster, capsys, monkeypatch):
    monkeypatch.delenv("CLUES_URL", raising=False)
    return verb_runner(cluster.config, capsys)


def test_status_and_why(cluster, clues):
    text = clues("status")
    assert "5 nodes: 3 on, 2 off" in text and "n[1-3]" in text and "n[4-5]" in text
    assert [n["name"] for n in clues("status", "n[1-2]", "n4", "--json")["nodes"]] == [
        "n1",
        "n2",
        "n4",
    ]
    assert "no such node: n[6-7]" in clues("status", "n[5-7]", status=1)

    (answer,) = clues("why", "n1", "--json")
    text = clues("why", "n[1,4]")
    assert answer["reason"] in text and "n4: off" in text
    assert "next:" in text and "in 59m" in text.replace("in 1h", "in 59m")
    assert "no node or job n9" in clues("why", "n[1,9]", status=1)
    assert "no node or job 9[" in clues("why", "9[", status=1)

    job = cluster.submit(slots=64, spec="need_gpus=2")
    (need,) = eventually(lambda: clues("status", "--json")["demand"])
    assert need["reason"] in clues("status")
    assert need["reason"] in clues("why", job)


def test_a_thousand_nodes_fit_one_screen(tmp_path):
    names = [f"n{number:04}" for number in range(1000)]
    with Cluster(tmp_path, up=names[::3], down=names[1::3] + names[2::3]) as cluster:
        cluster.env |= {"COLUMNS": "80", "LINES": "24"}
        assert cluster.cli("disable", "n[0000-0999/7]", "--reason", "fans").returncode == 0
        lines = cluster.cli("status").stdout.splitlines()
    assert lines[0] == "1,000 nodes: 334 on, 666 off"
    assert len(lines) < 24 and "fans" in "".join(lines)


def test_disable_and_enable(clues):
    assert clues("disable", "n[1-2]", "--reason", "fans\x1b[2J", "--for", "2h").startswith(
        "n[1-2]:"
    )
    text = clues("why", "n2")
    assert "disabled" in text and "fans" in text and "\x1b" not in text
    assert "refused: n9" in clues("enable", "n1", "n9", status=1)
    nodes = clues("status", "--json")["nodes"]
    assert [node["name"] for node in nodes if node["excluded"]] == ["n2"]
    clues("disable", "n2", "--for", "0.2s")
    eventually(lambda: "disabled" not in clues("status"))


def test_enable_lifts_an_exclusion_that_an_old_client_set_on_an_unlisted_name(cluster, clues):
    assert cluster.rpc.exclude_node(cluster.token, "gone")[0]
    assert "refused: gone" in clues("disable", "gone", status=1)
    assert clues("enable", "gone") == "gone: enabled\n"
    assert "refused: gone" in clues("enable", "gone", status=1)


def test_poweroff_refuses_a_node_with_a_job(cluster, clues):
    cluster.submit()
    eventually(lambda: "busy" in clues("status", "n1"))
    outcomes = clues("poweroff", "n[1-2]", "--json", status=1)
    assert {o["node"]: o["done"] for o in outcomes} == {"n1": False, "n2": True}
    clues("poweron", "n4")
    cluster.wait_for(n1="on", n2="off", n4="on", n5="off")


def test_pause_and_all_on(cluster, clues):
    clues("pause")
    assert "PAUSED" in clues("status")
    clues("resume", "--all-on")
    cluster.configure(policy={"idle_time": "0.1s"})
    assert clues("reload") == "reloaded\n"
    cluster.wait_for(n4="on", n5="on")
    assert "ALL ON" in clues("status")
    assert cluster.calls("poweroff") == []
    clues("resume")
    cluster.wait_for(n1="off", n4="off")


def test_a_bad_reload_names_the_key_and_the_daemon_can_still_be_paused(cluster, clues):
    cluster.configure(policy={"idle_tme": "1s"})
    assert "[policy] idle_tme: unknown key" in clues("reload", status=2)
    clues("pause")


def test_new_job_waits_for_its_nodes(cluster, clues):
    assert clues("new-job", "batch", "4", "slots=8") == ""
    assert list(cluster.states().values()).count("on") == 4
    assert "'pbs9'" in clues("new-job", "pbs9", "1", status=1)
    assert clues("new-job", "batch", "1", "--whole-cluster", "--no-wait", "--json") == {"code": 0}
    cluster.wait_for(n4="on", n5="on")


def test_colour_is_only_for_a_terminal_that_wants_it(cluster, clues):
    def on_terminal(**env):
        ours, theirs = pty.openpty()
        command = [sys.executable, "-m", "clues", "status"]
        subprocess.run(command, stdout=theirs, env=cluster.env | env, timeout=60, check=True)
        try:
            return os.read(ours, 65536)
        finally:
            os.close(ours), os.close(theirs)

    assert b"\x1b[" in on_terminal(TERM="xterm", NO_COLOR="")
    assert b"\x1b" not in on_terminal(TERM="xterm", NO_COLOR="1")
    assert "\x1b" not in clues("status")


def test_watch_outlives_the_daemon_and_ends_quietly(cluster):
    with subprocess.Popen(
        [sys.executable, "-m", "clues", "status", "--watch", "--json"],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        env=cluster.env,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as watch:
        try:
            assert "nodes" in json.loads(watch.stdout.readline())
            cluster.stop()
            eventually(lambda: "error" in json.loads(watch.stdout.readline()))
            cluster.start()
            eventually(lambda: "nodes" in json.loads(watch.stdout.readline()))
        finally:
            watch.send_signal(signal.SIGINT)
        assert (watch.wait(60), watch.stderr.read()) == (0, b"")


def test_bash_completes_node_names(cluster):
    script = f"""source {ROOT}/conf/clues.bash; COMP_WORDS=({ROOT}/bin/clues poweron n)
    COMP_CWORD=2; timeout() {{ "${{@:2}}"; }}; _clues; echo "${{COMPREPLY[@]}}" """
    assert cluster.run("bash", "-c", script).stdout.split() == ["n1", "n2", "n3", "n4", "n5"]


def test_an_order_given_right_after_the_start_is_not_lost(tmp_path):
    cluster = Cluster(tmp_path)
    cluster.script("nodeinfo", "sleep 1")
    cluster.start(wait=False)
    try:
        assert cluster.call("exclude", ["n1"], True)[0]["done"]
    finally:
        cluster.stop()
