"""Torque: nodeinfo, drain, resume and schedule. A node's note is the mark."""

from __future__ import annotations

import html
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Optional

from clues.managers.memory import remembered
from clues.managers.pbs.demand import private
from clues.managers.pbs.formats import (
    PbsRecord,
    exec_hosts,
    mebibytes,
    query,
    short,
    text_of,
    true,
    unreadable,
    word,
)
from clues.managers.pbs.marks import has_mark, with_mark, without_mark, write_notes
from clues.managers.pbs.server_log import taken_over
from clues.managers.plugin_io import (
    MARK,
    CommandError,
    found_marks,
    node_line,
    offline_fields,
    private_lines,
    run,
    sentence,
)
from clues.managers.ranges import count_indices

# MiB offered by a node that has never been seen up, so that any job may boot it and find out.
UNKNOWN_MEMORY = 2.0**30

_FULL = {"job-exclusive", "job-sharing", "busy", "reserve"}
_KNOWN = {"free", "offline", "down", "state-unknown", "mom-list-not-sent", *_FULL}
_PREEMPT_FLAGS = ("PREEMPTOR", "PREEMPTEE")
_TIME_SHARED = (
    "jobs crowd onto the time-shared nodes that are up instead of waiting for a boot. "
    "To save power, set their ntype to cluster"
)
_DOCUMENT = re.compile(r"(<\?xml[^>]*>\s*)?(<Data>.*</Data>|<Data\s*/>)?", re.DOTALL)
_LEAF = re.compile(r"<(\w+)>([^<]*)</\1>")
_RESOURCES = re.compile(r"<Resource_List>(.*?)</Resource_List>", re.DOTALL)


def query_xml(tag: str, key: str, *command: str) -> dict[str, PbsRecord]:
    """Records by their `key`. No XML parser is used, since one job's bytes would stop it."""
    text = run(*command).strip()
    if not _DOCUMENT.fullmatch(text):
        raise unreadable(command, text)
    records = {}
    for element in text.split(f"<{tag}>")[1:]:
        record = _leaves(element)
        if resources := _RESOURCES.search(element):
            record.update((f"Resource_List.{k}", v) for k, v in _leaves(resources[1]).items())
        if key in record:
            records[record[key]] = record
    return records


def _leaves(text: str) -> PbsRecord:
    return {tag: html.unescape(value.strip()) for tag, value in reversed(_LEAF.findall(text))}


def _listed_jobs() -> dict[str, PbsRecord]:
    """Completed jobs stay in the listing for `keep_completed` seconds."""
    return query_xml("Job", "Job_Id", "qstat", "-t", "-x")


def read_jobs() -> dict[str, PbsRecord]:
    return {name: job for name, job in _listed_jobs().items() if job.get("job_state") != "C"}


def _last_completed(jobs: Iterable[PbsRecord]) -> dict[str, int]:
    """By host, when the last of its completed jobs ended."""
    last: dict[str, int] = {}
    for job in jobs:
        if job.get("job_state") == "C" and job.get("comp_time", "").isdecimal():
            for host, _ in exec_hosts(job):
                last[host] = max(last.get(host, 0), int(job["comp_time"]))
    return last


class TorqueNode(NamedTuple):
    name: str
    record: PbsRecord
    taken_over: bool = False  # it bears our note, but an admin has set it offline again

    @property
    def states(self) -> set[str]:
        return set(self.record.get("state", "").lower().split(","))

    @property
    def note(self) -> str:
        return self.record.get("note", "")

    @property
    def properties(self) -> list[str]:
        return [word(name) for name in self.record.get("properties", "").split(",") if name]

    @property
    def kind(self) -> str:
        return " ".join([self.record.get("np", ""), *self.properties])

    @property
    def drained_by_us(self) -> bool:
        return "offline" in self.states and has_mark(self.note) and not self.taken_over

    @property
    def closed_by_others(self) -> bool:
        """Taken offline by someone else, or put to sleep by Torque's own power management."""
        asleep = self.record.get("power_state", "Running") != "Running"
        return asleep or ("offline" in self.states and not self.drained_by_us)

    @property
    def stale_mark(self) -> bool:
        return has_mark(self.note) and not self.drained_by_us


def read_nodes() -> list[TorqueNode]:
    return [TorqueNode(*node) for node in query_xml("Node", "name", "pbsnodes", "-x").items()]


def _read_nodes_and_log() -> list[TorqueNode]:
    nodes = read_nodes()
    drained = {node.name: [node.name] for node in nodes if node.drained_by_us}
    theirs = taken_over(torque_home(), drained, f"note = {MARK}")
    return [node._replace(taken_over=node.name in theirs) for node in nodes]


def nodeinfo(_: Sequence[str]) -> Iterator[str]:
    nodes = _read_nodes_and_log()
    if any(node.stale_mark for node in nodes):
        # An admin has lifted our drain or taken it over. With our note, theirs looks like ours.
        with suppress(CommandError), remembered("marks"):
            stale = [node for node in _read_nodes_and_log() if node.stale_mark]
            write_notes("-N", {node.name: without_mark(node.note) for node in stale})
    jobs = _listed_jobs().values()
    memory, used, completed = _memory(nodes), _used(jobs), _last_completed(jobs)
    preemption = _preemption()
    yield from private_lines(*private(_read_server()))
    for node in nodes:
        needed_on = _TIME_SHARED if node.record.get("ntype") == "time-shared" else preemption
        try:
            in_use = used.get(short(node.name), Counter())
            last_busy = None if in_use else completed.get(short(node.name))
            yield _node_line(node, memory[node.name], in_use, needed_on, last_busy)
        except ValueError:
            yield node_line(node.name, "unknown", {})


def _read_server() -> PbsRecord:
    """Empty if it cannot be read. The nodes can still be managed, and jobs count as private."""
    try:
        return next(iter(query("Server:", "qstat", "-B", "-f").values()), {})
    except CommandError:
        return {}


def _preemption() -> str:
    """Why all nodes must stay on, if so. Torque preempts nothing itself, but Maui and Moab can."""
    maui = os.environ.get("MAUIHOMEDIR")
    moab = os.environ.get("MOABHOMEDIR", "/opt/moab")
    homes = [maui] if maui else ["/usr/local/maui", "/var/spool/maui"]
    files = [Path(home, "maui.cfg") for home in homes]
    for file in [*files, Path(moab, "etc/moab.cfg"), Path(moab, "moab.cfg")]:
        settings = re.sub(r"#.*", "", text_of(file))
        if all(re.search(rf"(?i)FLAGS\b.*\b{flag}\b", settings) for flag in _PREEMPT_FLAGS):
            return (
                f"{file} lets a PREEMPTOR job displace another instead of waiting for a boot. "
                "To save power, remove that flag"
            )
    return ""


def torque_home() -> Path:
    return Path(os.environ.get("PBS_SERVER_HOME", "/var/spool/torque"))


def _memory(nodes: Sequence[TorqueNode]) -> dict[str, float]:
    """The memory of each node, in MiB.

    A node that is down reports none, so its last known value is used, or else that of a node with
    the same slots and properties.
    """
    with remembered("memory") as known:
        for node in nodes:
            if found := re.search(r"\bphysmem=(\d+[kmg]b)", node.record.get("status", "")):
                known[node.name] = int(mebibytes(found[1]))
        by_kind = {node.kind: known[node.name] for node in nodes if node.name in known}
        return {n.name: known.get(n.name, by_kind.get(n.kind, UNKNOWN_MEMORY)) for n in nodes}


def _used(jobs: Iterable[PbsRecord]) -> dict[str, Counter[str]]:
    """What the jobs on each node asked for, since pbsnodes shows only their slots."""
    used: dict[str, Counter[str]] = {}
    for job in jobs:
        if job.get("job_state") not in ("R", "E", "S"):
            continue
        places = [(host, max(1, count_indices(slots))) for host, slots in exec_hosts(job)]
        each = 0.0
        with suppress(ValueError, ArithmeticError):
            each = memory_per_slot(job, sum(slots for _, slots in places))
        for host, slots in places:
            used.setdefault(host, Counter()).update(jobs=1, mem=int(each * slots))
        for host, gpus in re.findall(r"([^+]+)-gpu/([^+]+)", job.get("exec_gpus", "")):
            used.setdefault(short(host), Counter()).update(gpus=count_indices(gpus))
    return used


def memory_per_slot(job: PbsRecord, slots: int) -> float:
    """MiB. `mem` is for the whole job and `pmem` for each process."""
    whole, each = (mebibytes(job.get(f"Resource_List.{key}", "0")) for key in ("mem", "pmem"))
    return max(whole / slots, each)


def _node_line(
    node: TorqueNode, memory: float, used: Counter[str], needed_on: str, last_busy: Optional[int]
) -> str:
    slots, gpus = int(node.record.get("np", 1)), int(node.record.get("gpus", 0))
    # In `1/136.s,0,3/138.s`, job 138 has slots 0 and 3.
    listed = node.record.get("jobs", "")
    taken = count_indices(re.sub(r"/[^,]*", "", listed))
    if listed or used:
        taken = max(taken, 1)
    free = 0 if node.states & _FULL else max(0, slots - taken)
    if node.closed_by_others:
        state = "offline"
    elif "down" in node.states and node.states <= _KNOWN:
        state = "down"
    elif "state-unknown" in node.states or node.states - _KNOWN:
        state = "unknown"
    else:
        state = "free" if free else "busy"
    fields: dict[str, object] = {
        "total_slots": slots,
        "free_slots": free,
        "last_busy": last_busy,
        "hostname": word(short(node.name)),
        "keywords": node.properties,
        "total_mem": memory,
        "free_mem": max(0, memory - used["mem"]),
        "total_gpus": gpus or None,
        "free_gpus": max(0, gpus - used["gpus"]) if gpus else None,
        "held_by": _why_offline(node) if node.closed_by_others else None,
        "needed_on": needed_on,
        "drained": node.drained_by_us,
    }
    if node.closed_by_others:
        fields.update(offline_fields(not node.states & {"down", "state-unknown"}))
    return node_line(node.name, state, fields)


def _why_offline(node: TorqueNode) -> str:
    if (power := node.record.get("power_state", "Running")) != "Running":
        return sentence(f"its power_state is {power}")
    return sentence(without_mark(node.note)) or "it is offline, with no note"


def drain(names: Sequence[str]) -> list[str]:
    with remembered("marks"):
        named = _named(names)
        nodes = [node for node in named if not (node.drained_by_us or node.closed_by_others)]
        write_notes("-o -N", {node.name: with_mark(node.note) for node in nodes})
    return found_marks(node.name for node in named if node.drained_by_us)


def resume(names: Sequence[str]) -> None:
    # Not -r, which here also marks the node as down.
    with remembered("marks"):
        write_notes(
            "-c -N", {n.name: without_mark(n.note) for n in _named(names) if n.drained_by_us}
        )


def schedule(_: Sequence[str]) -> None:
    # Setting `scheduling` starts a cycle, but would also undo an admin's pause.
    servers = query("Server:", "qstat", "-B", "-f").values()
    if any(true(server.get("scheduling")) for server in servers):
        run("qmgr", "-c", "set server scheduling=true")


def _named(names: Sequence[str]) -> list[TorqueNode]:
    wanted = set(names)
    return [node for node in _read_nodes_and_log() if node.name in wanted]
