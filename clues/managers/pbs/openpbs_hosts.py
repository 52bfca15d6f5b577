"""OpenPBS: nodeinfo."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Optional

from clues.managers.pbs.demand import private
from clues.managers.pbs.formats import amount, exec_hosts, section, short, true, word
from clues.managers.pbs.marks import without_mark
from clues.managers.pbs.openpbs_drains import read_and_mend_hosts
from clues.managers.pbs.openpbs_preemption import needed_hosts
from clues.managers.pbs.openpbs_server import (
    FULL,
    MARK_RESOURCE,
    NOT_OURS,
    PROVISIONING,
    OpenPbsHost,
    epoch,
    hosts_by_queue,
    keyword,
    read_jobs,
    read_queues,
    read_schedulers,
    read_server,
    resource_name,
    states_of,
)
from clues.managers.plugin_io import node_line, offline_fields, private_lines, sentence

KEEP_ALIVE = "keep_alive"

_ON_NODES = ("R", "E", "S", "U")
_SILENT = {"down", "state-unknown", "stale"}
_KNOWN = {"free", "offline", "sleep", *FULL, *PROVISIONING, *NOT_OURS, *_SILENT}
_NOT_ATTRIBUTES = {"host", "vnode", MARK_RESOURCE, "drained", "started", "wanted", "off_when_idle"}


def nodeinfo(_: Sequence[str]) -> Iterator[str]:
    server = read_server()
    hosts, queues = read_and_mend_hosts(server), read_queues()
    usable = hosts_by_queue(hosts, queues)
    needed = needed_hosts(usable, queues, server, read_schedulers())
    queues_of: dict[str, list[str]] = {host.name: [] for host in hosts}
    for queue, members in usable.items():
        for host in members:
            queues_of[host.name].append(queue)
    # A suspended job has given its resources back, so only the queue is sure to show it.
    looks_empty = any(not (host.down or host.in_use) for host in hosts)
    jobs = read_jobs().values() if looks_empty else ()
    held = {
        name for job in jobs if job.get("job_state") in _ON_NODES for name, _ in exec_hosts(job)
    }
    yield from private_lines(*private(server))
    for host in hosts:
        has_jobs = bool(host.values("jobs")) or short(host.name) in held
        yield _host_line(host, queues_of[host.name], has_jobs, needed.get(host.name, ""))


def _host_line(host: OpenPbsHost, queues: list[str], has_jobs: bool, needed_on: str) -> str:
    attributes: dict[str, object] = {}
    keywords: set[str] = set()
    total: dict[str, float] = {}
    free: dict[str, float] = {}
    # A reservation takes its share of a host that is off too, and must not keep it from booting.
    unused = host.down and not has_jobs and bool(host.values("resv"))
    if unused and "resv-exclusive" in host.states:
        queues = []  # no other job may boot it
    for vnode in host.live:
        full = states_of(vnode) & (FULL | PROVISIONING)
        for resource, text in section(vnode, "resources_available").items():
            name, size = resource_name(resource), amount(text)
            if resource in _NOT_ATTRIBUTES or text.startswith("@"):  # @: another vnode's
                continue
            if size is None:
                attributes.setdefault(name, text)
                keywords.update(keyword(resource, item) for item in text.split(","))
                continue
            used = size if full else amount(vnode.get(f"resources_assigned.{resource}", "")) or 0
            attributes[name] = total[name] = total.get(name, 0) + size
            free[name] = free.get(name, 0) + max(0.0, size if unused else size - used)
    # A host that has never started has no size. One slot lets a job that names it boot it.
    slots, free_slots = total.pop("ncpus", 1.0), free.pop("ncpus", 1.0)
    if (has_jobs or host.in_use) and not unused and free_slots == slots:
        free_slots = max(0.0, slots - 1)
    held_on = host.values("resv") or any(
        map(true, host.values(f"resources_available.{KEEP_ALIVE}"))
    )
    is_idle = free_slots == slots and not host.down
    fields = {
        **attributes,
        "total_slots": slots,
        "free_slots": free_slots,
        "hostname": word(short(host.name)),
        "queues": sorted(map(word, queues)),
        "keywords": sorted(keywords),
        **{f"total_{name}": size for name, size in total.items()},
        **{f"free_{name}": size for name, size in free.items()},
        "off_when_idle": "n" if held_on else None,
        "held_by": _why_offline(host) if host.closed_by_others else None,
        "needed_on": needed_on,
        "drained": host.drained_by_us,
        "started": _started(host),
        "last_busy": _latest(host, "last_used_time") if is_idle else None,
    }
    if host.closed_by_others:
        open_vnode = any(not states_of(each) & {"offline", *NOT_OURS} for each in host.live)
        in_part = "not all of its vnodes are offline" if open_vnode else ""
        fields.update(offline_fields(not host.states & _SILENT, in_part))
    return node_line(host.name, _state(host, free_slots), fields)


def _why_offline(host: OpenPbsHost) -> str:
    states = ",".join(sorted(host.states))
    return sentence(without_mark(host.comment)) or f"its state is {states}, with no comment"


def _started(host: OpenPbsHost) -> Optional[int]:
    """The server takes a minute to notice a power cut, and shows no start time of a MoM.

    But a MoM that registers changes the state of its vnodes for a moment, which nothing else does
    to a drained and empty host that still looks up.
    """
    return None if host.states & _SILENT else _latest(host, "last_state_change_time")


def _latest(host: OpenPbsHost, attribute: str) -> Optional[int]:
    try:
        return max(map(epoch, host.values(attribute)))
    except ValueError:
        return None


def _state(host: OpenPbsHost, free_slots: float) -> str:
    if host.closed_by_others:
        return "offline"
    if host.states - _KNOWN:
        return "unknown"
    if host.states & PROVISIONING:
        return "busy"
    if host.down:
        return "down"
    if host.states & _SILENT:
        return "unknown"
    return "free" if free_slots else "busy"
