"""What a node that has come back still lacks, and which nodes are in no state to sleep."""

from __future__ import annotations

from clues.managers.kubernetes.api import Json
from clues.managers.kubernetes.cluster import KubeCluster
from clues.managers.kubernetes.node import DEVICE_GRACE, KubeNode

# Seconds. After a bad rollout, say, no node would ever be ready, although a cluster that was
# always on would go on running pods.
PATIENCE = 300.0
_TO_MAKE_A_POD = 30.0  # for a DaemonSet's controller, unless a quota or the like forbids it


def lacks(node: KubeNode, cluster: KubeCluster, since: Json, now: float) -> str:
    """`since` is kept between reads: by node, when it was first seen up and lacking something."""
    began, cause = min(now, since.pop(node.name, now)), ""
    if node.marked and node.ready:
        absent = [each.name for each in cluster.absent_agents[node.name] if not each.hindered]
        cause = _agents(node, absent) or _taints(node) or _devices(node, cluster)
    if not cause:
        return ""
    since[node.name] = began
    if now - began < _TO_MAKE_A_POD:
        return cause
    if now - began < PATIENCE:
        return _agents(node, []) or _taints(node) or _devices(node, cluster)
    # A node with none of its GPUs has not booted properly, unless our mark may be to blame.
    none_back = any(not node.allocatable[name] for name in node.lacking_devices)
    hindering = any(each.hindered for each in cluster.absent_agents[node.name])
    return _devices(node, cluster) if none_back and not hindering else ""


def why_unfit_to_sleep(node: KubeNode, zeros: Json, now: float) -> str:
    """A sleeping node is remembered as it was, so it must not go while it is in a passing state.

    `zeros` is kept between reads: by node, the devices that it offers none of, and since when.
    """
    if node.ailment:
        return f"it has the taint {node.ailment}, and could not show the end of that while off"
    if node.marked or not node.ready:
        return ""
    known, since = zeros.pop(node.name, ([], now))
    if not (missing := [*node.lacking_devices, *node.devices_at_zero]):
        return ""
    since = min(since, now) if set(known) >= set(missing) else now
    zeros[node.name] = [missing, since]
    if node.lacking_devices or now - since < DEVICE_GRACE:
        return f"it offers no {missing[0]}, and their plugin may be about to start"
    return ""


def _agents(node: KubeNode, absent: list[str]) -> str:
    unready = {pod.daemon_set for pod in node.agents if not pod.ready}.union(absent)
    unready -= {"", *node.note.unready}
    return f"the pod of DaemonSet {min(unready)} is not ready" if unready else ""


def _taints(node: KubeNode) -> str:
    return next((f"it still has the taint {taint.key}" for taint in node.passing_taints), "")


def _devices(node: KubeNode, cluster: KubeCluster) -> str:
    if any(each.hindered and each.serves_devices for each in cluster.absent_agents[node.name]):
        return ""  # their plugin can come only once the mark has gone
    for name, count in node.lacking_devices.items():
        return f"it offers {node.allocatable[name]} of its {count} {name}"
    return ""
