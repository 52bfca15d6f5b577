"""nodeinfo."""

from __future__ import annotations

import os
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, Optional

from clues.base.nodelist import expand
from clues.managers.memory import remembered
from clues.managers.plugin_io import NOT_SET_UP, offline_fields, private_lines
from clues.managers.slurm import admins_reasons, health_check, needed_on, node_order, reboots
from clues.managers.slurm.commands import CELL, given, slurm, squeue
from clues.managers.slurm.exclusions import kept_on
from clues.managers.slurm.node import Recent, Sleepers, SlurmNode
from clues.managers.slurm.offers import line_of
from clues.managers.slurm.power_saving import Asleep, power_saving
from clues.managers.slurm.preemption import preempting_nodes
from clues.managers.slurm.site import SlurmSite

# What the scripts tell each other, in `remembered(NOTES)`:
#   any_hidden  whether some node is hidden
#   asleep      the time, and the nodes that were then asleep and open to jobs
#   given_up    the time, and the hidden nodes that were then DOWN
#   woken       the time, and the hidden nodes that resume was then waking
#   suspended   the nodes of suspended jobs, as jobinfo last saw them
#   unlaunched  each job that Slurm will never launch, as an `unlaunched.Unlaunched`
#   interactive the started jobs that are known to have no batch script
#   queued      whether any job then wanted nodes
#   drained     set by drain, so that the next nodeinfo looks at the queue for itself
#   shown_at    when sleeping nodes were last offered to jobs afresh
NOTES = "notes"
# And in `remembered(SLEEPERS)`:
#   seen        each node that was down or had our drain, as a `reboots.Sleeper`
#   seen_at     when that was
#   opened      when our drain was lifted from each node that boots without it, and if it was down
SLEEPERS = "sleepers"
_LATEST = 60  # seconds by which a poll may be late, and still have watched the nodes
_OFFER_LIFE = 60  # seconds
_RECENT = 60  # seconds


def read_nodes(mode: Asleep, names: Optional[Collection[str]] = None) -> list[SlurmNode]:
    with remembered(NOTES) as notes:
        recent = Recent(*(_if_recent(notes, key) for key in ("asleep", "woken", "given_up")))
    with remembered(SLEEPERS) as known:
        seen = {name: reboots.Sleeper(*each) for name, each in known.get("seen", {}).items()}
        interval = float(os.environ.get("CLUES_POLL_INTERVAL", "0"))
        watched = abs(time.time() - known.get("seen_at", 0)) < interval + _LATEST
        opened = {name: was_down for name, (_, was_down) in known.get("opened", {}).items()}
        sleepers = Sleepers(seen, watched, opened)
    output = slurm("scontrol", "--all", "--details", "show", "node")
    records = (text.partition(" ") for text in f"\n{output}".split("\nNodeName=")[1:])
    wanted = None if names is None else set(names)
    return [
        SlurmNode(name, rest, mode, recent, sleepers)
        for name, _, rest in records
        if wanted is None or name in wanted
    ]


def _if_recent(notes: Mapping[str, Any], key: str) -> set[str]:
    noted_at, names = notes.get(key, (0, ()))
    return set(names) if abs(time.time() - noted_at) < _RECENT else set()


def _note_sleepers(nodes: Sequence[SlurmNode], read_at: float) -> None:
    with remembered(SLEEPERS) as known:
        known["seen"] = {node.name: sleeper for node in nodes if (sleeper := node.as_sleeper)}
        known["seen_at"] = read_at // (_LATEST / 4) * (_LATEST / 4)  # to save writes
        # A boot is over once the node is in service, or someone else has it.
        silent = (n.name for n in nodes if n.opened and n.flags & {"NOT_RESPONDING", "UNKNOWN"})
        waiting = {*known["seen"], *silent}
        opened = known.get("opened", {}).items()
        known["opened"] = {
            name: was for name, was in opened if name in waiting or was[0] >= read_at
        }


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
    nodes = read_nodes(Asleep.SCHEDULABLE, names)
    return {node.name for node in nodes if "POWERING_UP" in node.flags} - in_use


def nodeinfo(_: Sequence[str] = ()) -> Iterator[str]:
    site = SlurmSite()
    saving = power_saving(site)
    nodes = [node for node in read_nodes(saving.asleep) if "State" in node.fields]
    admins_reasons.put_back(nodes)
    _note_sleepers(nodes, site.now)
    with remembered(NOTES) as notes:
        notes["any_hidden"] = any(node.hidden for node in nodes)
        # The time is rounded down, so that the notes are not written anew at every poll.
        noted_at = time.time() // (_RECENT / 3) * (_RECENT / 3)
        lists = {
            "asleep": [node.name for node in nodes if node.sleeps_in_sight or node.started_asleep],
            "given_up": [node.name for node in nodes if node.hidden and "DOWN" in node.flags],
        }
        for key, names in lists.items():
            notes[key] = [noted_at, names] if names and saving.schedulable else [0, []]
        just_drained = notes.pop("drained", False)
    # Loading the queue is what costs slurmctld most, so jobinfo's last look at it is used where a
    # mistake can only begin a shutdown: `drain` looks again, and so does the read after it.
    # A hidden node that looks empty may be about to get a maintenance command.
    seems_free = any(node.hidden and node.state == "free" and not node.occupied for node in nodes)
    if saving.schedulable and "suspended" in notes and not (just_drained or seems_free):
        in_use = set(notes["suspended"])
    else:
        in_use = set() if all(node.occupied for node in nodes) else nodes_with_jobs()
    excluded, maintained = kept_on(site, nodes), site.held_now("MAINT")
    preempting, unlaunched = set(), set()
    needed, open_at_boot = {}, 0
    if saving.drained_by_choice:
        needed, open_at_boot = needed_on.while_drained(site, nodes), health_check.open_at_boot(site)
    if saving.schedulable:
        needed = node_order.kept_on_for_weight(site, nodes)
        preempting, unlaunched = preempting_nodes(site), _one_node_of_each_unlaunched(notes, nodes)
    # A faulty order can get a job preempted only while there is one.
    reorder = node_order.is_faulty(site) and any(n.name in preempting for n in nodes if n.occupied)
    if saving.not_set_up:
        yield NOT_SET_UP + saving.not_set_up
    yield from private_lines(*site.private)
    for node in nodes:
        more = _staying_on(node, excluded.get(node.name, ""), node.name in maintained)
        more["open_at_boot"] = open_at_boot or None
        if not node.closed_by_others:
            more["needed_on"] = needed.get(node.name)
        if node.closed_by_others:
            more["held_by"] = node.held_by
            more.update(offline_fields(node.responding, node.still_in_use))
        elif saving.schedulable:
            more.update(_sleeping(node, notes, reorder), unlaunched=node.name in unlaunched)
            if node.name in preempting:
                more.update(preempts=True, shutdown_time=site.suspend_timeout)
        yield line_of(site, node, node.occupied or node.name in in_use, more)


def _staying_on(node: SlurmNode, excluded_by: str, maintained: bool) -> dict[str, object]:
    # A node in no partition, such as a login node, takes no job and serves some other purpose.
    if not node.field("Partitions"):
        excluded_by = "it is in no partition"
    elif maintained or "MAINTENANCE" in node.flags:
        excluded_by = "it is under maintenance"
    return {"off_when_idle": "n", "held_by": excluded_by} if excluded_by else {}


def _one_node_of_each_unlaunched(notes: Mapping[str, Any], nodes: Sequence[SlurmNode]) -> set[str]:
    """One is enough to have `relaunch` run, and then no two runs of it race for a job."""
    ours = {node.name for node in nodes if node.state not in ("offline", "unknown")}
    # A job that is requeued before the boot has ended would only be suspended in the same way.
    booting = {node.name for node in nodes if "POWERING_UP" in node.flags}
    jobs = (expand(listed) for listed, *_, held in notes.get("unlaunched", {}).values() if not held)
    return {min(ours.intersection(job), default="") for job in jobs if booting.isdisjoint(job)}


def _sleeping(node: SlurmNode, notes: Mapping[str, Any], reorder: bool) -> dict[str, object]:
    # When it is reconfigured, 26.05 makes sleeping nodes UNKNOWN and stops offering them to jobs.
    # 22.05 does the same to those that are NOT_RESPONDING, as a resume leaves them, and shows no
    # sign of it. So while jobs wait, those are offered afresh now and then.
    # A reconfigure undoes `node_order.splits` as silently.
    in_doubt = reorder or (notes.get("queued") and "NOT_RESPONDING" in node.flags)
    due = in_doubt and abs(time.time() - notes.get("shown_at", 0)) > _OFFER_LIFE
    lapsed = node.flags & {"POWERING_DOWN", "UNKNOWN"} or due
    return {
        "wanted": "POWERING_UP" in node.flags,
        "hidden": node.hidden,
        "unoffered": node.sleeps_in_sight and bool(lapsed),
    }
