"""Pods that bind late, or that need certain nodes, under the daemon on a real control plane."""

import signal

import pytest

from tests.support.kubernetes import CONTROL, Machine, RigDaemon, running_rig
from tests.support.kubernetes_objects import (
    EVERYTHING,
    ZONE,
    claim,
    deployment,
    job,
    local_volume,
    on,
    pod,
    priority_class,
    spread,
    storage_class,
    thing,
    using,
)
from tests.support.network import until

pytestmark = [pytest.mark.real, pytest.mark.full]

WORKER = {"role": "worker"}
THREE = {"cp": CONTROL, **{f"n{n}": Machine(labels=WORKER) for n in (1, 2, 3)}}


def node_of(rig, app):
    return rig.pods(app)[0]["spec"].get("nodeName")


def test_a_pod_that_is_bound_behind_hundreds_of_others_keeps_its_node(require, tmp_path):
    roomy = Machine(pods=1000, labels=CONTROL.labels, taints=CONTROL.taints)
    with running_rig(require, {"cp": roomy, "n1": Machine()}) as rig:
        daemon = RigDaemon(tmp_path, rig, idle_time="1s")
        # The scheduler chooses all their nodes at once, and then binds 50 pods a second.
        rig.signal("kube-scheduler", signal.SIGSTOP)
        crowd = {"app": "crowd", "nodeSelector": on("cp"), "tolerations": [EVERYTHING]}
        rig.create(*(pod(f"crowd-{n}", **crowd) for n in range(900)), pod("late"))
        rig.signal("kube-scheduler", signal.SIGCONT)
        until(
            lambda: (
                len(rig.api("GET", "/api/v1/pods?fieldSelector=spec.nodeName=cp")["items"]) > 200
            )
        )
        with daemon:
            until(lambda: rig.marked() or node_of(rig, "late"))
            assert not node_of(rig, "late"), "it was bound too soon to prove anything"
            until(lambda: rig.running("late") == ["n1"] and not rig.marked())
        assert not rig.power_log()
        refusals = "/api/v1/events?fieldSelector=involvedObject.name=late,reason=FailedScheduling"
        assert not rig.api("GET", refusals)["items"], "its node was chosen after the mark"


def test_a_pod_that_waits_for_its_volume_keeps_the_node_that_was_chosen(require, tmp_path):
    with running_rig(require, THREE) as rig:
        rig.create(storage_class("slow", "example.com/slow"), claim("data", "slow"))
        rig.create(pod("late", volumes=using("data")))

        def selected():
            found = rig.api("GET", "/api/v1/namespaces/default/persistentvolumeclaims/data")
            return (
                found["metadata"].get("annotations", {}).get("volume.kubernetes.io/selected-node")
            )

        chosen = until(selected)
        with RigDaemon(tmp_path, rig) as daemon:
            daemon.settle(cp="on", **{chosen: "on"})
            daemon.rest(10)
            assert daemon.busy() == {chosen} and not node_of(rig, "late")
            owner = {"namespace": "default", "name": "data"}
            rig.create(local_volume("made", chosen, "slow", claimRef=owner))
            assert until(lambda: rig.running("late")) == [chosen]
            assert not rig.network.switched("bootnode")


def test_a_pod_that_names_a_sleeping_node_boots_it(require, tmp_path):
    with running_rig(require, THREE) as rig, RigDaemon(tmp_path, rig) as daemon:
        daemon.settle(cp="on")
        rig.create(pod("pinned", nodeName="n2"))
        until(lambda: rig.running("pinned") and "n2" not in rig.marked())
        assert rig.network.switched("bootnode") == ["n2"]


@pytest.mark.parametrize(("replicas", "boots"), [(2, 2), (5, 3)])
def test_a_hard_spread_by_hostname_gets_its_nodes(require, tmp_path, replicas, boots):
    with running_rig(require, THREE) as rig, RigDaemon(tmp_path, rig, stall_time="1h") as daemon:
        daemon.settle(cp="on")
        rules = {"nodeSelector": WORKER, "topologySpreadConstraints": spread("web")}
        rig.create(deployment("web", replicas, cpu="100m", **rules))
        until(lambda: len(rig.running("web")) == replicas)
        assert len(rig.network.switched("bootnode")) == boots


def test_a_hard_spread_by_zone_boots_one_node_in_each(require, tmp_path):
    workers = {f"{zone}{n}": Machine(labels={ZONE: zone}) for zone in "abc" for n in (1, 2)}
    with running_rig(require, {"cp": CONTROL, **workers}) as rig:
        with RigDaemon(tmp_path, rig, stall_time="1h") as daemon:
            daemon.settle(cp="on")
            rules = spread("web", ZONE)
            rig.create(deployment("web", 6, cpu="100m", topologySpreadConstraints=rules))
            until(lambda: len(rig.running("web")) == 6)
        assert [name[0] for name in rig.network.switched("bootnode")] == ["a", "b", "c"]


def test_a_local_volume_boots_its_node_before_and_after_it_is_bound(require, tmp_path):
    with running_rig(require, THREE) as rig, RigDaemon(tmp_path, rig, stall_time="1h") as daemon:
        rig.create(storage_class("local"), local_volume("disk", "n2", "local"))
        rig.create(claim("data", "local"))
        for name in ("first", "second"):
            daemon.settle(cp="on")
            user = pod(name, app="user", volumes=using("data"))
            rig.create(user)
            assert until(lambda: rig.running("user")) == ["n2"]
            assert rig.network.switched("bootnode") == ["n2"]
            rig.delete(user)


def test_a_need_that_is_not_modelled_is_met_by_widening(require, tmp_path):
    api = "resource.k8s.io/v1"
    devices = {
        "driver": "fpga.example.com",
        "nodeName": "n3",
        "pool": {"name": "n3", "generation": 1, "resourceSliceCount": 1},
        "devices": [{"name": "card"}],
    }
    request = {"devices": {"requests": [{"name": "one", "exactly": {"deviceClassName": "fpga"}}]}}
    with running_rig(require, THREE) as rig:
        rig.create(
            thing(api, "DeviceClass", "fpga", spec={}),
            thing(api, "ResourceSlice", "n3", spec=devices),
            thing(api, "ResourceClaim", "card", "default", spec=request),
        )
        daemon = RigDaemon(tmp_path, rig, stall_time="6s")
        daemon.configure(**{"group dear": {"nodes": "n3", "busy_watts": 900}})
        with daemon:
            daemon.settle(cp="on")
            rig.create(pod("synth", resourceClaims=[{"name": "card", "resourceClaimName": "card"}]))
            assert until(lambda: rig.running("synth")) == ["n3"]
            assert rig.network.switched("bootnode") != ["n3"] and "widen" in daemon.log
            daemon.settle(cp="on", n3="on")


def test_no_jobs_pod_is_preempted_for_want_of_a_node(require, tmp_path):
    with running_rig(require, THREE) as rig, RigDaemon(tmp_path, rig) as daemon:
        rig.create(priority_class("urgent", 1000))
        daemon.settle(cp="on")

        batch = job("batch", cpu=3)
        rig.create(batch)
        until(lambda: rig.running("batch") and not rig.marked())
        (victim,) = rig.pods("batch")
        daemon.rest(10)
        assert "urgent" in daemon.cli("status")
        urgent = deployment("urgent", replicas=2, cpu=3, priorityClassName="urgent")
        rig.create(urgent)
        until(lambda: len(rig.running("urgent")) == 2)
        assert rig.pods("batch") == [victim]

        rig.delete(batch, urgent)
        until(lambda: not rig.pods())
        daemon.rest(10)  # the next job would otherwise start before the other nodes were back
        rig.delete(priority_class("urgent", 1000))
        daemon.settle(cp="on")
