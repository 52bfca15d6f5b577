"""The nodes that a pod's volumes allow."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

from clues.base import bitsets
from clues.base.bitsets import NodeSet
from clues.managers.kubernetes.amounts import quantity
from clues.managers.kubernetes.api import Json
from clues.managers.kubernetes.cluster import KubeCluster
from clues.managers.kubernetes.matching import Requirement, label_selector, selects
from clues.managers.kubernetes.neighbours import Apart
from clues.managers.kubernetes.pods import ODD, Pod, short_hash

_SELECTED_NODE = "volume.kubernetes.io/selected-node"
_NO_PROVISIONER = "kubernetes.io/no-provisioner"
_ZONE_LABELS = ("topology.kubernetes.io/zone", "topology.kubernetes.io/region")


class _Spare(NamedTuple):
    """The volumes, made beforehand, to which a claim could be bound."""

    nodes: NodeSet
    most_on_a_node: int  # 0 unless each is local to one node


class Volumes:
    def __init__(self, cluster: KubeCluster) -> None:
        self._cluster, self._index = cluster, cluster.index
        self._spare: dict[str, _Spare] = {}
        self._claimants = Counter[str]()  # by storage class

    def allowed(self, pod: Pod) -> NodeSet:
        nodes = self._index.every
        for claim in self._claims_of(pod):
            nodes &= self._for_claim(claim) if claim else 0
        return nodes

    def apart(self, pod: Pod) -> Iterator[Apart]:
        """A node with two spare local volumes takes a pod of each of two names. Ask only once."""
        for claim in filter(None, self._claims_of(pod)):
            name = claim["spec"].get("storageClassName")
            made_beforehand = self._classes.get(name, {}).get("provisioner") == _NO_PROVISIONER
            if made_beforehand and not claim["spec"].get("volumeName"):
                self._claimants[name] += 1
                if most := self._spare_volumes(claim).most_on_a_node:
                    yield Apart(f"volume.{short_hash(name)}.{self._claimants[name] % most}")

    def selected_node(self, pod: Pod) -> str:
        """The node that the scheduler has chosen for a pod that waits for its volume to be made."""
        for claim in filter(None, self._claims_of(pod)):
            # The annotation stays on the claim after its pod has gone.
            if (node := _selected(claim)) and not claim["spec"].get("volumeName"):
                return node
        return ""

    def _claims_of(self, pod: Pod) -> Iterator[Json]:
        """One that does not exist is empty."""
        for volume in pod.placement.get("volumes", ()):
            if "persistentVolumeClaim" in volume:
                name = volume["persistentVolumeClaim"]["claimName"]
            elif "ephemeral" in volume:
                name = f"{pod.name}-{volume['name']}"
            else:
                continue
            yield self._claims.get(f"{pod.namespace}/{name}", {})

    def _for_claim(self, claim: Json) -> NodeSet:
        spec = claim["spec"]
        if "deletionTimestamp" in claim["metadata"]:
            return 0
        if name := spec.get("volumeName"):
            return self._for_volume(self._volumes[name]) if name in self._volumes else 0
        if node := _selected(claim):
            return self._index.named(node)
        storage_class = self._classes.get(spec.get("storageClassName"), {})
        if storage_class.get("volumeBindingMode") != "WaitForFirstConsumer":
            return 0  # it is bound without regard to the pod, which waits for that
        nodes = self._spare_volumes(claim).nodes
        if storage_class.get("provisioner") != _NO_PROVISIONER:
            terms = storage_class.get("allowedTopologies") or [{}]
            nodes |= bitsets.union(map(self._in_topology, terms))
        return nodes

    def _in_topology(self, term: Json) -> NodeSet:
        labels = term.get("matchLabelExpressions") or ()
        return self._index.meeting(Requirement(e["key"], "In", tuple(e["values"])) for e in labels)

    def _for_volume(self, volume: Json) -> NodeSet:
        index, labels = self._index, volume["metadata"].get("labels") or {}
        nodes = index.matching((volume["spec"].get("nodeAffinity") or {}).get("required"))
        for key in labels.keys() & _ZONE_LABELS:
            zones = Requirement(key, "In", tuple(labels[key].split("__")))
            nodes &= index.meeting([zones]) | ~index.labelled(key)
        return nodes

    def _spare_volumes(self, claim: Json) -> _Spare:
        spec, owner = claim["spec"], _key(claim["metadata"])
        reserved = self._unbound.get(owner)
        question = owner if reserved else str(spec)
        if question not in self._spare:
            suitable = (each for each in reserved or self._unbound[""] if _suits(each, spec))
            places = Counter(map(self._for_volume, suitable))
            local = not reserved and all(bitsets.size(nodes) <= 1 for nodes in places)
            most = max(places.values(), default=0) if local else 0
            self._spare[question] = _Spare(bitsets.union(places), most)
        return self._spare[question]

    @cached_property
    def _unbound(self) -> defaultdict[str, list[Json]]:
        """By the claim that each is reserved for, if any."""
        volumes = defaultdict(list)
        for volume in self._volumes.values():
            with suppress(*ODD):
                reference = volume["spec"].get("claimRef")
                volumes[_key(reference) if reference else ""].append(volume)
        return volumes

    @cached_property
    def _claims(self) -> dict[str, Json]:
        return self._by_name("PersistentVolumeClaim")

    @cached_property
    def _volumes(self) -> dict[str, Json]:
        return self._by_name("PersistentVolume")

    @cached_property
    def _classes(self) -> dict[str, Json]:
        return self._by_name("StorageClass")

    def _by_name(self, kind: str) -> dict[str, Json]:
        found = {}
        for item in self._cluster.listed(kind):
            with suppress(*ODD):
                item["metadata"].pop("managedFields", None)  # it is most of the object
                found[_key(item["metadata"])] = item
        return found


def _key(meta: Json) -> str:
    return "/".join(filter(None, (meta.get("namespace"), meta["name"])))


def _selected(claim: Json) -> str:
    return str((claim["metadata"].get("annotations") or {}).get(_SELECTED_NODE, ""))


def _suits(volume: Json, claim: Json) -> bool:
    spec, labels = volume["spec"], volume["metadata"].get("labels") or {}
    wanted = quantity("storage", claim["resources"]["requests"]["storage"])
    return (
        spec.get("storageClassName") == claim.get("storageClassName")
        and spec.get("volumeMode") == claim.get("volumeMode")
        and set(spec.get("accessModes") or ()) >= set(claim.get("accessModes") or ())
        and quantity("storage", spec["capacity"]["storage"]) >= wanted
        and selects(label_selector(claim.get("selector") or {}), labels)
    )
