"""The lines of nodeinfo."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence

from clues.managers.kubernetes import amounts, ping
from clues.managers.kubernetes.cluster import KubeCluster
from clues.managers.kubernetes.demand import WaitingPod
from clues.managers.kubernetes.jobs import label_attribute
from clues.managers.kubernetes.keep_on import why_kept_on
from clues.managers.kubernetes.node import NO_DISRUPTION, KubeNode
from clues.managers.kubernetes.pods import Pod, short_hash
from clues.managers.plugin_io import node_line, offline_fields

_REPRIEVE = 20  # seconds between the drains that keep a booting node's pods from being evicted
_RECENT = 300  # seconds, which is longer than any usual poll_interval


def node_lines(
    cluster: KubeCluster,
    waiting: Sequence[WaitingPod],
    findings: Mapping[str, Mapping[str, str]],
    needed_on: str,
    labels_used: Collection[str],
) -> Iterator[str]:
    """`findings` has more fields for some nodes."""
    expected: dict[str, list[Pod]] = {}
    for each in waiting:
        if each.chosen:
            expected.setdefault(each.chosen, []).append(each.pod)
    kinds, renewals, last_started = _kinds(cluster), _renewals(cluster), _last_started(cluster)
    for name, node in cluster.nodes.items():
        fields: dict[str, object] = {
            **_room(node, cluster, expected.get(name, ())),
            **{label_attribute(key): _label(node, key) for key in sorted(labels_used)},
            "keywords": kinds[name],
            "drained": node.marked,
            "started": node.started,
            "last_busy": None if node.work else last_started.get(name),
            "renewed": renewals.get(name) if node.marked and node.ready else None,
            "drain_every": _REPRIEVE if node.has_pods_to_start else None,
            **findings.get(name, {}),
        }
        kept_on = why_kept_on(node, cluster.absent_agents[name])
        if node.closed_by:
            fields.update(offline_fields(node.ready, kept_on if node.ready else ""))
            yield node_line(name, "offline", {**fields, "held_by": node.closed_by})
            continue
        if cause := kept_on or fields.get("held_by"):
            fields.update(off_when_idle="n", held_by=cause)
        if node.marked or not kept_on:
            fields["needed_on"] = needed_on
        full = (node.work or name in expected) and not fields["free_slots"]
        yield node_line(name, "down" if not node.ready else "busy" if full else "free", fields)
    for name in cluster.odd_nodes:
        yield node_line(name, "unknown", {})


def _room(node: KubeNode, cluster: KubeCluster, expected: Sequence[Pod]) -> dict[str, float]:
    total, free = cluster.total[node.name], cluster.free[node.name]
    totals = amounts.in_line(total.items())
    slots = total["cpu"] / 1000
    room = {"total_slots": slots, "free_slots": slots}
    room.update((f"total_{name}", amount) for name, amount in totals.items())
    if node.work or expected:
        for pod in expected:
            free = free - Counter(dict(pod.needs))
        # However little its pods request, the node must not look empty.
        room["free_slots"] = max(0, min(free["cpu"], total["cpu"] - 1)) / 1000
        left = amounts.in_line(free.items())
        room.update((f"free_{name}", left.get(name, 0)) for name in totals)
    return room


def _label(node: KubeNode, key: str) -> str:
    """A label may be empty, which a field may not. No label can be a dash."""
    return (node.labels[key] or "-") if key in node.labels else ""


def _kinds(cluster: KubeCluster) -> dict[str, str]:
    """A keyword that nodes share if their labels agree, so that widening tries each kind of node.

    Labels that are a node's own, as its name is, say nothing of its kind.
    """
    nodes = cluster.nodes.values()
    pairs = Counter(pair for node in nodes for pair in node.labels.items())
    values = Counter(key for key, _ in pairs)
    shared = {key for (key, _), count in pairs.items() if count > 1 or values[key] <= 2}
    keys = sorted(shared - {NO_DISRUPTION, "kubernetes.io/hostname"})
    labels = {node.name: tuple(map(node.labels.get, keys)) for node in nodes}
    keywords = {each: f"labels.{short_hash(each)}" for each in set(labels.values())}
    return {name: keywords[each] for name, each in labels.items()}


def _last_started(cluster: KubeCluster) -> dict[str, int]:
    """By node, when the last of its finished pods started.

    Only recent ones count, or the deletion of a pod would bring an older one to light.
    """
    recent = (pod for pod in cluster.finished if pod.started > cluster.now - _RECENT)
    in_order = sorted((pod.started, pod.node) for pod in recent if not pod.is_agent)
    return {node: started for started, node in in_order}


def _renewals(cluster: KubeCluster) -> dict[str, str]:
    """After a short suspend, only its lease shows that a node is back."""
    if any(node.marked and node.ready for node in cluster.nodes.values()):
        return ping.renewals(cluster.listed("Lease"))
    return {}
