"""The little that we keep of each pod, and which pods are work."""

from __future__ import annotations

import zlib
from datetime import datetime
from functools import lru_cache
from typing import Any, NamedTuple

from clues.base.nodelist import MAX_NAME_LENGTH
from clues.managers.kubernetes.amounts import ONE_POD, Needs, requests_of
from clues.managers.kubernetes.api import Json

DEFAULT_SCHEDULER = "default-scheduler"
# What reading an object raises if a field is not as the API describes it.
ODD = (LookupError, TypeError, ValueError, AttributeError, ArithmeticError)

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_FINISHED = ("Succeeded", "Failed")
_FOR_PLACEMENT = (
    *("nodeSelector", "affinity", "tolerations", "topologySpreadConstraints"),
    *("volumes", "resourceClaims", "schedulingGates"),
)


class HostPort(NamedTuple):
    protocol: str
    number: int
    address: str  # none for all of the node's


class Pod:
    """A pod that cannot be read in full is `odd`. It is then work, and boots nothing."""

    namespace = name = node = owner = owner_name = nominated = scheduler = ""
    labels: Json = {}  # noqa: RUF012 - this and the next are only ever replaced
    placement: Json = {}  # noqa: RUF012 - of a pod that has no node, the fields that choose one
    needs: Needs = ONE_POD
    created = started = deleted = priority = deadline = 0  # `deleted` is when its grace time ends
    finished = terminating = is_mirror = ready = odd = False
    tried = unschedulable = False  # by its PodScheduled condition
    anti_affinity: tuple[Json, ...] = ()
    host_ports: tuple[HostPort, ...] = ()
    images: tuple[str, ...] = ()  # of a DaemonSet's pod

    def __init__(self, item: Any) -> None:
        try:
            self._read(item)
        except ODD:
            self.odd = True

    def _read(self, item: Json) -> None:
        spec = item["spec"]
        # This comes first, so that nothing odd in the rest can hide the pod from its node.
        self.node = str(spec.get("nodeName") or "")
        meta, status = item["metadata"], item.get("status") or {}
        self.namespace, self.name = str(meta["namespace"]), str(meta["name"])
        self.finished = status.get("phase") in _FINISHED
        self.terminating = "deletionTimestamp" in meta
        self.is_mirror = "kubernetes.io/config.mirror" in (meta.get("annotations") or ())
        for owner in meta.get("ownerReferences") or ():
            if owner.get("controller"):
                self.owner, self.owner_name = str(owner["kind"]), str(owner["name"])
        self.scheduler = str(spec.get("schedulerName") or DEFAULT_SCHEDULER)
        self.priority = int(spec.get("priority") or 0)
        self.created = epoch(meta.get("creationTimestamp"))
        self.started = epoch(status.get("startTime"))
        self.deleted = epoch(meta.get("deletionTimestamp"))
        if self.finished:
            return
        self.labels = dict(meta.get("labels") or ())
        self.needs = requests_of(spec)
        self.deadline = int(spec.get("activeDeadlineSeconds") or 0)
        self._read_conflicts(spec)
        if self.owner == "DaemonSet":
            self.ready = condition(status, "Ready").get("status") == "True"
            self.images = tuple(str(each.get("image")) for each in spec["containers"])
        if not self.node:
            self.placement = {key: spec[key] for key in _FOR_PLACEMENT if spec.get(key)}
            self.nominated = str(status.get("nominatedNodeName") or "")
            scheduled = condition(status, "PodScheduled")
            # The condition of a pod whose gates have been removed is not the scheduler's word.
            self.tried = bool(scheduled) and scheduled.get("reason") != "SchedulingGated"
            self.unschedulable = scheduled.get("reason") == "Unschedulable"

    def _read_conflicts(self, spec: Json) -> None:
        if "affinity" in spec:
            self.anti_affinity = tuple(required(spec, "podAntiAffinity") or ())
        for container in spec["containers"]:
            for port in container.get("ports") or ():
                if number := port.get("hostPort"):
                    address = str(port.get("hostIP") or "").replace("0.0.0.0", "")
                    protocol = str(port.get("protocol") or "TCP")
                    self.host_ports += (HostPort(protocol, int(number), address),)

    @property
    def id(self) -> str:
        text = f"{self.namespace}/{self.name}"
        if len(text) <= MAX_NAME_LENGTH:
            return text
        return f"{text[: MAX_NAME_LENGTH - 9]}~{short_hash(text)}"

    @property
    def is_agent(self) -> bool:
        """It is there only because its node is."""
        return self.owner == "DaemonSet" or self.is_mirror

    @property
    def daemon_set(self) -> str:
        return f"{self.namespace}/{self.owner_name}" if self.owner == "DaemonSet" else ""

    @property
    def is_gated(self) -> bool:
        return "schedulingGates" in self.placement


def required(spec: Json, kind: str) -> Any:
    """The hard part of one kind of affinity, if there is any."""
    return ((spec.get("affinity") or {}).get(kind) or {}).get(_REQUIRED)


def condition(status: Json, kind: str) -> Json:
    return next((each for each in status.get("conditions") or () if each["type"] == kind), {})


@lru_cache(maxsize=1024)
def epoch(stamp: Any) -> int:
    if not stamp:
        return 0
    return max(0, int(datetime.fromisoformat(stamp.replace("Z", "+00:00")).timestamp()))


def short_hash(thing: object) -> str:
    """The same in every run, as `hash` is not."""
    return f"{zlib.crc32(ascii(thing).encode()):08x}"
