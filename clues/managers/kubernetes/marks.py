"""drain and resume.

Our mark is a taint. A cordon would not do, since an admin's own cordon of a node that we had
cordoned leaves no trace.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Optional

from clues.managers.each import for_each
from clues.managers.kubernetes import api
from clues.managers.kubernetes.api import Json
from clues.managers.kubernetes.keep_on import why_kept_on
from clues.managers.kubernetes.node import (
    EVICTING,
    MARK_KEY,
    NO_DISRUPTION,
    OUR_TAINT,
    OURS,
    KubeNode,
    MarkNote,
)
from clues.managers.kubernetes.pods import ODD, Pod
from clues.managers.kubernetes.poll import TIMERS
from clues.managers.kubernetes.settling import note_mark
from clues.managers.memory import remembered
from clues.managers.plugin_io import CommandError, found_marks

_TRIES = 5  # a node's kubelet and controllers change it too
_AT_ONCE = 8
_DAEMON_SET_LABEL = "pod-template-generation"  # no other controller sets it


def drain(names: Sequence[str]) -> list[str]:
    agents: dict[str, list[Pod]] = {name: [] for name in names}
    for pod in map(Pod, api.listed("Pod", labelSelector=_DAEMON_SET_LABEL)):
        if pod.node in agents and pod.is_agent and not pod.finished:
            agents[pod.node].append(pod)
    stamp, found, marked = round(time.time(), 3), set(), set()

    def mark(node: KubeNode, taints: list[Json]) -> Optional[Json]:
        if node.marked and node.note.at != stamp:
            found.add(node.name)
        if node.closed_by:
            return None
        if node.marked:
            return None if node.ready else _put_off_evictions(taints)
        node.agents = agents[node.name]
        # A node that is down is marked only so that it can be booted.
        if node.ready and (cause := why_kept_on(node)):
            raise CommandError(f"it is never switched off, since {cause}")
        unready = sorted(pod.daemon_set for pod in node.agents if node.ready and not pod.ready)
        note = MarkNote(stamp, {**node.devices, **node.lacking_devices}, tuple(unready))
        labels = {} if NO_DISRUPTION in node.labels else {NO_DISRUPTION: OURS}
        marked.add(node.name)
        return _patch([*taints, {"key": MARK_KEY, "effect": OUR_TAINT.effect}], labels, note)

    _change(names, mark)
    with remembered(TIMERS) as timers:
        for name in marked:
            note_mark(timers.setdefault("marks", {}), name, stamp, time.monotonic())
    return found_marks(name for name in names if name in found)


def _put_off_evictions(taints: list[Json]) -> Optional[Json]:
    """A pod that was bound to a sleeping node must outlast its boot, which may be slow.

    The node controller sets these taints again, and the pods' time then begins anew.
    """
    others = [t for t in taints if not (t["key"] in EVICTING and t["effect"] == "NoExecute")]
    return {"metadata": {}, "spec": {"taints": others}} if others != taints else None


def resume(names: Sequence[str]) -> None:
    def lift(node: KubeNode, taints: list[Json]) -> Optional[Json]:
        labelled = node.labels.get(NO_DISRUPTION) == OURS
        if not (node.marked or labelled):
            return None
        lacking = node.lacking_devices
        note = MarkNote(round(time.time(), 3), lacking) if lacking else None
        others = [taint for taint in taints if taint["key"] != MARK_KEY]
        return _patch(others, {NO_DISRUPTION: None} if labelled else {}, note)

    _change(names, lift)


def _patch(taints: list[Json], labels: Json, note: Optional[MarkNote]) -> Json:
    meta = {"labels": labels, "annotations": {MARK_KEY: note.text() if note else None}}
    return {"metadata": meta, "spec": {"taints": taints or None}}


def _change(
    names: Sequence[str], patch_for: Callable[[KubeNode, list[Json]], Optional[Json]]
) -> None:
    items = _read(names)

    def change(item: Json) -> None:
        for tries_left in reversed(range(_TRIES)):
            try:
                node, version = KubeNode(item, time.time()), item["metadata"]["resourceVersion"]
            except ODD as error:
                raise CommandError(f"cannot read the node: {error!r}") from None
            if not (patch := patch_for(node, (item.get("spec") or {}).get("taints") or [])):
                return
            # The whole list of taints is replaced. This fails the patch if it is out of date.
            patch["metadata"]["resourceVersion"] = version
            try:
                return api.patch_node(node.name, patch)
            except CommandError as error:
                if not tries_left or "(Conflict)" not in str(error):
                    raise
            item = api.get_node(node.name)

    with ThreadPoolExecutor(_AT_ONCE) as pool:
        changes = {name: pool.submit(change, item) for name, item in items.items()}
        for_each(changes, lambda name: changes[name].result())


def _read(names: Iterable[str]) -> dict[str, Json]:
    """Those that are still in the cluster."""
    wanted, items = set(names), {}
    for item in api.listed("Node"):
        with suppress(*ODD):
            if item["metadata"]["name"] in wanted:
                items[item["metadata"]["name"]] = item
    return items
