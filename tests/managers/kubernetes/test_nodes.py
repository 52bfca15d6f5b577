"""What nodeinfo says: which nodes are empty, settled, ready, and never to be switched off."""

import socket
import time
from pathlib import Path

import pytest

from clues.managers.kubernetes.cluster import KubeCluster
from clues.managers.kubernetes.node import MARK_KEY, MarkNote
from clues.managers.kubernetes.poll import poll
from clues.managers.lines import Reader
from tests.support import kubernetes_objects as objects
from tests.support.kubelet import GPU
from tests.support.kubernetes_objects import CONTROL_PLANE, priority_class


def is_empty(node):
    return node.state.value == "free" and node.free_slots == node.total_slots


def test_only_agents_and_finished_pods_leave_a_node_empty(site):
    site.add_nodes("empty", "nothing", "ending", "expected")
    site.pod("agent", node="empty", owner="DaemonSet", cpu="500m")
    site.pod("done", node="empty", phase="Failed", cpu=4)
    site.pod("static", node="empty")["metadata"]["annotations"]["kubernetes.io/config.mirror"] = "x"
    site.pod("no-request", node="nothing")
    site.pod("deleted", node="ending")["metadata"]["deletionTimestamp"] = "2027-01-01T00:00:00Z"
    claim = site.add(objects.claim("data", "slow"))
    claim["metadata"]["annotations"] = {"volume.kubernetes.io/selected-node": "expected"}
    site.pod("waits", tried=False, volumes=objects.using("data"))
    assert [name for name, node in site.poll().nodes.items() if is_empty(node)] == ["empty"]
    assert site.nodes["empty"].total_slots == 3.5


@pytest.mark.parametrize(
    "spoil",
    [
        lambda pod: pod["spec"].update(containers=None),
        lambda pod: pod["spec"]["containers"][0].update(resources={"requests": {"cpu": "lots"}}),
        lambda pod: pod["spec"]["containers"][0].update(resources={"requests": {"cpu": "nan"}}),
        lambda pod: pod["spec"].update(affinity={"podAntiAffinity": {"x": 1}, "nodeAffinity": 5}),
        lambda pod: pod["spec"].update(tolerations="all", volumes=[None]),
        lambda pod: pod["metadata"].update(name="a;b\nkubernetes;x;Q;9;True;0"),
        lambda pod: pod["metadata"].update(name="n" * 253, creationTimestamp="never"),
        lambda pod: pod.update(metadata=None),
        lambda pod: pod.update(status=[1]),
    ],
)
def test_an_odd_pod_is_work_and_hides_no_other(site, spoil):
    site.add_nodes("odd", "plain", "empty", cpus=1)
    site.add_nodes("n1", "n2", asleep=True)
    spoil(site.pod("bound", node="odd"))
    spoil(site.pod("pending"))
    site.objects["Pod"].append("not a pod")
    site.pod("running", node="plain")
    site.pod("waiting", cpu=2)
    assert site.booted() == ["n1"]
    assert [name for name, node in site.nodes.items() if is_empty(node)] == ["empty"]


def test_a_pod_that_has_just_finished_shows_that_its_node_was_used(site):
    site.add_nodes("used", "long-ago", "agent")
    for node, age, owner in ("used", 5, None), ("long-ago", 900, None), ("agent", 5, "DaemonSet"):
        pod = site.pod(node, node=node, phase="Succeeded", **({"owner": owner} if owner else {}))
        pod["status"]["startTime"] = time.strftime("%FT%TZ", time.gmtime(site.now - age))
    assert [name for name, node in site.poll().nodes.items() if node.last_busy] == ["used"]


def test_an_odd_node_is_unknown(site):
    site.add_nodes("odd", "plain")
    site.node("odd")["status"]["allocatable"]["cpu"] = "many"
    assert [node.state.value for node in site.poll().nodes.values()] == ["free", "unknown"]


def test_a_cordon_is_respected_beside_our_mark_and_on_a_node_that_is_off(site):
    site.add_nodes("n1", asleep=True)
    site.node("n1")["spec"]["unschedulable"] = True
    site.pod("p")
    assert not site.booted()
    node = site.nodes["n1"]
    assert (node.state.value, node.drained, node.held_by) == ("offline", True, "it is cordoned")


def test_taints_that_come_with_sleep_do_not_count_but_those_of_an_admin_do(site):
    site.add_nodes("n1", asleep=True, taints=["repair"])
    site.add_nodes("n2", asleep=True, taints=["node.cilium.io/agent-not-ready"])
    site.pods("p", 2, cpu=4)
    assert site.booted() == ["n2"]


def settled_after(site):
    began = site.now
    site.mark("n1")
    while site.poll().nodes["n1"].settling:
        site.now += 1 if site.now < began + 5 else 15
    return site.now - began


@pytest.mark.parametrize(
    ("pod", "seconds"),
    [
        ({"cpu": 100}, 2),
        ({"tried": False, "nodeSelector": {"kind": "other"}}, 2),
        ({"schedulingGates": [{"name": "queue"}]}, 2),
        ({}, 35),
        ({"schedulerName": "gang"}, 125),
        ({"tried": False, "schedulerName": "absent"}, 65),
        ({"tried": False}, 905),
    ],
)
def test_a_node_settles_once_no_pod_can_be_on_its_way(site, pod, seconds):
    site.add_nodes("n1")
    site.pod("p", **pod)
    assert settled_after(site) == seconds


def test_pods_that_are_newer_than_the_mark_do_not_hold_it_up(site):
    site.add_nodes("n1", "n2")
    old = site.pod("old", tried=False)
    site.mark("n1")
    assert "default/old" in site.poll().poll(after=3).nodes["n1"].settling
    site.pod("new", tried=False)
    old["spec"]["nodeName"] = "n2"
    assert not site.poll(after=1).nodes["n1"].settling


def test_a_new_mark_settles_afresh_although_no_read_saw_the_node_open(site):
    site.add_nodes("n1")
    assert settled_after(site) == 2
    site.now += 100
    assert settled_after(site) == 2


@pytest.fixture
def returning(site):
    site.add_nodes("n1", gpus=2)
    site.mark("n1", unready=("default/broken",))
    site.pod("broken", node="n1", owner="DaemonSet", ready=False)
    site.node("n1")["status"]["allocatable"][GPU] = "0"
    return site


def test_a_node_is_ready_with_the_daemon_set_pods_and_gpus_that_it_had(returning):
    agent = returning.pod("net", node="n1", owner="DaemonSet", ready=False)
    assert "DaemonSet default/net" in returning.poll().nodes["n1"].not_ready
    agent["status"]["conditions"][0]["status"] = "True"
    assert returning.poll(after=3600).nodes["n1"].not_ready == f"it offers 0 of its 2 {GPU}"
    assert dict(returning.nodes["n1"].total)["gpus"] == 2
    returning.node("n1")["status"]["allocatable"][GPU] = "2"
    assert not returning.poll().nodes["n1"].not_ready


def test_a_daemon_set_that_never_gets_ready_or_one_dead_gpu_does_not_strand_a_node(returning):
    returning.pod("bad-image", node="n1", owner="DaemonSet", ready=False)
    returning.node("n1")["status"]["allocatable"][GPU] = "1"
    assert returning.poll().poll(after=299).nodes["n1"].not_ready
    assert not returning.poll(after=1).nodes["n1"].not_ready


def test_gpus_are_not_awaited_if_our_mark_keeps_their_plugin_away(returning):
    returning.add(objects.daemon_set("nvidia-device-plugin"))
    assert not returning.poll().nodes["n1"].not_ready
    item = returning.node("n1")
    item["spec"]["taints"] = []
    item["metadata"]["annotations"][MARK_KEY] = MarkNote(returning.now, {GPU: 2}).text()
    node = returning.poll(after=60).nodes["n1"]
    assert dict(node.total)["gpus"] == 2 and not node.off_when_idle
    node = returning.poll(after=600).nodes["n1"]
    assert "gpus" not in dict(node.total) and node.off_when_idle


def test_some_nodes_are_never_switched_off(site):
    site.add_nodes("labelled", labels={CONTROL_PLANE: ""})
    site.add_nodes(
        "pinned", annotations={"cluster-autoscaler.kubernetes.io/scale-down-disabled": "true"}
    )
    site.add_nodes("static", "same-kernel", socket.gethostname().lower() + ".example")
    site.pod("etcd-static", node="static")["metadata"]["annotations"][
        "kubernetes.io/config.mirror"
    ] = ""
    boot_id = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    site.node("same-kernel")["status"]["nodeInfo"]["bootID"] = boot_id
    site.add_nodes("worker")
    assert [name for name, node in site.poll().nodes.items() if node.off_when_idle] == ["worker"]


@pytest.mark.parametrize(
    ("daemon_set", "label", "stays_on"),
    [
        ("longhorn-system/longhorn-manager", None, True),
        ("rook-ceph/rook-ceph-osd", None, True),
        ("openebs/openebs-io-engine", None, True),
        ("piraeus-datastore/linstor-satellite.n1", None, True),
        ("rook-ceph/csi-rbdplugin", None, False),
        ("kube-system/salt-minion", None, False),
        ("default/own-store", "true", True),
        ("longhorn-system/longhorn-manager", "false", False),
    ],
)
def test_a_node_that_serves_storage_stays_on(site, daemon_set, label, stays_on):
    site.add_nodes("n1")
    namespace, name = daemon_set.split("/")
    pod = site.pod(name, node="n1", namespace=namespace, owner="DaemonSet")
    pod["metadata"]["labels"].update({"clues/serves-storage": label} if label else {})
    assert site.poll().nodes["n1"].off_when_idle != stays_on


@pytest.mark.parametrize(
    ("classes", "pod", "needed"),
    [
        ([priority_class("high", 10)], {"node": "n1", "owner": "Job"}, True),
        ([priority_class("high", 10)], {"node": "n1"}, True),
        ([priority_class("high", 10)], {"node": "n1", "owner": "PyTorchJob"}, True),
        ([priority_class("high", 10)], {"owner": "Job", "cpu": 4}, True),
        ([], {"node": "n1", "priority": -5}, True),
        ([priority_class("high", 10)], {"owner": "Job", "cpu": 100}, False),
        ([priority_class("high", 10)], {"node": "n1", "owner": "ReplicaSet"}, False),
        ([priority_class("high", 10)], {"node": "n1", "priority": 10}, False),
        ([priority_class("high", 10)], {"node": "n1", "phase": "Succeeded"}, True),
        ([priority_class("high", 10, preemptionPolicy="Never")], {"node": "n1"}, False),
        ([], {"node": "n1"}, False),
    ],
)
def test_nodes_stay_on_while_a_job_could_be_preempted(site, classes, pod, needed):
    site.add_nodes("n1")
    site.add_nodes("n2", "n3", asleep=True)
    site.add(priority_class("system-node-critical", 2000001000), *classes)
    site.pod("p", **pod)
    assert site.booted() == (["n2", "n3"] if needed else [])
    assert ("preemptionPolicy: Never" in site.nodes["n1"].needed_on) == needed


def test_they_stay_on_for_the_next_job_although_the_last_has_been_deleted(site):
    site.add_nodes("n1", "n2")
    site.add(priority_class("high", 10))
    job = site.pod("nightly", node="n1", owner="Job")
    site.poll().remove(job)
    assert "default/nightly" in site.poll(after=6 * 86_400).nodes["n2"].needed_on
    assert not site.poll(after=2 * 86_400).nodes["n2"].needed_on


def test_a_job_on_the_control_plane_keeps_no_worker_on(site):
    site.add_nodes("cp", labels={CONTROL_PLANE: ""}, taints=[CONTROL_PLANE])
    site.add_nodes("n1", asleep=True)
    site.add(priority_class("high", 10))
    site.pod("backup", node="cp", owner="Job")
    assert not site.booted()


def test_a_storage_node_stays_on_while_its_pod_is_being_made_again(site):
    site.add_nodes("n1", labels={"disks": "yes"})
    site.add_nodes("n2")
    site.add(objects.daemon_set("minio", nodeSelector={"disks": "yes"}))
    assert [node.off_when_idle for node in site.poll().nodes.values()] == [False, True]


@pytest.mark.parametrize("key", ["node.kubernetes.io/disk-pressure", "a.example/agent-not-ready"])
def test_a_node_with_a_taint_that_may_pass_stays_on_and_so_is_not_booted_in_vain(site, key):
    site.add_nodes("n1", taints=[key])
    assert key in site.poll(after=86_400).nodes["n1"].held_by
    assert not site.nodes["n1"].off_when_idle


def test_a_device_that_stays_away_keeps_the_node_on_at_first_and_is_then_not_awaited(site):
    site.add_nodes("n1", resources={"a.example/kvm": "1k"})
    site.node("n1")["status"]["allocatable"]["a.example/kvm"] = "0"
    assert not site.poll().poll(after=599).nodes["n1"].off_when_idle
    assert site.poll(after=1).nodes["n1"].off_when_idle
    site.mark("n1")
    assert not site.poll().nodes["n1"].not_ready


def test_a_pod_that_a_daemon_set_has_yet_to_make_is_awaited_briefly(site):
    site.add_nodes("n1")
    site.mark("n1")
    site.add(objects.daemon_set("net", tolerations=[objects.tolerate(MARK_KEY)]))
    assert site.poll().nodes["n1"].not_ready and not site.poll(after=30).nodes["n1"].not_ready


def test_evictions_are_put_off_only_for_pods_that_have_yet_to_start(site):
    site.add_nodes("slept", "died", asleep=True)
    for name in ("slept", "died"):
        site.pod(f"new-{name}", node=name, phase="Pending")
    site.pod("old", node="died")
    assert [bool(node.drain_every) for node in site.poll().nodes.values()] == [True, False]


def test_no_pod_is_taken_for_that_of_a_local_user(site):
    site.add_nodes("n1")
    reader = Reader("kubernetes")
    reader.nodes("\n".join(poll(lambda: KubeCluster(site._list, lambda: site.now)).nodes))
    assert {kind.value for kind in reader.private} == {"jobs", "own_jobs", "reservations"}
