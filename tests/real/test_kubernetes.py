"""The daemon on a real Kubernetes control plane.

Most of the cost is in reading the cluster, so the tests share one daemon, and the scenarios run at
the same time. Each has a pool of nodes to itself, which it finds asleep.
"""

import json
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from tests.support.kubernetes import CONTROL, Machine, RigDaemon, running_rig
from tests.support.kubernetes_objects import (
    EVERYTHING,
    GPU,
    apart,
    daemon_set,
    deployment,
    job,
    on,
    pod,
    thing,
    tolerate,
)
from tests.support.network import until

pytestmark = pytest.mark.real

POOLS = {"web": 3, "gpu": 3, "job": 3, "apart": 3, "held": 2, "marked": 1, "late": 1, "nap": 1}
TRAITS = {"gpu": {"gpus": 2, "taints": [GPU]}}
WORKERS = {
    f"{pool}{number}": Machine(cpus=4, labels={"pool": pool}, **TRAITS.get(pool, {}))
    for pool, size in POOLS.items()
    for number in range(1, size + 1)
}
# By a node's number in its pool. The cheapest comes neither first nor last by name.
WATTS = {"1": 400, "2": 150, "3": 200}


@pytest.fixture(scope="module")
def daemon(require, tmp_path_factory):
    with running_rig(require, {"cp": CONTROL, **WORKERS}) as rig:
        rig.create(daemon_set("agent", cpu="100m", tolerations=[EVERYTHING]))
        until(lambda: rig.running("agent") == sorted(rig.machines))
        daemon = RigDaemon(tmp_path_factory.mktemp("daemon"), rig, "2s", idle_time="1s")
        # Of a larger group, only three nodes would go off at first.
        for name in WORKERS:
            daemon.configure(**{f"group {name}": {"nodes": name, "busy_watts": WATTS[name[-1]]}})
        with daemon:
            daemon.settle(cp="on")
            yield daemon


@contextmanager
def existing(rig, *items):
    rig.create(*items)
    try:
        yield
    finally:
        rig.delete(*items)


def await_off(daemon, *names):
    until(lambda: all(daemon.states()[name] == "off" for name in names))


def test_idle_workers_sleep_under_our_mark_and_the_control_plane_stays_on(daemon):
    rig = daemon.rig
    assert rig.network.powered() == {"cp"} and rig.marked() == WORKERS.keys()
    for name, node in rig.nodes().items():
        excluded = "node.kubernetes.io/exclude-disruption" in node["metadata"]["labels"]
        assert excluded == (name in WORKERS) and not node["spec"].get("unschedulable")
    assert not rig.findings("harmed")


def a_deployment_boots_the_cheapest_nodes_that_hold_it(daemon, rig):
    # The DaemonSet's share leaves room for three of these on a node, not four.
    rig.create(deployment("web", replicas=4, cpu=1, nodeSelector={"pool": "web"}))
    until(lambda: len(rig.running("web")) == 4)
    assert rig.calls("bootnode", "web") == ["web2", "web3"]


def a_gpu_pod_boots_one_node_and_gated_or_impossible_pods_boot_none(daemon, rig):
    tolerant = {"tolerations": [tolerate(GPU)], "nodeSelector": on("gpu1")}
    rig.create(
        pod("gated", schedulingGates=[{"name": "example.com/wait"}], **tolerant),
        pod("huge", gpus=3, **tolerant),
        pod("intolerant", gpus=1),
        pod("nowhere", nodeSelector={"pool": "absent"}),
        pod("train", gpus=2, tolerations=[tolerate(GPU)]),
    )
    assert until(lambda: rig.running("train")) == ["gpu2"]
    rig.delete(pod("train"))
    await_off(daemon, "gpu2")
    assert rig.calls("bootnode", "gpu") == ["gpu2"]


def a_parallel_job_boots_only_for_the_pods_that_run_at_once(daemon, rig):
    pool = {"pool": "job"}
    rig.create(job("sweep", parallelism=2, completions=4, cpu=3, seconds=1, nodeSelector=pool))
    path = "/apis/batch/v1/namespaces/default/jobs/sweep"
    until(lambda: rig.api("GET", path)["status"].get("succeeded") == 4)
    assert rig.calls("bootnode", "job") == ["job2", "job3"]
    # Its finished pods are still listed on their nodes, and keep none on.
    await_off(daemon, "job2", "job3")


def anti_affine_pods_that_request_nothing_get_a_node_each_and_keep_it(daemon, rig):
    rig.create(deployment("pair", 2, affinity=apart("pair"), nodeSelector={"pool": "apart"}))
    until(lambda: len(rig.running("pair")) == 2)
    until(lambda: daemon.busy() >= {"apart2", "apart3"})
    assert rig.calls("bootnode", "apart") == ["apart2", "apart3"]


def mark_with_a_pod_on_its_way(daemon, name):
    """Leaves the node on, empty and marked. The pod has its name, and we are its scheduler."""
    rig = daemon.rig
    with existing(rig, pod(f"before-{name}", nodeSelector=on(name))):
        until(lambda: rig.running(f"before-{name}"))
        rig.create(pod(name, nodeSelector=on(name), schedulerName=f"for-{name}"))
    until(lambda: f"pod default/{name} may be" in str(daemon.call("status", [name])))
    assert name in rig.marked()


def a_pod_that_binds_during_a_shutdown_keeps_its_node(daemon, rig):
    mark_with_a_pod_on_its_way(daemon, "late1")
    time.sleep(3)
    # This is a scheduler's last step, for a choice that it made before the mark.
    binding = thing("v1", "Binding", "late1", target={"kind": "Node", "name": "late1"})
    rig.api("POST", "/api/v1/namespaces/default/pods/late1/binding", binding)
    until(lambda: rig.running("late1") and "late1" not in rig.marked())
    assert rig.calls("poweroff", "late") == ["late1"]  # the one that it began with


def an_admins_cordon_of_a_marked_node_calls_its_shutdown_off(daemon, rig):
    mark_with_a_pod_on_its_way(daemon, "marked1")
    rig.kubectl("cordon", "marked1")
    # A read that began before the cordon cannot show it, so the pod stays until one has.
    until(lambda: daemon.states()["marked1"] == "offline")
    rig.delete(pod("marked1"))
    time.sleep(5)
    assert rig.calls("poweroff", "marked") == ["marked1"]  # the one that it began with
    assert rig.nodes()["marked1"]["spec"]["unschedulable"]
    rig.kubectl("uncordon", "marked1")
    await_off(daemon, "marked1")


def an_admins_drain_of_a_sleeping_node_is_respected_and_leaves_our_mark(daemon, rig):
    rig.kubectl("drain", "--ignore-daemonsets", "held2")
    rig.create(pod("one", cpu=3, nodeSelector={"pool": "held"}))
    assert until(lambda: rig.running("one")) == ["held1"]
    assert daemon.states()["held2"] == "offline" and rig.calls("bootnode", "held") == ["held1"]
    rig.kubectl("uncordon", "held2")
    await_off(daemon, "held2")
    assert "held2" in rig.marked()
    rig.create(pod("two", cpu=3, nodeSelector={"pool": "held"}))
    assert until(lambda: rig.running("two")) == ["held2"]


def a_suspended_node_is_back_with_its_old_boot_id(daemon, rig):
    def identity():
        status = rig.nodes()["nap1"]["status"]
        return status["nodeInfo"]["bootID"], status["conditions"]

    with existing(rig, pod("before", nodeSelector=on("nap1"))):
        until(lambda: rig.running("before") and daemon.states()["nap1"] == "on")
        rig.suspend_at_poweroff("nap1")
        before = identity()
    await_off(daemon, "nap1")
    rig.create(pod("after", nodeSelector=on("nap1")))
    until(lambda: rig.running("after"))
    # The sleep was too short for Kubernetes to notice, so only the node's Lease has moved.
    assert identity() == before and rig.calls("bootnode", "nap") == ["nap1", "nap1"]


SCENARIOS = [
    a_deployment_boots_the_cheapest_nodes_that_hold_it,
    a_gpu_pod_boots_one_node_and_gated_or_impossible_pods_boot_none,
    a_parallel_job_boots_only_for_the_pods_that_run_at_once,
    anti_affine_pods_that_request_nothing_get_a_node_each_and_keep_it,
    a_pod_that_binds_during_a_shutdown_keeps_its_node,
    an_admins_cordon_of_a_marked_node_calls_its_shutdown_off,
    an_admins_drain_of_a_sleeping_node_is_respected_and_leaves_our_mark,
    a_suspended_node_is_back_with_its_old_boot_id,
]


@pytest.fixture(scope="module")
def outcomes(daemon):
    with ThreadPoolExecutor(len(SCENARIOS)) as threads:
        return {scenario: threads.submit(scenario, daemon, daemon.rig) for scenario in SCENARIOS}


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_on_sleeping_nodes(daemon, outcomes, scenario):
    outcomes[scenario].result()
    assert not daemon.rig.findings("harmed")


def test_init_finds_the_cluster(daemon, tmp_path):
    daemon.cli("init", "-c", tmp_path / "clues.conf")
    assert "[manager kubernetes]" in (tmp_path / "clues.conf").read_text().splitlines()
    assert daemon.env["KUBECONFIG"] in (tmp_path / "clues.env").read_text()


def complaints(daemon):
    """The text of doctor's warnings and errors, by level."""
    network = daemon.network
    command = [*network.visit, sys.executable, "-m", "clues", "doctor", "--json"]
    findings = json.loads(network.run(*command, env=daemon.env, check=False))["findings"]
    return {
        level: "\n".join(f["text"] for f in findings if f["level"] == level)
        for level in ("warning", "error")
    }


def test_doctor_passes_the_role_and_names_a_missing_right_and_a_hindered_daemon_set(daemon):
    rig = daemon.rig
    found = complaints(daemon)
    assert not found["error"] and "agent" not in found["warning"], found

    with existing(rig, daemon_set("network-plugin")), rig.denying("patch", "nodes"):
        found = complaints(daemon)
    assert "patch" in found["error"] and "nodes" in found["error"], found
    assert "default/network-plugin" in found["warning"], found
