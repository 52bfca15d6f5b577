"""What a node that has come back still lacks, before our mark may be lifted."""

from __future__ import annotations

from clues.managers.kubernetes.api import Json
from clues.managers.kubernetes.cluster import KubeCluster
from clues.managers.kubernetes.node import KubeNode

# Seconds. After a bad rollout, say, no node would ever be ready, although a cluster that was
# always on would go on running pods.
PATIENCE = 300.0


def lacks(node: KubeNode, cluster: KubeCluster, since: Json, now: float) -> str:
    """`since` is kept between reads: by node, when it was first seen up and lacking something."""
    cause = (
        node.marked and node.ready and (_agents(node) or _taints(node) or _devices(node, cluster))
    )
    if not cause:
        since.pop(node.name, None)
        return ""
    since[node.name] = min(now, since.get(node.name, now))
    if now - since[node.name] < PATIENCE:
        return cause
    # A node with none of its GPUs has not booted properly, unless our mark may be to blame.
    none_back = any(not node.allocatable[name] for name in node.lacking_devices)
    hindering = any(each.hindered for each in cluster.absent_agents[node.name])
    return _devices(node, cluster) if none_back and not hindering else ""


def _agents(node: KubeNode) -> str:
    unready = {pod.daemon_set for pod in node.agents if not pod.ready} - {"", *node.note.unready}
    return f"the pod of DaemonSet {min(unready)} is not ready" if unready else ""


def _taints(node: KubeNode) -> str:
    return next((f"it still has the taint {taint.key}" for taint in node.passing_taints), "")


def _devices(node: KubeNode, cluster: KubeCluster) -> str:
    if any(each.hindered and each.serves_devices for each in cluster.absent_agents[node.name]):
        return ""  # their plugin can come only once the mark has gone
    for name, count in node.lacking_devices.items():
        return f"it offers {node.allocatable[name]} of its {count} {name}"
    return ""
