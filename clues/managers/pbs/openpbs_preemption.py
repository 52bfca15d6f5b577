"""OpenPBS: the hosts that must stay on, because a job would preempt another for want of them.

The scheduler preempts in the very cycle in which it finds no free node, so no boot can be in time.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from typing import Optional

from clues.managers.pbs.formats import PbsRecord, amount, section, true
from clues.managers.pbs.openpbs_server import OpenPbsHost, is_matched, partition, words


def needed_hosts(
    usable: Mapping[str, Sequence[OpenPbsHost]],
    queues: Mapping[str, PbsRecord],
    server: PbsRecord,
    schedulers: Mapping[str, PbsRecord],
) -> dict[str, str]:
    """For each such host, the cause and the way out. `usable` has the hosts of each queue."""
    needed: dict[str, str] = {}
    for part, scheduler in schedulers.items():
        if not _is_on(scheduler, "preemptive_sched", default=True):
            continue
        own = {n: queues[n] for n in usable if partition(queues[n]) == part and _in_use(queues[n])}
        reach: dict[str, set[str]] = {}
        for high, low, cause in _rivals(own, server, scheduler):
            for name in {high, low} - reach.keys():
                reach[name] = _reach(usable[name], own[name], scheduler)
            if not reach[high].isdisjoint(reach[low]):
                # Without the victims' other hosts, all their jobs would go to the shared ones.
                needed = {**dict.fromkeys(reach[high] | reach[low], cause), **needed}
    return needed


def _is_on(scheduler: PbsRecord, key: str, default: bool) -> bool:
    """At any time of day."""
    return any(map(true, words(scheduler[key]))) if key in scheduler else default


def _in_use(queue: PbsRecord) -> bool:
    """A queue that is stopped or closed still counts while jobs are in it."""
    takes_jobs = true(queue.get("enabled")) and true(queue.get("started"))
    has_jobs = re.search(r"(Queued|Running|Begun):[1-9]", queue.get("state_count", ""))
    return takes_jobs or bool(has_jobs)


def _reach(hosts: Sequence[OpenPbsHost], queue: PbsRecord, scheduler: PbsRecord) -> set[str]:
    """Sites also tie a queue to hosts by a label in its `default_chunk`."""
    labels = [
        (resource, value)
        for resource, value in section(queue, "default_chunk").items()
        if amount(value) is None and is_matched(scheduler, resource, value)
    ]
    return {host.name for host in hosts if all(host.has_label(*label) for label in labels)}


def _rivals(
    queues: Mapping[str, PbsRecord], server: PbsRecord, scheduler: PbsRecord
) -> Iterator[tuple[str, str, str]]:
    """The pairs of queues in which a job of the first may preempt one of the second, and why."""
    levels = words(scheduler.get("preempt_prio", "express_queue, normal_jobs"))
    conditions = {condition for level in levels for condition in level.split("+")}
    ranks = {name: _rank(queue, scheduler, conditions) for name, queue in queues.items()}
    # Without the file there is no telling, but nobody adds that level for nothing.
    fair_share = _is_on(scheduler, "fair_share", default="resources" not in scheduler)
    for high, low in product(queues, repeat=2):
        if not _may_target(queues[high], server, low):
            continue
        level = None
        if "fairshare" in conditions and fair_share:
            level = "fairshare"
        elif "server_softlimits" in conditions and _has_soft_limit(server):
            level = "server_softlimits"
        elif "queue_softlimits" in conditions and _has_soft_limit(queues[low]):
            level = "queue_softlimits"
        if level:
            way_out = "take that out of preempt_prio"
            yield high, low, _cause(f"jobs preempt others by {level}", way_out)
        elif _outranks(ranks[high], ranks[low], levels):
            way_out = f"give {high} nodes of its own, or turn preemptive_sched off"
            yield high, low, _cause(f"jobs in queue {high} preempt those in {low}", way_out)


def _cause(harm: str, way_out: str) -> str:
    return f"{harm} instead of waiting for a boot. To save power, {way_out}"


def _rank(queue: PbsRecord, scheduler: PbsRecord, conditions: set[str]) -> Optional[float]:
    """The priority of an express queue, or None for a normal one."""
    priority = amount(queue.get("Priority", "0")) or 0
    least = amount(scheduler.get("preempt_queue_prio", "150")) or 0
    return priority if "express_queue" in conditions and priority >= least else None


def _outranks(high: Optional[float], low: Optional[float], levels: list[str]) -> bool:
    if high is not None and low is not None:
        return high > low
    order = [level for level in levels if level in ("express_queue", "normal_jobs")]
    if order == ["normal_jobs", "express_queue"]:
        return low is not None
    return high is not None


def _has_soft_limit(settings: PbsRecord) -> bool:
    return any(key.startswith("max_") and "_soft" in key for key in settings)


def _may_target(queue: PbsRecord, server: PbsRecord, victim: str) -> bool:
    key = "resources_default.preempt_targets"
    targets = [target.strip().lower() for target in queue.get(key, server.get(key, "")).split(",")]
    if all(target == "none" or target.startswith("queue=") for target in targets):
        return f"queue={victim.lower()}" in targets
    return True
