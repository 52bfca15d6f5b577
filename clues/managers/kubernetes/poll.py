"""nodeinfo and jobinfo. Both need every pod, so the first leaves the second its lines."""

from __future__ import annotations

import gc
import os
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Optional

from clues.managers.kubernetes import preemption, readiness, upkeep
from clues.managers.kubernetes.api import Json
from clues.managers.kubernetes.cluster import KubeCluster
from clues.managers.kubernetes.demand import waiting_pods
from clues.managers.kubernetes.jobs import JobLines
from clues.managers.kubernetes.nodes import node_lines
from clues.managers.kubernetes.settling import LateBinds
from clues.managers.memory import remembered
from clues.managers.plugin_io import private_lines

TIMERS = "timers"
_HANDOVER_LIFE = 5.0  # seconds


class PollLines(NamedTuple):
    nodes: list[str]
    jobs: list[str]


def poll(
    read: Callable[[], KubeCluster] = KubeCluster, clock: Callable[[], float] = time.monotonic
) -> PollLines:
    began = clock()
    cluster = read()
    waiting = waiting_pods(cluster)
    with remembered(TIMERS) as timers:
        now = clock()
        late = LateBinds(cluster, waiting, timers.setdefault("marks", {}), began, now)
        lacking, zeros = (_by_node(timers, key, cluster) for key in ("lacking", "zeros"))
        findings = {
            name: {
                "settling": late.cause(node),
                "not_ready": readiness.lacks(node, cluster, lacking, now),
                "held_by": readiness.why_unfit_to_sleep(node, zeros, now),
            }
            for name, node in cluster.nodes.items()
        }
        wishes = list(upkeep.for_daemon_sets(cluster, timers.setdefault("rollouts", {}), now))
        preemption.note_jobs(cluster, waiting, timers.setdefault("jobs", {}))
    wishes += upkeep.for_failover(cluster)
    lines = JobLines(cluster)
    jobs = [*lines.of_bound_pods(), *lines.of_waiting_pods(waiting), *lines.of_upkeep(wishes)]
    needed_on = preemption.why_needed_on(cluster, timers["jobs"])
    nodes = node_lines(cluster, waiting, findings, needed_on, lines.labels_used)
    # A user of this machine has no rights in the cluster, and upkeep is named after pods.
    return PollLines([*private_lines("jobs", "own_jobs", "reservations"), *nodes], jobs)


def _by_node(timers: Json, key: str, cluster: KubeCluster) -> Json:
    """Those of one kind, without the nodes that have left."""
    kept = {name: each for name, each in timers.get(key, {}).items() if name in cluster.nodes}
    timers[key] = kept
    return kept


def nodeinfo(_: Sequence[str] = ()) -> list[str]:
    gc.disable()  # it would go through all the pods again and again, and find nothing
    nodes, jobs = poll()
    if path := _handover():
        with suppress(OSError):  # jobinfo then reads the cluster itself
            path.unlink(missing_ok=True)
            draft = path.with_suffix(f".{os.getpid()}")
            try:
                draft.write_text("\n".join(jobs), "utf-8", errors="replace")
                draft.replace(path)
            finally:
                draft.unlink(missing_ok=True)
    return nodes


def jobinfo(_: Sequence[str] = ()) -> list[str]:
    if path := _handover():
        with suppress(OSError):
            age, text = time.time() - path.stat().st_mtime, path.read_text("utf-8")
            path.unlink()
            if abs(age) < _HANDOVER_LIFE:
                return [text] if text else []
    gc.disable()
    return poll().jobs


def _handover() -> Optional[Path]:
    folder = os.environ.get("CLUES_STATE_DIR")
    return Path(folder, "jobinfo.txt") if folder else None
