"""Random pods, with the scheduler of a cluster that is always on as the judge.

Each pod that runs there must run under the daemon too, starting from sleeping nodes. Run with `-s`
to see the number of boots, and set CLUES_SEED for other pods.
"""

import json
import os
import time
from collections import Counter
from contextlib import contextmanager

import pytest

from tests.support.kubernetes import RigDaemon, running_rig
from tests.support.kubernetes_objects import EVERYTHING
from tests.support.kubernetes_random import FIXTURES, MACHINES, WATTS, random_workloads
from tests.support.network import until

pytestmark = [pytest.mark.real, pytest.mark.full]

PODS = 200
SEED = int(os.environ.get("CLUES_SEED", 1))
WAVE = 4  # workloads. With more, a pod would often find a node that was booted for another.
QUIET = 17  # seconds: more than the scheduler's longest backoff, and the volume controller's period
PATIENCE = 120


def named_volumes_are_bound(rig):
    claims = rig.api("GET", "/api/v1/persistentvolumeclaims")["items"]
    return all(c["status"]["phase"] == "Bound" for c in claims if "volumeName" in c["spec"])


@contextmanager
def furnished_rig(require, workloads):
    with running_rig(require, MACHINES) as rig:
        rig.create(*FIXTURES, *(item for each in workloads for item in each.needs))
        until(lambda: len(rig.running("network")) == len(MACHINES) and rig.running("disks"))
        until(lambda: named_volumes_are_bound(rig))
        yield rig


def pods_of(workloads):
    return [pod for each in workloads for pod in each.pods]


def listed(rig, workloads):
    path = f"/api/v1/pods?labelSelector=app+in+({','.join(each.name for each in workloads)})"
    return rig.api("GET", path)["items"]


def served(rig, workloads):
    """By workload, how many of its pods have succeeded or, if they stay, are running."""
    goal = {each.name: "Running" if each.stays else "Succeeded" for each in workloads}
    found = ((p["metadata"]["labels"]["app"], p["status"]["phase"]) for p in listed(rig, workloads))
    return Counter(app for app, phase in found if phase == goal[app])


def served_in_the_end(rig, workloads):
    rig.create(*pods_of(workloads))
    counts, changed = None, time.monotonic()
    while time.monotonic() < changed + QUIET:
        time.sleep(1)
        if (latest := served(rig, workloads)) != counts:
            counts, changed = latest, time.monotonic()
    return counts


def judge(require, workloads):
    """By workload, how many of its pods run when every node is on."""
    with furnished_rig(require, workloads) as rig:
        singles = [each for each in workloads if not each.stays]
        counts = served_in_the_end(rig, singles)
        # In a crowd the scheduler now and then leaves a pod waiting that could run. So those that
        # it has refused get a new try on empty nodes.
        refused = [each for each in singles if not counts[each.name]]
        for workload in refused:
            remove(rig, workload)
        until(lambda: not listed(rig, refused))
        counts += served_in_the_end(rig, refused)
        return counts + served_in_the_end(rig, [each for each in workloads if each.stays])


def remove(rig, workload):
    """Waiting replicas go first, or they would take the places of the others."""
    for pod in sorted(listed(rig, [workload]), key=lambda pod: "nodeName" in pod["spec"]):
        rig.delete({"apiVersion": "v1", "kind": "Pod", **pod})


def describe(daemon, workload, expected):
    pods = listed(daemon.rig, [workload])
    nodes, powered = [pod["spec"].get("nodeName") for pod in pods], sorted(daemon.network.powered())
    lines = [
        f"{workload.name}: {expected} should run. They are on {nodes}, and {powered} are powered.",
        json.dumps(workload.pods[0]["spec"]),
        daemon.cli("why", f"default/{pods[-1]['metadata']['name']}"),
    ]
    return "\n".join(lines)


def run_wave(daemon, wave, verdicts):
    """Returns the nodes that ran its pods, and a description of each workload that fell short."""
    rig, left, used = daemon.rig, list(wave), set()
    rig.create(*pods_of(wave))
    deadline = time.monotonic() + PATIENCE
    while left and time.monotonic() < deadline:
        time.sleep(0.5)
        counts = served(rig, left)
        for workload in [each for each in left if counts[each.name] >= verdicts[each.name]]:
            used.update(pod["spec"].get("nodeName") for pod in listed(rig, [workload]))
            remove(rig, workload)
            left.remove(workload)
    faults = [describe(daemon, each, verdicts[each.name]) for each in left]
    for workload in left:
        remove(rig, workload)
    return used, faults


def patient_daemon(folder, rig):
    """It never widens, which would hide a pod that the plugin has misjudged."""
    daemon = RigDaemon(folder, rig, idle_time="1s", stall_time="1h")
    for name, watts in WATTS.items():
        daemon.configure(
            **{f"group {name}": {"nodes": name, "busy_watts": watts, "idle_watts": 50}}
        )
    return daemon


def test_each_pod_that_runs_with_all_nodes_on_runs_from_sleeping_nodes(require, tmp_path):
    workloads = random_workloads(SEED, PODS)
    verdicts = judge(require, workloads)
    possible = [each for each in workloads if verdicts[each.name]]
    hopeless = [each for each in workloads if not verdicts[each.name]]
    runnable = sum(verdicts.values())
    assert PODS / 2 < runnable < PODS - 10, "the pods do not try both outcomes"

    faults, boots, unused = [], 0, 0
    with furnished_rig(require, workloads) as rig, patient_daemon(tmp_path, rig) as daemon:
        daemon.settle(cp="on")
        # These stay to the end, and must keep no node on either.
        rig.create(*pods_of(hopeless))
        until(lambda: all(pod["status"].get("conditions") for pod in listed(rig, hopeless)))
        daemon.rest(QUIET)
        waves = [possible[start : start + WAVE] for start in range(0, len(possible), WAVE)]
        for wave in waves:
            began = time.monotonic()
            used, short = run_wave(daemon, wave, verdicts)
            until(lambda: rig.network.powered() == {"cp"})
            booted = rig.network.switched("bootnode")
            daemon.settle(cp="on")
            faults += short
            boots += len(booted)
            unused += sum(name not in used for name in booted)
            names, seconds = " ".join(each.name for each in wave), time.monotonic() - began
            print(f"{names}: {seconds:.0f} s, booted {booted}, ran on {used - {None}}", *short)
        print(f"{runnable} of {PODS} pods can run. {len(waves)} waves took {boots} boots,", end=" ")
        print(f"of which {unused} ran no pod.")

        assert not faults, "\n".join(faults)
        assert not served(rig, hopeless), "the judge was wrong"
        assert not rig.findings("harmed")
        # No mark can keep a pod that tolerates every taint from being bound to a sleeping node.
        careless = [p for p in pods_of(workloads) if EVERYTHING in p["spec"]["tolerations"]]
        stranded = {line.partition("/")[2] for line in rig.findings("stranded")}
        assert stranded <= {pod["metadata"]["name"] for pod in careless}
        assert boots <= runnable and unused < boots / 3
