"""`clues maintain`, and the repair of a drained node, on real managers other than Slurm."""

import subprocess
import sys
from contextlib import contextmanager

import pytest

from tests.support import gridengine
from tests.support.htcondor import NODE, running_pool
from tests.support.kubernetes import Machine, RigDaemon, running_rig
from tests.support.kubernetes_objects import on, pod
from tests.support.network import DOMAIN, Daemon, Network, can_isolate, until

pytestmark = [pytest.mark.real, pytest.mark.full]

EAGER = "NEGOTIATOR_INTERVAL = 3\nNEGOTIATOR_CYCLE_DELAY = 1\n"
# The setting that the manual gives, with a shorter time to suit the shorter poll_interval.
NOT_AT_ONCE = "NEGOTIATOR_SLOT_CONSTRAINT = time() - DaemonStartTime > 25\n"


@contextmanager
def maintaining(daemon, nodes, *command):
    arguments = ["maintain", nodes, "--batch", "2", "--settle", "5s", "--", *map(str, command)]
    command = [*daemon.network.visit, sys.executable, "-m", "clues", *arguments]
    with subprocess.Popen(command, env=daemon.env, stdout=subprocess.PIPE, text=True) as run:
        try:
            yield run
        finally:
            run.kill()
            print(run.stdout.read())


def await_line(run, text):
    assert any(print(line, end="") or text in line for line in run.stdout)


def reboot(network):
    power = network.folder / "power"
    steps = f"""{power}/poweroff $1
        until [ "$({power}/powerstatus $1)" = off ]; do sleep 0.2; done
        {power}/bootnode $1"""
    network.script("reboot", steps)
    return network.folder / "reboot"


def put_to_sleep(daemon, node):
    daemon.cli("poweroff", node, "--wait")
    daemon.network.switched("poweroff")


def test_htcondor_closes_a_busy_machine_and_evicts_nothing(require, tmp_path):
    with running_pool(require, {"n1": NODE, "n2": NODE}, EAGER + NOT_AT_ONCE) as pool:
        here = f'requirements = Machine == "n1.{DOMAIN}"'
        first = pool.submit(here)
        with Daemon(tmp_path, pool.network, "htcondor", idle_time="1h") as daemon:
            until(lambda: pool.running(first) and daemon.states() == {"n1": "on", "n2": "on"})
            put_to_sleep(daemon, f"n2.{DOMAIN}")
            with maintaining(daemon, f"n[1-2].{DOMAIN}", reboot(pool.network)) as run:
                until(lambda: "false" in pool.slots("n1", "NegotiatorRequirements"))
                second = pool.submit(here, "request_cpus = 2")
                await_line(run, f"n2.{DOMAIN}: done")
                assert pool.was_rejected(f"{second}.0") and pool.starts(second) == ["0"]
                assert pool.running(first) and pool.starts(first) == ["1"]
                pool("condor_rm", first)
                await_line(run, f"n1.{DOMAIN}: its maintenance is over")
                assert pool.starts(second) == ["0"]
                assert run.wait(120) == 0
            assert pool.network.switched("poweroff") == ["n1", "n2"]
            until(lambda: pool.running(second))


def test_a_stock_htcondor_is_told_what_to_set_first(require, tmp_path):
    with running_pool(require, {"n1": NODE}) as pool:
        daemon = Daemon(tmp_path, pool.network, "htcondor", idle_time="1h")
        with daemon:
            until(lambda: daemon.states() == {"n1": "on"})
            with maintaining(daemon, f"n1.{DOMAIN}", reboot(pool.network)) as run:
                await_line(run, "NEGOTIATOR_SLOT_CONSTRAINT = time() - DaemonStartTime > 60")
                assert run.wait(60) == 1
            assert pool.network.switched("poweroff") == []


def test_htcondor_reopens_a_busy_machine_and_misses_a_dead_one(require):
    with running_pool(require, {"n1": NODE}, EAGER) as pool:
        first = pool.submit()
        until(lambda: pool.running(first) and "Claimed" in pool.slots("n1"))
        pool.plugin("drain", "n1")
        second = pool.submit()
        until(lambda: pool.was_rejected(f"{second}.0"))
        pool.plugin("resume", "n1")
        until(lambda: pool.running(second))
        assert pool.starts(first) == ["1"]

        pool.plugin("ping", "n1")
        pool.cut_power_at_poweroff()
        pool.network.power("poweroff", "n1")
        with pytest.raises(AssertionError, match="its startd"):
            pool.plugin("ping", "n1")


def test_htcondor_closes_a_busy_machine_for_a_shed_until_that_ends(require, tmp_path):
    with running_pool(require, {"n1": NODE}, EAGER) as pool:
        first = pool.submit()
        with Daemon(tmp_path, pool.network, "htcondor", idle_time="1h") as daemon:
            until(lambda: pool.running(first) and daemon.states() == {"n1": "on"})
            daemon.cli("shed", "50W")
            until(lambda: "false" in pool.slots("n1", "NegotiatorRequirements"))
            second = pool.submit("request_cpus = 2")
            until(lambda: pool.was_rejected(f"{second}.0"))
            daemon.cli("shed", "--end")
            until(lambda: pool.running(second))
            assert pool.starts(first) == ["1"]
            daemon.cli("shed", "50W")
            pool("condor_rm", first, second)
            daemon.settle()


def test_htcondor_has_the_admins_drain_again_after_a_repair(require, tmp_path):
    name, reason = f"n1.{DOMAIN}", "new DIMM; ticket 42"
    with running_pool(require, {"n1": NODE}, EAGER + NOT_AT_ONCE) as pool:
        pool("condor_drain", "-graceful", "-reason", reason, name)
        with Daemon(tmp_path, pool.network, "htcondor", idle_time="1h") as daemon:
            until(lambda: daemon.states() == {"n1": "offline"})
            job = pool.submit()
            daemon.cli("poweroff", name, "--wait")
            daemon.cli("poweron", name, "--wait")
            assert pool.slots("n1", "DrainReason") == [reason]
            until(lambda: pool.slots("n1", "time() - DaemonStartTime > 35") == ["true"])
            assert pool.starts(job) == ["0"]
            pool("condor_drain", "-cancel", name)
            until(lambda: pool.running(job) and daemon.states() == {"n1": "on"})


def test_kubernetes_hands_back_only_nodes_that_are_alive(require, tmp_path):
    with running_rig(require, {"n1": Machine(), "n2": Machine()}) as rig:
        rig.create(pod("work", nodeSelector=on("n1")))
        with RigDaemon(tmp_path, rig, "2s", idle_time="1h") as daemon:
            until(lambda: rig.running("work") and daemon.states() == {"n1": "on", "n2": "on"})
            put_to_sleep(daemon, "n2")
            with maintaining(daemon, "n[1-2]", reboot(rig.network)) as run:
                await_line(run, "n2: done")
                assert rig.running("work") and rig.marked() == {"n1"}
                rig.kubectl("delete", "pod", "work")
                assert run.wait(150) == 0
            assert rig.network.switched("poweroff") == ["n1", "n2"] and not rig.marked()

            with maintaining(daemon, "n1", "true") as run:
                await_line(run, "in case a reboot follows")
                rig.crash("n1")
                await_line(run, "it is not up in kubernetes")
                assert run.poll() is None and rig.marked() == {"n1"}


def test_gridengine_maintains_hosts_and_sees_a_disabled_one_return(require, tmp_path):
    require(gridengine.installed() and can_isolate(), "root and Grid Engine")
    hosts = dict.fromkeys(("n1", "n2"), gridengine.HOST)
    with Network(hosts) as network:
        grid = gridengine.GridEngine(network, hosts)
        grid.boot(*hosts)
        job = grid.submit("-l", "h=n1")
        with Daemon(tmp_path, network, "gridengine", idle_time="1h") as daemon:
            until(lambda: grid.running(job) and daemon.states() == {"n1": "on", "n2": "on"})
            put_to_sleep(daemon, "n2")
            with maintaining(daemon, "n[1-2]", reboot(network)) as run:
                await_line(run, "n2: done")
                assert grid.running(job) and grid.states()["all.q@n1"] == "d"
                grid("qdel", job)
                assert run.wait(150) == 0
            assert network.switched("poweroff") == ["n1", "n2"]

            grid("qmod", "-d", "*@n2")
            until(lambda: daemon.states()["n2"] == "offline")
            daemon.cli("poweroff", "n2", "--wait")
            daemon.cli("poweron", "n2", "--wait")
            assert "n2" in network.powered() and "d" in grid.states()["all.q@n2"]
