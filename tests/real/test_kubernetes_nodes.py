"""What a node owes to the rest of a real cluster: its agents, rollouts, failover and services."""

from pathlib import Path

import pytest

from tests.support.kubelet import is_ready
from tests.support.kubernetes import CONTROL, Machine, RigDaemon, running_rig
from tests.support.kubernetes_objects import (
    EVERYTHING,
    GPU,
    daemon_set,
    deployment,
    namespace,
    on,
    pod,
    tolerate,
)
from tests.support.network import until

pytestmark = [pytest.mark.real, pytest.mark.full]

KEPT = Machine(annotations={"cluster-autoscaler.kubernetes.io/scale-down-disabled": "true"})


def ready_nodes(rig):
    return {name for name, node in rig.nodes().items() if is_ready(node)}


@pytest.mark.parametrize("slow", ["daemons_after", "gpus_after"])
def test_the_mark_stays_until_daemon_set_pods_and_gpus_are_back(require, tmp_path, slow):
    with running_rig(require, {"cp": CONTROL, "g1": Machine(gpus=2)}) as rig:
        rig.create(daemon_set("agent"))
        until(lambda: rig.running("agent") == ["g1"])
        rig.alter("g1", **{slow: 10})

        def complete():
            gpus = rig.nodes()["g1"]["status"]["allocatable"][GPU]
            return gpus == "2" and rig.running("agent") == ["g1"]

        with RigDaemon(tmp_path, rig) as daemon:
            daemon.settle(cp="on")
            rig.create(pod("train", gpus=1))
            until(lambda: not complete())
            until(lambda: not rig.marked())
            assert complete()
            until(lambda: rig.running("train"))
        assert [script for _, script, _ in rig.power_log()] == ["poweroff", "bootnode"]


@pytest.mark.parametrize("tolerations", [[EVERYTHING], []], ids=["tolerant", "intolerant"])
def test_a_rollout_finishes_although_nodes_sleep(require, tmp_path, tolerations):
    machines = {"cp": CONTROL, "kept": KEPT, **{f"n{n}": Machine() for n in (1, 2, 3)}}
    path = "/apis/apps/v1/namespaces/default/daemonsets/agent"
    with running_rig(require, machines) as rig:

        def updated():
            pods = (p for p in rig.pods("agent") if p["spec"]["containers"][0]["image"] == "new")
            return {p["spec"]["nodeName"] for p in pods if is_ready(p)}

        rig.create(daemon_set("agent", tolerations=tolerations))
        until(lambda: {"kept", "n1", "n2", "n3"} <= set(rig.running("agent")))
        with RigDaemon(tmp_path, rig) as daemon:
            daemon.settle(cp="on", kept="on")
            until(lambda: ready_nodes(rig) == {"cp", "kept"})
            change = {"containers": [{"name": "main", "image": "new"}]}
            rig.api("PATCH", path, {"spec": {"template": {"spec": change}}})
            until(lambda: updated() >= {"kept", "n1", "n2", "n3"})
            rig.kubectl("rollout", "status", "daemonset/agent", "--timeout=100s")
            daemon.settle(cp="on", kept="on")
            daemon.rest(10)
            assert rig.calls("bootnode") == ["n1", "n2", "n3"]


def test_a_dead_nodes_pod_is_replaced_while_most_nodes_sleep(require, tmp_path):
    machines = {"cp": CONTROL, **{f"n{n}": Machine() for n in range(1, 7)}}
    brief = tolerate("node.kubernetes.io/unreachable", effect="NoExecute", tolerationSeconds=5)
    with running_rig(require, machines) as rig, RigDaemon(tmp_path, rig, "3s") as daemon:
        rig.create(deployment("web", cpu=1, tolerations=[brief]))
        (dead,) = until(lambda: rig.running("web"))
        daemon.settle(cp="on", **{dead: "on"})
        until(lambda: ready_nodes(rig) == {"cp", dead})
        rig.crash(dead)
        (heir,) = until(lambda: set(rig.running("web")) - {dead})
        assert set(rig.network.switched("bootnode")) - {dead} == {heir}


def test_a_pod_that_names_a_sleeping_node_is_not_evicted_during_a_slow_boot(require, tmp_path):
    keys = ("node.kubernetes.io/unreachable", "node.kubernetes.io/not-ready")
    brief = [tolerate(key, effect="NoExecute", tolerationSeconds=45) for key in keys]
    with running_rig(require, {"cp": CONTROL, "n1": Machine()}) as rig:
        rig.alter("n1", boot_time=80)
        with RigDaemon(tmp_path, rig, "3s") as daemon:
            daemon.settle(cp="on")
            until(lambda: "NoExecute" in {t["effect"] for t in rig.nodes()["n1"]["spec"]["taints"]})
            rig.create(pod("pinned", nodeName="n1", tolerations=brief))
            until(lambda: rig.running("pinned") or not rig.pods("pinned"))
            assert rig.running("pinned") == ["n1"] and rig.calls("bootnode") == ["n1"]


def test_nodes_that_others_depend_on_are_never_switched_off(require, tmp_path):
    own_boot_id = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    spared = {
        "cp": CONTROL,
        "kept": KEPT,
        "head": Machine(),  # the daemon's host name
        "beneath": Machine(boot_id=own_boot_id),  # as when the daemon runs in a pod
        "store": Machine(),
    }
    with running_rig(require, {**spared, "n1": Machine()}) as rig:
        storage = daemon_set("longhorn-manager", "longhorn-system", nodeSelector=on("store"))
        rig.create(namespace("longhorn-system"), storage)
        until(lambda: rig.running("longhorn-manager"))
        with RigDaemon(tmp_path, rig) as daemon:
            daemon.settle(**dict.fromkeys(spared, "on"))
            daemon.rest(10)
            assert rig.marked() == {"n1"}
            assert "longhorn-manager" in daemon.cli("why", "store")
