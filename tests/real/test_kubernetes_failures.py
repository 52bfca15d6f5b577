"""The daemon on a real control plane that fails, with no power read-back, and after a crash."""

import signal
from contextlib import contextmanager

import pytest

from tests.support.kubernetes import CONTROL, Machine, RigDaemon, running_rig
from tests.support.kubernetes_objects import on, pod
from tests.support.network import until

pytestmark = [pytest.mark.real, pytest.mark.full]


@pytest.fixture
def rig(require):
    with running_rig(require, {"cp": CONTROL, "n1": Machine(), "n2": Machine()}) as rig:
        yield rig


@contextmanager
def stopped(rig):
    rig.signal("kube-apiserver", signal.SIGSTOP)
    yield
    rig.signal("kube-apiserver", signal.SIGCONT)


@contextmanager
def down(rig):
    rig.signal("kube-apiserver", signal.SIGKILL)
    yield
    rig.start_api_server()


def refusing(rig):
    """Nodes can still be listed, so that each of them could pass for empty."""
    return rig.denying("list", "pods")


@pytest.mark.parametrize("outage", [stopped, down, refusing])
def test_nothing_is_powered_off_while_the_api_server_is(rig, tmp_path, outage):
    rig.create(pod("work", nodeSelector=on("n1")))
    until(lambda: rig.running("work"))
    daemon = RigDaemon(tmp_path, rig)
    daemon.configure(**{"manager kubernetes": {"command_timeout": "10s"}})
    with daemon:
        # It has been seen empty and is marked, so only the last look stands before its power-off.
        until(lambda: rig.marked() == {"n2"})
        with outage(rig):
            until(lambda: not daemon.call("status", [])["managers"][0]["ok"])
            daemon.rest(15)
            assert not rig.power_log()
        daemon.settle(cp="on", n1="on")


def test_a_suspended_node_comes_back_with_no_power_read_back(rig, tmp_path):
    rig.suspend_at_poweroff("n2")
    boot_id = rig.nodes()["n2"]["status"]["nodeInfo"]["bootID"]
    daemon = RigDaemon(tmp_path, rig, "2s")
    daemon.hide_powerstatus()
    with daemon:
        until(lambda: rig.network.powered() == {"cp"})
        # Kubernetes still shows the node as ready, and will for most of a minute.
        work = pod("work", nodeSelector=on("n2"))
        rig.create(work)
        until(lambda: rig.running("work"))
        assert rig.nodes()["n2"]["status"]["nodeInfo"]["bootID"] == boot_id
        assert rig.network.switched("bootnode") == ["n2"]
        assert not rig.findings("stranded")
        rig.delete(work)
        until(lambda: rig.network.powered() == {"cp"})


def test_a_daemon_that_was_killed_wakes_and_switches_off_nodes_as_before(rig, tmp_path):
    with RigDaemon(tmp_path, rig) as daemon:
        daemon.settle(cp="on")
        daemon.kill()
        work = pod("work", nodeSelector=on("n2"))
        rig.create(work)
        daemon.start(prefix=rig.network.visit)
        until(lambda: rig.running("work"))
        assert rig.network.switched("bootnode") == ["n2"] and rig.marked() == {"n1"}
        rig.delete(work)
        daemon.settle(cp="on")
        assert not rig.findings("stranded")
