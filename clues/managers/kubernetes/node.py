"""One Node object: whether it is up, who has closed it, and what it offers."""

from __future__ import annotations

import json
import re
from collections import Counter
from typing import NamedTuple

from clues.managers.kubernetes.amounts import amounts_of, is_extended, is_gpu
from clues.managers.kubernetes.api import Json
from clues.managers.kubernetes.pods import ODD, Pod, condition

# The key of our taint, and of the annotation that goes with it.
MARK_KEY = "clues/power-saving"
# Without this label, sleeping nodes look like an outage, and failover is switched off.
NO_DISRUPTION = "node.kubernetes.io/exclude-disruption"
OURS = "clues"  # its value, if we have set it
# After our mark is lifted, so many seconds are allowed for devices that the mark kept away.
DEVICE_GRACE = 600

# With these and the effect NoExecute, a node's pods are evicted after five minutes as a rule.
EVICTING = ("node.kubernetes.io/unreachable", "node.kubernetes.io/not-ready")

_CLOSING_TAINTS = ("node.kubernetes.io/out-of-service", "ToBeDeletedByClusterAutoscaler")
# Controllers set these on a node that is away, and remove them once it is back.
_WHILE_AWAY = re.compile(
    r"node\.kubernetes\.io/(unreachable|network-unavailable)|.*not-?ready"
    r"|(node\.cloudprovider\.kubernetes\.io|startup-taint\.[^/]*|readiness\.k8s\.io)/.*",
    re.IGNORECASE,
)
_PRESSURE = re.compile(r"node\.kubernetes\.io/.*-pressure")


class Taint(NamedTuple):
    key: str
    value: str
    effect: str


OUR_TAINT = Taint(MARK_KEY, "", "NoSchedule")


class MarkNote(NamedTuple):
    """Our annotation: what we must still know of a node while it is off."""

    at: float = 0  # when the mark was set, or lifted
    devices: dict[str, int] = {}  # noqa: RUF012 - a tuple's fields are never assigned to
    unready: tuple[str, ...] = ()  # DaemonSets whose pods were not ready even before it went

    @classmethod
    def parse(cls, text: str) -> MarkNote:
        """One that has been spoilt is as good as none."""
        try:
            note = json.loads(text)
            devices = {str(name): int(count) for name, count in note["devices"].items()}
            return cls(float(note["at"]), devices, tuple(map(str, note["unready"])))
        except ODD:
            return cls()

    def text(self) -> str:
        return json.dumps(self._asdict())


class KubeNode:
    def __init__(self, item: Json, now: float) -> None:
        meta, spec, status = item["metadata"], item.get("spec") or {}, item.get("status") or {}
        self.name: str = meta["name"]
        self.labels: dict[str, str] = {k: str(v) for k, v in (meta.get("labels") or {}).items()}
        self.annotations: dict[str, str] = dict(meta.get("annotations") or ())
        self.boot_id = str((status.get("nodeInfo") or {}).get("bootID") or "")
        ready = condition(status, "Ready")
        self.ready = ready.get("status") == "True"
        # A node that was suspended keeps its boot id.
        self.started = f"{self.boot_id}@{ready.get('lastTransitionTime')}" if self.ready else ""
        self.all_taints = [
            Taint(str(each["key"]), str(each.get("value") or ""), each["effect"])
            for each in spec.get("taints") or ()
            if each["effect"] != "PreferNoSchedule"
        ]
        self.marked = any(taint.key == MARK_KEY for taint in self.all_taints)
        self.closed_by = self._closed_by(meta, spec)
        self.note = MarkNote.parse(self.annotations.get(MARK_KEY, ""))
        listed = status.get("allocatable") or {}
        self.allocatable = amounts_of(listed.items())
        self.devices_at_zero = sorted(filter(is_extended, listed.keys() - self.allocatable))
        self._capacity = amounts_of((status.get("capacity") or {}).items())
        self._in_grace = 0 <= now - self.note.at < DEVICE_GRACE
        # These are filled in as the pods are read.
        self.agents: list[Pod] = []
        self.work: list[Pod] = []

    def _closed_by(self, meta: Json, spec: Json) -> str:
        if spec.get("unschedulable"):
            return "it is cordoned"
        if "deletionTimestamp" in meta:
            return "it is being deleted"
        closing = (taint.key for taint in self.all_taints if taint.key in _CLOSING_TAINTS)
        return next((f"it has the taint {key}" for key in closing), "")

    @property
    def is_open(self) -> bool:
        """Whether the scheduler can use it now."""
        return self.ready and not (self.marked or self.closed_by)

    @property
    def has_pods_to_start(self) -> bool:
        """They were bound to it while it slept. Pods that did run there had better fail over."""
        waiting = bool(self.work) and not any(pod.started for pod in self.work)
        return waiting and self.marked and not self.ready

    @property
    def passing_taints(self) -> list[Taint]:
        """Those that will be gone by the time that our mark is lifted."""
        if self.ready and not self.marked:
            return []
        return [
            taint
            for taint in self.all_taints
            if _WHILE_AWAY.fullmatch(taint.key)
            or (not self.ready and _PRESSURE.fullmatch(taint.key))
        ]

    @property
    def taints(self) -> tuple[Taint, ...]:
        """Those that a pod must tolerate to run here once the node is in service."""
        passing = self.passing_taints
        return tuple(t for t in self.all_taints if t.key != MARK_KEY and t not in passing)

    @property
    def ailment(self) -> str:
        """A taint that may pass, of which we would not learn while the node was off."""
        keys = (taint.key for taint in self.all_taints if self.ready)
        return next((k for k in keys if _WHILE_AWAY.fullmatch(k) or _PRESSURE.fullmatch(k)), "")

    @property
    def devices(self) -> dict[str, int]:
        """A shutdown may have stopped the GPUs' plugin, which leaves them only in the capacity."""
        gpus = {name: n for name, n in self._capacity.items() if is_gpu(name) and not self.ready}
        return {**gpus, **{name: n for name, n in self.allocatable.items() if is_extended(name)}}

    @property
    def lacking_devices(self) -> dict[str, int]:
        """Those that it had when we marked it, and has not announced again."""
        had = self.note.devices.items()
        if self.marked:
            return {name: count for name, count in had if self.allocatable[name] < count}
        return {name: count for name, count in had if self._in_grace and not self.allocatable[name]}

    @property
    def offers(self) -> Counter[str]:
        """What it has for pods when it is in service."""
        unannounced = {} if self.marked and self.note.at else self.devices
        return Counter({**unannounced, **self.allocatable, **self.lacking_devices})
