"""Nodes that Kubernetes itself needs on for a while: to roll out a DaemonSet, or to fail over."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from math import floor
from typing import NamedTuple

from clues.base import bitsets
from clues.base.bitsets import NodeSet
from clues.managers.kubernetes.api import Json
from clues.managers.kubernetes.cluster import KubeCluster
from clues.managers.kubernetes.daemon_sets import DaemonSet
from clues.managers.kubernetes.keep_on import why_kept_on
from clues.managers.kubernetes.node import NO_DISRUPTION, OURS, KubeNode

# All are in seconds. A rollout that does not move with its nodes on is stuck for some other cause.
ROLLOUT_PATIENCE = 1800
ROLLOUT_RETRY = 86_400
LAST_PODS = 300  # for the last new pods to get ready

# With more than so many of a zone's nodes dead, and this share, the node controller evicts no pods.
_FEW_DEAD = 2
_UNHEALTHY_SHARE = 0.55


class Upkeep(NamedTuple):
    """So many of these nodes are wanted on, although no pod waits for them."""

    name: str
    nodes: NodeSet
    wanted: int = 1


def for_daemon_sets(cluster: KubeCluster, rollouts: Json, now: float) -> Iterator[Upkeep]:
    """A sleeping node's pod counts as unavailable, which stalls a rollout on every other node.

    `rollouts` is kept between reads: by DaemonSet, how far it has got, and since when.
    """
    for name in rollouts.keys() - {each.name for each in cluster.daemon_sets}:
        del rollouts[name]
    rolling = [each for each in cluster.daemon_sets if _is_rolling(each, rollouts, now)]
    for node in cluster.nodes.values():
        bit, own = cluster.index.named(node.name), {pod.daemon_set for pod in node.agents}
        names = [e.name for e in rolling if e.name in own or (node.ready and e.nodes & bit)]
        # Only its kubelet can finish deleting a pod, and a namespace may be waiting for that.
        ending = (pod for pod in node.agents if pod.terminating)
        names += [p.daemon_set for p in ending if _is_worth_a_try(max(0, cluster.now - p.deleted))]
        in_reach = not node.closed_by and (node.marked or node.ready)
        if any(names) and in_reach and not node.work:
            yield Upkeep(f"daemonset:{next(filter(None, names))[:150]}@{node.name[:90]}", bit)


def _is_worth_a_try(waited: float) -> bool:
    return waited % ROLLOUT_RETRY < ROLLOUT_PATIENCE


def _is_rolling(daemon_set: DaemonSet, rollouts: Json, now: float) -> bool:
    name, outdated = daemon_set.name, daemon_set.rolls and daemon_set.outdated > 0
    if not (outdated or name in rollouts):
        return False
    progress = [daemon_set.generation, daemon_set.outdated]
    if name not in rollouts or rollouts[name]["progress"] != progress:
        rollouts[name] = {"progress": progress, "since": now}
    waited = now - rollouts[name]["since"]
    if outdated:
        return _is_worth_a_try(waited)
    if daemon_set.unavailable and 0 <= waited < LAST_PODS:
        return True
    del rollouts[name]
    return False


def for_failover(cluster: KubeCluster) -> Iterator[Upkeep]:
    """The node controller takes many dead nodes among few live ones for a network failure.

    Our label keeps sleeping nodes out of that count, so they do not count as live either.
    """
    zones = defaultdict(list)
    for node in cluster.nodes.values():
        if node.labels.get(NO_DISRUPTION, OURS) == OURS:
            place = (node.labels.get(f"topology.kubernetes.io/{key}") for key in ("region", "zone"))
            zones[tuple(place)].append(node)
    any_stays_live = any(_stays_live(node) for nodes in zones.values() for node in nodes)
    for nodes in zones.values():
        dead = [node for node in nodes if not (node.ready or node.marked)]
        stranding = [node for node in dead if not all(pod.terminating for pod in node.work)]
        if not stranding:
            continue
        if len(dead) > _FEW_DEAD:
            enough = floor(len(dead) / _UNHEALTHY_SHARE + 1e-9) + 1 - len(dead)
            short = enough - sum(map(_stays_live, nodes))
        else:
            short = 0 if any_stays_live else 1
        spare = cluster.index.set_of(
            node
            for node in nodes
            if (node.ready or node.marked) and not (node.closed_by or _stays_live(node))
        )
        if 0 < short <= bitsets.size(spare):
            yield Upkeep(f"failover:{stranding[0].name[:240]}", spare, short)


def _stays_live(node: KubeNode) -> bool:
    return node.ready and not node.marked and bool(node.work or node.closed_by or why_kept_on(node))
