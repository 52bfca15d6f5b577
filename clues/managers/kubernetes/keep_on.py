"""Nodes that are never switched off, since the cluster or other nodes depend on them."""

from __future__ import annotations

import re
import socket
from functools import cache
from pathlib import Path

from clues.managers.kubernetes.node import KubeNode
from clues.managers.kubernetes.pods import Pod

SCALE_DOWN_DISABLED = "cluster-autoscaler.kubernetes.io/scale-down-disabled"
# A label for a DaemonSet's pods, "true" or "false", where we would guess wrong.
SERVES_STORAGE = "clues/serves-storage"

_CONTROL_PLANE = {
    *(f"node-role.kubernetes.io/{role}" for role in ("control-plane", "controlplane", "master")),
    *("node-role.kubernetes.io/etcd", "node.kubernetes.io/microk8s-controlplane"),
}
_CONTROL_PLANE_PODS = ("etcd-", "kube-apiserver-", "kube-scheduler-", "kube-controller-manager-")
_STORAGE = re.compile(
    r"(?<![a-z])(longhorn|rook(?![a-z])|ceph|mayastor|openebs|io-engine|linstor|piraeus|drbd"
    r"|portworx|px-storage|gluster|minio(?![a-z])|storageos|ondat|seaweedfs|vitastor|hwameistor"
    r"|quobyte|weka|cubefs|chubaofs|curvebs|moosefs|beegfs|datanode|garage|nfs-server|ganesha"
    r"|alluxio|kadalu|simplyblock|daos)"
)
# Such products also run DaemonSets that only mount volumes, or look for disks, on every node.
_CLIENT = re.compile(
    r"csi|nodeplugin|localpv|(lvm|zfs)-node|ndm|discover|engine-image|exporter|promtail|alloy"
    r"|client|installation"
)


def why_kept_on(node: KubeNode) -> str:
    roles = {*node.labels, *(taint.key for taint in node.all_taints)}
    static = (pod.name for pod in node.agents if pod.is_mirror)
    if roles & _CONTROL_PLANE or any(name.startswith(_CONTROL_PLANE_PODS) for name in static):
        return "it is a control-plane node"
    name, boot_id = _this_machine()
    if _short(node.name) == name or node.boot_id == boot_id:
        return "clues runs on it"
    if str(node.annotations.get(SCALE_DOWN_DISABLED)).strip().lower() == "true":
        return f"it has the annotation {SCALE_DOWN_DISABLED}"
    for pod in node.agents:
        if pod.daemon_set and _serves_storage(pod):
            return f"DaemonSet {pod.daemon_set} serves storage from it"
    return ""


def _serves_storage(pod: Pod) -> bool:
    if SERVES_STORAGE in pod.labels:
        return str(pod.labels[SERVES_STORAGE]).lower() != "false"
    return _sounds_like_storage(pod.daemon_set, pod.images)


@cache
def _sounds_like_storage(daemon_set: str, images: tuple[str, ...]) -> bool:
    is_client = _CLIENT.search(daemon_set.partition("/")[2])
    return not is_client and any(map(_STORAGE.search, (daemon_set, *images)))


@cache
def _this_machine() -> tuple[str, str]:
    """A container has a name of its own, but shares the kernel's boot id."""
    boot_id = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return _short(socket.gethostname()), boot_id


def _short(name: str) -> str:
    return name.lower().partition(".")[0]
