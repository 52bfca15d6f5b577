"""Whether the scheduler could evict a job because it does not see the nodes that sleep."""

from __future__ import annotations

from collections.abc import Sequence

from clues.managers.kubernetes.cluster import KubeCluster
from clues.managers.kubernetes.demand import WaitingPod
from clues.managers.kubernetes.keep_on import why_kept_on
from clues.managers.kubernetes.pods import Pod

# Their pods are made again elsewhere, and are meant to bear that. Any other pod loses its work.
_SERVICES = ("ReplicaSet", "ReplicationController", "StatefulSet")
RECENT = 86_400  # seconds for which a job that has ended is a sign that more will come


def why_needed_on(cluster: KubeCluster, waiting: Sequence[WaitingPod]) -> str:
    """Any node could be the one that spares a victim, so this holds for all of them."""
    jobs = _jobs(cluster, waiting)
    if not jobs:
        return ""
    victim = min(jobs, key=lambda pod: (pod.priority, pod.finished, pod.created))
    lowest = victim.priority
    classes = list(cluster.listed("PriorityClass"))
    preempting = sorted(
        each["metadata"]["name"]
        for each in classes
        if each["value"] > lowest
        and each.get("preemptionPolicy") != "Never"
        and not each["metadata"]["name"].startswith("system-")
    )
    risk = f"could evict jobs such as pod {victim.id} instead of waiting for a boot"
    if preempting:
        return (
            f"pods of the priority class {' or '.join(preempting[:5])} {risk}. "
            "Make that class again with preemptionPolicy: Never"
        )
    if lowest < 0 and not any(each.get("globalDefault") for each in classes):
        return (
            f"pods with no priority class {risk}, as its priority is below 0. "
            "Add a class with globalDefault: true and preemptionPolicy: Never"
        )
    return ""


def _jobs(cluster: KubeCluster, waiting: Sequence[WaitingPod]) -> list[Pod]:
    """Those that could be victims before a node that we boot now is up."""
    # A tainted node that is always on, as the control plane is, takes no ordinary pods.
    nodes = {n.name: n for n in cluster.nodes.values() if not (n.taints and why_kept_on(n))}
    work = [pod for node in nodes.values() for pod in node.work if not pod.terminating]
    pods = work + [each.pod for each in waiting if each.reach & each.allowed and each.pod.tried]
    if work:  # a node is open, so the next job would start at once
        recent = (pod for pod in cluster.finished if cluster.now - pod.started < RECENT)
        pods += [pod for pod in recent if pod.node in nodes]
    return [pod for pod in pods if pod.owner not in _SERVICES and not pod.is_agent]
