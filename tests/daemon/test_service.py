"""The daemon as a process: its main job, signals, reloads and workers."""

import os
import signal
import socket
import stat
import subprocess
import sys
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import pytest

from clues.base.errors import CluesError
from clues.client import HEARTBEAT_TOKEN, Client
from clues.config import parse
from clues.daemon.service import Daemon
from clues.model.nodes import Power
from tests.support.cluster import Cluster
from tests.support.scripts import eventually, write_script

QUICK = {"idle_time": "0.2s", "booking_time": "0.2s"}


def test_idle_nodes_go_off_and_a_job_brings_back_one(tmp_path):
    with Cluster(tmp_path, policy=QUICK) as cluster:
        cluster.wait_for(n1="off", n2="off")
        job = cluster.submit()
        eventually(lambda: cluster.job_states()[job] == "R")
        (booted,) = cluster.calls("bootnode")
        moves = [
            (each["before"], each["after"]) for each in cluster.call("history", [booted], 0, 99)
        ]
        assert ("stopping", "off") in moves and ("off", "booting") in moves
        assert f"{booted}: off -> booting: " in cluster.log
        assert cluster.call("why", booted)[0]["name"] == booted
        assert len(cluster.call("report", 0, 0)["nodes"]) == 2


def test_private_files_silence_a_second_daemon_and_a_clean_stop(tmp_path):
    cluster = Cluster(tmp_path)
    cluster.script("nodeinfo", f"echo >> {tmp_path}/polls")
    with cluster:
        for name in ("admin.token", "heartbeat.token", "clues.db"):
            assert stat.S_IMODE((cluster.state_dir / name).stat().st_mode) == 0o600
        eventually(lambda: "n[1-2]" in cluster.log)
        second = cluster.cli("serve")
        assert second.returncode == 1 and "already running" in second.stderr
        assert cluster.cli("status").returncode == 0
        log, polls = cluster.log, (tmp_path / "polls").stat().st_size
        eventually(lambda: (tmp_path / "polls").stat().st_size > polls + 2)
        assert cluster.log == log

        cluster.script("nodeinfo", f"echo $$ > {tmp_path}/pid; exec sleep 600")
        hung = eventually(lambda: (tmp_path / "pid").exists() and (tmp_path / "pid").read_text())
        assert cluster.stop() == 0
        assert not is_running(int(hung))
        assert cluster.token.split(":")[2] not in cluster.log
        assert cluster.url in cluster.cli("status").stderr


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().split()[2] != "Z"
    except FileNotFoundError:
        return False


def test_a_stop_answers_whoever_waits(tmp_path):
    with Cluster(tmp_path, up=[], down=["n1"], boot_time=600) as cluster:
        waiting = ThreadPoolExecutor().submit(cluster.rpc.new_job, "batch", 1, False)
        cluster.wait_for(n1="booting")
        assert cluster.stop() == 0
        assert waiting.result(60) == 1


def test_a_daemon_that_cannot_start_says_why_and_harms_nothing(tmp_path):
    cluster = Cluster(tmp_path, extra="[manager nonesuch]")
    done = cluster.cli("serve")
    assert done.returncode == 2 and "clues.conf: [manager nonesuch]: no plugin" in done.stderr
    cluster.extra = ""
    with socket.create_server(("127.0.0.1", 0)) as taken:
        cluster.configure(server={"port": taken.getsockname()[1]})
        done = cluster.cli("serve")
    assert done.returncode == 1 and "cannot listen on 127.0.0.1" in done.stderr
    cluster.configure(server={"port": 0})
    (cluster.state_dir / "clues.db").write_bytes(b"garbage" * 999)
    done = cluster.cli("serve")
    assert done.returncode == 1 and "damaged" in done.stderr
    assert (cluster.state_dir / "clues.db").read_bytes() == b"garbage" * 999


def test_a_reload_keeps_the_old_configuration_if_the_new_is_bad(tmp_path):
    with Cluster(tmp_path) as cluster:
        cluster.configure(policy={"idle_time": "soon"})
        with pytest.raises(CluesError, match=r"old configuration stays.*\[policy\] idle_time"):
            cluster.call("reload")
        cluster.process.send_signal(signal.SIGHUP)
        eventually(lambda: cluster.log.count("old configuration stays") == 2)
        cluster.configure(policy={"idle_time": "1h"}, server={"port": 1})
        assert cluster.call("reload") == ["the change to port needs a restart"]
        assert cluster.states() == {"n1": "on", "n2": "on"}
        cluster.configure(policy=QUICK)
        cluster.process.send_signal(signal.SIGHUP)
        cluster.wait_for(n1="off", n2="off")


def test_a_manager_can_be_removed_and_added_again(tmp_path):
    with Cluster(tmp_path, managers=["batch", "other"]) as cluster:
        section = cluster.sections.pop("manager other")
        for expected in (["batch"], ["batch", "other"]):
            cluster.configure()
            cluster.call("reload")
            eventually(
                lambda expected=expected: (
                    [(name, len(rows)) for name, rows in cluster.rpc.node_info(cluster.token)[1]]
                    == [(name, 2) for name in expected]
                )
            )
            cluster.sections["manager other"] = section


def test_a_ready_check_must_pass_before_the_drain_is_lifted(tmp_path):
    check = write_script(tmp_path / "check", f"echo $1 >> {tmp_path}/asked; test -e {tmp_path}/ok")
    with Cluster(tmp_path, up=[], down=["n1"], policy={"ready_check": check}) as cluster:
        job = cluster.submit()
        eventually(lambda: (tmp_path / "asked").exists() and (tmp_path / "asked").read_text())
        assert (cluster.states(), cluster.calls("resume")) == ({"n1": "booting"}, [])
        (tmp_path / "ok").touch()
        eventually(lambda: cluster.job_states()[job] == "R")
        assert set((tmp_path / "asked").read_text().split()) == {"n1"}


def test_work_that_a_heartbeat_reports_keeps_its_node_on(tmp_path):
    with Cluster(tmp_path) as cluster:
        node = Client(cluster.url, cluster.state_dir / HEARTBEAT_TOKEN)
        assert node.call("heartbeat", "n1", 1000.0, "boot", ["stray"]) is True
        node.call("heartbeat", "stranger", 1000.0, "boot", [])
        cluster.configure(policy=QUICK)
        cluster.call("reload")
        cluster.wait_for(n1="on", n2="off")
        assert "stranger" in cluster.log and cluster.calls("poweroff") == ["n2"]
        node.call("heartbeat", "n1", 1001.0, "boot", [])
        cluster.wait_for(n1="off")


def test_systemd_is_told_and_an_unread_log_stops_nothing(tmp_path):
    cluster = Cluster(tmp_path, policy=QUICK)
    cluster.script("nodeinfo", 'test -z "$NOTIFY_SOCKET" || exit 1')
    reading, writing = os.pipe()
    os.set_blocking(writing, False)
    with pytest.raises(BlockingIOError):
        while True:
            os.write(writing, b"x" * 4096)
    os.set_blocking(writing, True)
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(f"\0clues-test-{os.getpid()}")
        systemd.settimeout(60)
        env = {**cluster.env, "NOTIFY_SOCKET": f"@clues-test-{os.getpid()}"}
        command = [sys.executable, "-m", "clues", "serve"]
        cluster.process = subprocess.Popen(command, env=env, stderr=writing)
        try:
            assert systemd.recv(64) == b"READY=1"
            cluster.url = (cluster.state_dir / "address").read_text().strip()
            cluster.wait_for(n1="off", n2="off")
        finally:
            status = cluster.stop()
            os.close(reading)
            os.close(writing)
        assert (status, systemd.recv(64)) == (0, b"STOPPING=1")


class Objects:
    """A plugin and a driver for many nodes that are off, and whose BMCs answer when allowed."""

    can_drain, can_hide, can_reserve = True, False, False

    def __init__(self, count, gate):
        self.names, self.gate = [f"n{number}" for number in range(count)], gate
        self.drained, self.booted, self.checking = set(), set(), set()

    def run(self, verb, nodes=()):
        self.drained.update(nodes)
        marks = dict.fromkeys(self.drained.copy(), ";drained=y")
        lines = (f"{name};down;total_slots=1{marks.get(name, '')}" for name in self.names)
        return "\n".join(lines) if verb == "nodeinfo" else ""

    def on(self, node):
        self.booted.add(node)
        self.gate.result()

    def boot_problem(self, node):
        return ""

    def read(self, node):
        if int(node[1:]) >= 100:
            self.checking.add(node)
            self.gate.result()
        return Power.OFF


def test_a_hundred_boots_go_out_at_once_past_bmcs_that_hang(tmp_path):
    gate = Future()
    world = Objects(150, gate)
    text = "[server]\nport = 0\nstate_dir = state\n[manager m]\n[policy]\nmax_booting = 0"
    config = parse(text, tmp_path / "clues.conf")
    with Daemon(config, plugins=lambda _: world, drivers=lambda _: world, log=print) as daemon:
        client = Client(daemon.url, tmp_path / "state" / "admin.token")
        try:
            eventually(lambda: client.call("status", [])["managers"][0]["ok"])
            client.call("power", world.names[:100], True)
            eventually(lambda: len(world.booted) == 100 and len(world.checking) == 50)
            assert client.call("status", [])["counts"]["booting"] == 100
        finally:
            gate.set_result(None)
