"""Whether the scheduler could evict a job because it does not see the nodes that sleep."""

from __future__ import annotations

from collections.abc import Sequence

from clues.managers.kubernetes.api import Json
from clues.managers.kubernetes.cluster import KubeCluster
from clues.managers.kubernetes.demand import WaitingPod
from clues.managers.kubernetes.keep_on import why_kept_on
from clues.managers.kubernetes.pods import Pod

# Their pods are made again elsewhere, and are meant to bear that. Any other pod loses its work.
_SERVICES = ("ReplicaSet", "ReplicationController", "StatefulSet")
# Seconds for which a job is a sign that more will come. Booting the other nodes only once the next
# has come would be too late, since it starts on the first node that is open.
RECENT = 7 * 86_400


def note_jobs(cluster: KubeCluster, waiting: Sequence[WaitingPod], seen: Json) -> None:
    """`seen` is kept between reads: by priority, when a job was last seen, and one such pod."""
    hour = cluster.now // 3600 * 3600  # so that it is seldom saved
    for pod in _jobs(cluster, waiting):
        time = min(hour, pod.started) if pod.finished else hour
        if time > seen.get(str(pod.priority), [0])[0]:
            seen[str(pod.priority)] = [time, pod.id]
    for priority, (time, _) in list(seen.items()):
        if cluster.now - time > RECENT:
            del seen[priority]


def why_needed_on(cluster: KubeCluster, seen: Json) -> str:
    """Any node could be the one that spares a victim, so this holds for all of them."""
    if not seen:
        return ""
    lowest = min(map(int, seen))
    _, victim = seen[str(lowest)]
    classes = list(cluster.listed("PriorityClass"))
    preempting = sorted(
        each["metadata"]["name"]
        for each in classes
        if each["value"] > lowest
        and each.get("preemptionPolicy") != "Never"
        and not each["metadata"]["name"].startswith("system-")
    )
    risk = f"could evict jobs such as pod {victim} instead of waiting for a boot"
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
    # A tainted node that is always on, as the control plane is, takes no ordinary pods.
    nodes = {n.name: n for n in cluster.nodes.values() if not (n.taints and why_kept_on(n))}
    pods = [pod for node in nodes.values() for pod in node.work]
    pods += [each.pod for each in waiting if each.reach & each.allowed and each.pod.tried]
    pods += [pod for pod in cluster.finished if pod.node in nodes]
    return [pod for pod in pods if pod.owner not in _SERVICES and not pod.is_agent]
