"""nodeinfo: what Slurm's node states mean to us."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Collection, Iterator, Sequence
from typing import Optional

from clues.base.nodelist import expand
from clues.managers.plugin_io import MARK, node_line
from clues.managers.slurm.commands import CELL, given, integer, pairs, slurm, squeue
from clues.managers.slurm.resources import generic

PARTITION_KEYWORD = "partition:"

_BASES = {"IDLE", "MIXED", "ALLOCATED", "DOWN", "UNKNOWN"}
_ASLEEP = {"POWERING_DOWN", "POWERED_DOWN"}
_WITHHELD = {"FAIL", "INVALID_REG", "REBOOT_REQUESTED", "REBOOT_ISSUED", "EXTERNAL"}
_UNDERSTOOD = {
    *_BASES,
    *_ASLEEP,
    *("POWER_DOWN", "POWER_UP", "POWERING_UP", "DRAIN", "NOT_RESPONDING", "COMPLETING"),
    *("CLOUD", "DYNAMIC", "DYNAMIC_NORM", "DYNAMIC_FUTURE", "MAINTENANCE", "RESERVED"),
    *("PLANNED", "BLOCKED", "PERFCTRS"),
}
_SILENCE = ("Not responding", "ResumeTimeout reached")
_REBOOT = "Node unexpectedly rebooted"
# A resumed node answers a ping within this many seconds, even if pings to off nodes delay it.
_PING_TIME = 30

_FREE_TEXT = re.compile(r"\s(?:Reason|Comment|Extra)=")
_REASON = re.compile(r"\sReason=(.*?)(?: \[[^\s@\]]+@(\S+)\].*)?$", re.MULTILINE)


def schedulable() -> bool:
    return os.environ.get("CLUES_SLEEPING") == "schedulable"


class SlurmNode:
    def __init__(self, name: str, record: str) -> None:
        self.name = name
        self.fields = pairs(_FREE_TEXT.split(record, 1)[0])
        self.flags = set(self.field("State").split("+"))
        self.started = given(self.field("SlurmdStartTime"))
        self.has_comment = " Comment=" in record
        reason = _REASON.search(record)
        self.reason = reason[1] if reason else ""
        self.reason_time = integer(reason[2] or "") if reason else 0

    def field(self, key: str) -> str:
        return self.fields.get(key, "")

    def number(self, key: str) -> int:
        return integer(self.field(key))

    @property
    def drained_by_us(self) -> bool:
        """Whether it is drained or down with our reason. Slurm may add ` : Not responding`."""
        return bool(self.flags & {"DRAIN", "DOWN"}) and self.reason.partition(" : ")[0] == MARK

    @property
    def closed_by_others(self) -> bool:
        """Whether someone else has taken it out of service."""
        if self.flags & _WITHHELD:
            return True
        if self.drained_by_us or not self.flags & {"DRAIN", "DOWN"}:
            return False
        # Slurm holds a node that rebooted by itself for an admin to look at.
        gone = self.reason.startswith(_REBOOT) and "NOT_RESPONDING" in self.flags
        return "DRAIN" in self.flags or not (gone or self.reason.startswith(_SILENCE))

    @property
    def asleep(self) -> bool:
        """Whether Slurm has powered it down and would still give it jobs."""
        return bool(self.flags & _ASLEEP) and "DOWN" not in self.flags

    @property
    def drained(self) -> bool:
        """Whether `drain` has nothing left to do."""
        if self.closed_by_others:
            return False
        if not schedulable():
            return self.drained_by_us
        # An off node with our mark dates from the other mode, and Slurm would never call for it.
        return self.state != "down" if self.drained_by_us else self.asleep

    @property
    def occupied(self) -> bool:
        return bool(self.number("CPUAlloc") or self.flags & {"MIXED", "ALLOCATED", "COMPLETING"})

    @property
    def state(self) -> str:
        """The state for nodeinfo, except that a node that is up is `free` even if it is full."""
        if self.closed_by_others:
            return "offline"
        if self.flags - _UNDERSTOOD or not self.flags & _BASES:
            return "unknown"
        if self.flags & {"POWERED_DOWN", "POWERING_UP"}:
            return "down"
        if self.asleep and not schedulable():
            return "down"
        if "NOT_RESPONDING" in self.flags and not self._just_resumed:
            return "down"
        if "DOWN" in self.flags and not self.drained_by_us:
            return "down"
        if not self.started or "UNKNOWN" in self.flags:  # as all are when slurmctld restarts
            return "down" if self.drained_by_us or self.asleep else "unknown"
        # With ReturnToService below 2, a node that we booted stays DOWN until it is resumed.
        return "free"

    @property
    def _just_resumed(self) -> bool:
        """Whether NOT_RESPONDING is only the result of a recent resume.

        A resume clears the boot time, and sets that flag until the node answers a ping.
        """
        if given(self.field("BootTime")) or self.flags & {"DOWN", "DRAIN", *_ASLEEP}:
            return False
        return self.occupied or time.time() - self.number("LastBusyTime") < _PING_TIME


def read_nodes(names: Optional[Collection[str]] = None) -> list[SlurmNode]:
    output = slurm("scontrol", "--all", "--details", "show", "node")
    records = (text.partition(" ") for text in f"\n{output}".split("\nNodeName=")[1:])
    return [SlurmNode(name, rest) for name, _, rest in records if names is None or name in names]


def nodes_with_jobs() -> set[str]:
    """A node whose jobs are all suspended is IDLE, and only the queue shows them."""
    lists = set(squeue(["NodeList"], "--states=RUNNING,SUSPENDED,STOPPED,COMPLETING"))
    return {name for names in lists for name in expand(given(names))}


def awaited_and_empty(names: Collection[str]) -> set[str]:
    """Those of the nodes whose boot Slurm still waits for, and on which no job has started."""
    rows = squeue(["State", "NodeList"], "--states=RUNNING,SUSPENDED,STOPPED,COMPLETING")
    cells = (row.split(CELL) for row in rows)
    lists = {nodes for state, nodes in cells if state != "CONFIGURING"}
    in_use = {name for nodes in lists for name in expand(given(nodes))}
    # The nodes are read last: no job can start on one until Slurm has cleared this flag.
    return {node.name for node in read_nodes(set(names)) if "POWERING_UP" in node.flags} - in_use


def nodeinfo(_: Sequence[str] = ()) -> Iterator[str]:
    nodes = [node for node in read_nodes() if "State" in node.fields]
    in_use = set() if all(node.occupied for node in nodes) else nodes_with_jobs()
    return (_line(node, node.occupied or node.name in in_use) for node in nodes)


def _line(node: SlurmNode, has_job: bool) -> str:
    partitions = list(filter(None, node.field("Partitions").split(",")))
    # A node in no partition, such as a login node, takes no job and serves some other purpose.
    total = (node.number("CPUEfctv") or node.number("CPUTot")) if partitions else 0
    allocated = node.number("CPUAlloc")
    if has_job:
        allocated = max(allocated, 1)  # a suspended job has given its CPUs back
    free = max(0, total - allocated)
    if given(node.field("Owner")):  # held by a job with --exclusive=user
        free = 0
    threads = node.number("ThreadsPerCore") or 1
    features = filter(None, given(node.field("AvailableFeatures")).split(","))
    state, uses_power_save = node.state, schedulable()
    fields: dict[str, object] = {
        "total_slots": total,
        "free_slots": free,
        "queues": partitions,
        "keywords": [*features, *(PARTITION_KEYWORD + name for name in partitions)],
        "total_cores": max(1, total // threads),
        "free_cores": -(-free // threads),
        "total_mem": node.number("RealMemory") - node.number("MemSpecLimit"),
        "free_mem": node.number("RealMemory")
        - node.number("MemSpecLimit")
        - node.number("AllocMem"),
        "tmp_disk": node.number("TmpDisk") or None,
        "started": node.started,
        "drained": node.drained,
        "wanted": uses_power_save and not node.closed_by_others and "POWERING_UP" in node.flags,
        "off_when_idle": "n" if "MAINTENANCE" in node.flags or not partitions else None,
    }
    used = generic(node.field("GresUsed"))
    for name, amount in generic(node.field("Gres")).items():
        fields[f"total_{name}"], fields[f"free_{name}"] = amount, amount - used[name]
    full = not free and (total or has_job)
    return node_line(node.name, "busy" if state == "free" and full else state, fields)
