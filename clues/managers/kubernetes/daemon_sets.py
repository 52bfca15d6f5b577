"""DaemonSets: the nodes that each runs on, and whether our mark keeps its pods away."""

from __future__ import annotations

import re
from contextlib import suppress
from typing import NamedTuple

from clues.base.bitsets import NodeSet
from clues.managers.kubernetes.amounts import Needs, requests_of
from clues.managers.kubernetes.api import Json
from clues.managers.kubernetes.matching import KubeIndex, tolerates
from clues.managers.kubernetes.node import OUR_TAINT
from clues.managers.kubernetes.pods import ODD
from clues.managers.kubernetes.storage import serves_storage

# The controller adds these to each of its pods.
_TOLERATED = [
    {"key": f"node.kubernetes.io/{name}", "operator": "Exists"}
    for name in ("disk-pressure", "memory-pressure", "pid-pressure", "unschedulable")
]
_SERVES_DEVICES = re.compile(r"device-?plugin|nvidia|gpu|rocm", re.IGNORECASE)


class DaemonSet(NamedTuple):
    name: str  # with its namespace
    nodes: NodeSet  # that get its pod once they are in service
    needs: Needs
    hindered: bool  # no new pod of it is made on a node that has our mark
    serves_devices: bool  # as far as names can tell
    serves_storage: bool
    generation: int
    rolls: bool  # its pods are replaced a few at a time
    outdated: int  # pods, not counting those on nodes that it may not use at present
    unavailable: int


def read_daemon_sets(items: list[Json], index: KubeIndex) -> list[DaemonSet]:
    found = []
    for item in items:
        with suppress(*ODD):  # its pods are counted all the same
            if "deletionTimestamp" not in item["metadata"]:
                found.append(_daemon_set(item, index))
    return found


def _daemon_set(item: Json, index: KubeIndex) -> DaemonSet:
    meta, status, pod = item["metadata"], item.get("status") or {}, item["spec"]["template"]["spec"]
    tolerations = [*(pod.get("tolerations") or ()), *_TOLERATED]
    nodes = index.named(pod["nodeName"]) if pod.get("nodeName") else index.every
    for allowed in index.chosen_by({**pod, "tolerations": tolerations}).values():
        nodes &= allowed
    name, images = f"{meta['namespace']}/{meta['name']}", [c["image"] for c in pod["containers"]]
    labels = (item["spec"]["template"].get("metadata") or {}).get("labels") or {}
    return DaemonSet(
        name=name,
        nodes=nodes,
        needs=requests_of(pod),
        hindered=not tolerates(tolerations, OUR_TAINT),
        serves_devices=bool(_SERVES_DEVICES.search(str([name, images, pod.get("volumes")]))),
        serves_storage=serves_storage(name, labels, tuple(images)),
        generation=meta.get("generation", 0),
        rolls=(item["spec"].get("updateStrategy") or {}).get("type") != "OnDelete",
        outdated=status.get("currentNumberScheduled", 0) - status.get("updatedNumberScheduled", 0),
        unavailable=status.get("numberUnavailable", 0),
    )
