"""Nodes that are never switched off, since the cluster or other nodes depend on them."""

from __future__ import annotations

import socket
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from clues.managers.kubernetes.daemon_sets import DaemonSet
from clues.managers.kubernetes.node import KubeNode
from clues.managers.kubernetes.storage import serves_storage

SCALE_DOWN_DISABLED = "cluster-autoscaler.kubernetes.io/scale-down-disabled"

_CONTROL_PLANE = {
    *(f"node-role.kubernetes.io/{role}" for role in ("control-plane", "controlplane", "master")),
    *("node-role.kubernetes.io/etcd", "node.kubernetes.io/microk8s-controlplane"),
}
_CONTROL_PLANE_PODS = ("etcd-", "kube-apiserver-", "kube-scheduler-", "kube-controller-manager-")


def why_kept_on(node: KubeNode, absent: Iterable[DaemonSet] = ()) -> str:
    """`absent` are the DaemonSets whose pod is missing there just now, as after an eviction."""
    roles = {*node.labels, *(taint.key for taint in node.all_taints)}
    static = (pod.name for pod in node.agents if pod.is_mirror)
    if roles & _CONTROL_PLANE or any(name.startswith(_CONTROL_PLANE_PODS) for name in static):
        return "it is a control-plane node"
    name, boot_id = _this_machine()
    if _short(node.name) == name or node.boot_id == boot_id:
        return "clues runs on it"
    if str(node.annotations.get(SCALE_DOWN_DISABLED)).strip().lower() == "true":
        return f"it has the annotation {SCALE_DOWN_DISABLED}"
    pods = (pod for pod in node.agents if pod.daemon_set)
    storage = [p.daemon_set for p in pods if serves_storage(p.daemon_set, p.labels, p.images)]
    storage += [each.name for each in absent if each.serves_storage]
    return f"DaemonSet {min(storage)} serves storage from it" if storage else ""


@cache
def _this_machine() -> tuple[str, str]:
    """A container has a name of its own, but shares the kernel's boot id."""
    boot_id = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return _short(socket.gethostname()), boot_id


def _short(name: str) -> str:
    return name.lower().partition(".")[0]
