"""OpenPBS: nodeinfo, drain and resume.

A drain is marked twice. The comment shows when an admin has taken it over, but the server
forgets comments when it restarts; a resource of our own survives that.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from clues.managers.memory import remembered
from clues.managers.pbs.formats import (
    PbsRecord,
    amount,
    exec_hosts,
    query,
    section,
    short,
    true,
    word,
)
from clues.managers.pbs.marks import has_mark, with_mark, without_mark, write_notes
from clues.managers.plugin_io import CommandError, node_line, run

MARK_RESOURCE = "clues_mark"
KEEP_ALIVE = "keep_alive"
RESERVATION_QUEUE = re.compile(r"[RSM]\d+")

_ON_NODES = ("R", "E", "S", "U")
_FULL = {"job-busy", "job-exclusive", "job-sharing", "resv-exclusive", "busy"}
_PROVISIONING = {"provisioning", "wait-provisioning"}
_NOT_OURS = {"maintenance", "unresolvable"}
_SILENT = {"down", "state-unknown", "stale"}
_KNOWN = {"free", "offline", "sleep", *_FULL, *_PROVISIONING, *_NOT_OURS, *_SILENT}
_NOT_ATTRIBUTES = {"host", "vnode", MARK_RESOURCE, "drained", "started", "wanted", "off_when_idle"}


def resource_name(name: str) -> str:
    return "gpus" if name == "ngpus" else re.sub(r"[^A-Za-z0-9_]", "_", name)


def keyword(resource: str, value: str) -> str:
    return word(resource if value.lower() == "true" else f"{resource}:{value}")


def _states(vnode: PbsRecord) -> set[str]:
    return set(vnode.get("state", "").lower().replace(" ", "").split(","))


@dataclass
class OpenPbsHost:
    name: str
    vnodes: dict[str, PbsRecord] = field(default_factory=dict)

    @property
    def live(self) -> list[PbsRecord]:
        """The host's vnodes, without the stale ones, which it no longer has."""
        vnodes = list(self.vnodes.values())
        return [vnode for vnode in vnodes if "stale" not in _states(vnode)] or vnodes

    @property
    def states(self) -> set[str]:
        return set().union(*map(_states, self.live))

    def values(self, key: str) -> list[str]:
        return [vnode[key] for vnode in self.live if vnode.get(key)]

    @property
    def comments(self) -> list[str]:
        """The comments on its vnodes, without those that the server wrote itself."""
        return [text for text in self.values("comment") if not text.startswith("node down")]

    @property
    def comment(self) -> str:
        return next(iter(self.comments), "")

    @property
    def has_mark_resource(self) -> bool:
        return bool(self.values(f"resources_available.{MARK_RESOURCE}"))

    @property
    def drained_by_us(self) -> bool:
        return (
            all("offline" in _states(vnode) for vnode in self.live)
            and all(map(has_mark, self.comments))
            and bool(self.comments or self.has_mark_resource)
        )

    @property
    def closed_by_others(self) -> bool:
        return bool(
            self.states & (_NOT_OURS if self.drained_by_us else {"offline", "sleep", *_NOT_OURS})
        )

    @property
    def down(self) -> bool:
        return all(_states(vnode) & {"down", "stale", "sleep"} for vnode in self.live)

    @property
    def in_use(self) -> bool:
        return bool(self.values("jobs") or self.states & (_FULL | _PROVISIONING))

    @property
    def stale_mark(self) -> bool:
        return not self.drained_by_us and (self.has_mark_resource or self.stale_comment)

    @property
    def stale_comment(self) -> bool:
        return "offline" not in self.states and has_mark(self.comment)


def read_hosts() -> dict[str, OpenPbsHost]:
    hosts: dict[str, OpenPbsHost] = {}
    for name, vnode in query("", "pbsnodes", "-av").items():
        if vnode:
            host = vnode.get("resources_available.host", name)
            hosts.setdefault(host, OpenPbsHost(host)).vnodes[name] = vnode
    return hosts


def read_queues() -> dict[str, PbsRecord]:
    return query("Queue:", "qstat", "-Qf")


def read_server() -> PbsRecord:
    return next(iter(query("Server:", "qstat", "-Bf").values()), {})


def read_jobs() -> dict[str, PbsRecord]:
    # The JSON form can be broken by one job's name or variables; this one cannot.
    return query("Job Id:", "qstat", "-f", "-w")


def nodeinfo(_: Sequence[str]) -> Iterator[str]:
    hosts = read_hosts().values()
    if any(host.stale_mark for host in hosts):
        with suppress(CommandError):
            _remove_stale_marks()
    bound = {queue for host in hosts for queue in host.values("queue")}
    open_queues = [
        name
        for name, queue in read_queues().items()
        if queue.get("queue_type") == "Execution"
        and name not in bound
        and not RESERVATION_QUEUE.fullmatch(name)
    ]
    # A suspended job has given its resources back, so only the queue is sure to show it.
    looks_empty = any(not (host.down or host.in_use or host.closed_by_others) for host in hosts)
    jobs = read_jobs().values() if looks_empty else ()
    held = {
        name for job in jobs if job.get("job_state") in _ON_NODES for name, _ in exec_hosts(job)
    }
    for host in hosts:
        yield _host_line(host, open_queues, host.in_use or short(host.name) in held)


def _host_line(host: OpenPbsHost, open_queues: list[str], in_use: bool) -> str:
    attributes: dict[str, object] = {}
    keywords: set[str] = set()
    total: dict[str, float] = {}
    free: dict[str, float] = {}
    queues: set[str] = set()
    for vnode in host.live:
        queues.update([vnode["queue"]] if vnode.get("queue") else open_queues)
        full = _states(vnode) & (_FULL | _PROVISIONING)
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
            free[name] = free.get(name, 0) + max(0.0, size - used)
    # A host that has never started has no size. One slot lets a job that names it boot it.
    slots, free_slots = total.pop("ncpus", 1.0), free.pop("ncpus", 1.0)
    if in_use and free_slots == slots:
        free_slots = max(0.0, slots - 1)
    held_on = host.values("resv") or any(
        map(true, host.values(f"resources_available.{KEEP_ALIVE}"))
    )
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
        "drained": host.drained_by_us,
    }
    return node_line(host.name, _state(host, free_slots), fields)


def _state(host: OpenPbsHost, free_slots: float) -> str:
    if host.closed_by_others:
        return "offline"
    if host.states - _KNOWN:
        return "unknown"
    if host.states & _PROVISIONING:
        return "busy"
    if host.down:
        return "down"
    if host.states & {"sleep", *_SILENT}:
        return "unknown"
    return "free" if free_slots else "busy"


def drain(names: Sequence[str]) -> None:
    with remembered("marks"):
        hosts = [
            host
            for host in _named(names)
            # Taking a node offline would degrade the reservation that it holds.
            if not (host.drained_by_us or host.closed_by_others)
            and (host.down or not host.values("resv"))
        ]
        try:
            _set_mark_resource(hosts, True)
        except CommandError:
            # If this fails because the resource exists, the retry below reports the real error.
            with suppress(CommandError):
                run("qmgr", "-c", f"create resource {MARK_RESOURCE} type=string,flag=h")
            _set_mark_resource(hosts, True)
        write_notes("-o -C", {host.name: with_mark(host.comment) for host in hosts})


def resume(names: Sequence[str]) -> None:
    with remembered("marks"):
        named = _named(names)
        hosts = [host for host in named if host.drained_by_us]
        write_notes("-r -C", {host.name: without_mark(host.comment) for host in hosts})
        _set_mark_resource([host for host in hosts if host.has_mark_resource], False)
    # Resuming a node does not start a scheduling cycle. Setting `scheduling` does, but it would
    # also undo an admin's pause, so it is set only if it is true already.
    if not all(host.closed_by_others for host in named) and true(read_server().get("scheduling")):
        run("qmgr", "-c", "set server scheduling=true")


def _remove_stale_marks() -> None:
    """Removes our marks from hosts whose drain an admin has lifted or taken over.

    Otherwise a later drain by the admin would look like ours.
    """
    with remembered("marks"):
        hosts = [host for host in read_hosts().values() if host.stale_mark]
        _set_mark_resource([host for host in hosts if host.has_mark_resource], False)
        write_notes("-C", {h.name: without_mark(h.comment) for h in hosts if h.stale_comment})


def _named(names: Sequence[str]) -> list[OpenPbsHost]:
    hosts = read_hosts()
    return [hosts[name] for name in names if name in hosts]


def _set_mark_resource(hosts: Iterable[OpenPbsHost], present: bool) -> None:
    key = f"resources_available.{MARK_RESOURCE}"
    for host in hosts:
        for name, vnode in host.vnodes.items():
            if present and vnode is host.live[0]:
                run("qmgr", "-c", f"set node {name} {key}=drained")
            elif not present and key in vnode:
                run("qmgr", "-c", f"unset node {name} {key}")
