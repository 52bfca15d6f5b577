"""hide, show, requeue and cancel: which sleeping nodes Slurm may give to jobs."""

from __future__ import annotations

import time
from collections.abc import Collection, Sequence
from typing import NamedTuple

from clues.base.nodelist import expand
from clues.managers.each import for_each
from clues.managers.memory import remembered
from clues.managers.slurm.commands import CELL, given, integer, slurm, squeue
from clues.managers.slurm.drains import (
    hand_failed_to_nhc,
    hidden_reason,
    power_down,
    read_again,
    set_apart,
    undrain,
    update,
)
from clues.managers.slurm.node import HIDDEN, SlurmNode
from clues.managers.slurm.nodes import NOTES, read_nodes
from clues.managers.slurm.power_saving import Asleep
from clues.managers.slurm.site import SlurmSite

_QUICK_MOVES = 3


class _WaitingJob(NamedTuple):
    requeueable: bool
    restarts: int


def hide(names: Sequence[str]) -> None:
    reason = hidden_reason()  # first, so that no time passes between the last read and the drain
    nodes = [node for node in _ours(names) if not node.hidden]
    _drain(_withdraw([n for n in nodes if not (n.awaits_boot and n.occupied)]), reason)


def requeue(names: Sequence[str]) -> None:
    _move_jobs(names, cancel_the_rest=False)


def cancel(names: Sequence[str]) -> None:
    _move_jobs(names, cancel_the_rest=True)


def show(names: Sequence[str]) -> None:
    nodes = hand_failed_to_nhc(_ours(names))
    hidden = [node for node in nodes if node.hidden]
    # Unlike a resume, this leaves a node that is still powering down to go on doing so.
    resting = [n for n in hidden if "DOWN" not in n.flags and (n.asleep or n.awaits_boot)]
    update(resting, "state=undrain")
    others = [node for node in hidden if node not in resting]
    undrain([node for node in others if node.state == "free" or node.asleep or node.awaits_boot])
    power_down([n for n in others if n.state == "down" and not (n.asleep or n.awaits_boot)])
    _offer([node for node in nodes if node.sleeps_in_sight])


def _offer(nodes: Sequence[SlurmNode]) -> None:
    """For sleeping nodes that Slurm gives no job: `nodes._sleeping` says how that comes about."""
    update([node for node in nodes if "POWERING_DOWN" in node.flags], "state=resume")
    # Only by way of DOWN does an UNKNOWN node become IDLE without its slurmd.
    unknown = _withdraw([node for node in nodes if "UNKNOWN" in node.flags])
    unknown = [node for node in unknown if node.sleeps_in_sight]
    update(unknown, "state=down", f"reason={HIDDEN}")
    update(unknown, "state=resume")
    silent = [node for node in nodes if {"NOT_RESPONDING", "POWERED_DOWN", "IDLE"} <= node.flags]
    update(silent, "state=undrain")
    if nodes and (set_apart(SlurmSite(), nodes) or silent):
        with remembered(NOTES) as notes:
            notes["shown_at"] = time.time()


def _ours(names: Collection[str]) -> list[SlurmNode]:
    nodes = read_nodes(Asleep.SCHEDULABLE, names)
    return [node for node in nodes if node.state not in ("offline", "unknown")]


def _withdraw(nodes: Sequence[SlurmNode]) -> list[SlurmNode]:
    """Stop Slurm from giving the nodes that are not up to any more jobs, and read them again.

    A drain would do that too, but kills a job that has been given the node a moment before.
    """
    not_up = [node for node in nodes if node.asleep or node.awaits_boot]
    update(not_up, "state=noresp")
    return read_again(nodes) if not_up else list(nodes)


def _drain(nodes: Sequence[SlurmNode], reason: str = f"reason={HIDDEN}") -> None:
    safe = [n for n in nodes if not (n.closed_by_others or (n.awaits_boot and n.occupied))]
    update(safe, "state=drain", reason)


def _move_jobs(names: Sequence[str], cancel_the_rest: bool) -> None:
    """Only jobs that have not started. The nodes are closed first, or the jobs would return."""
    nodes = _withdraw(_ours(names))
    _drain([node for node in nodes if not node.hidden])
    failed = {node.name for node in nodes}
    waiting: dict[str, _WaitingJob] = {}
    columns = ["JobArrayID", "HetJobID", "BatchFlag", "Requeue", "RestartCnt", "NodeList"]
    for row in squeue(columns, "--states=CONFIGURING"):
        job, leader, batch, allowed, restarts, listed = row.split(CELL)
        if failed.intersection(expand(given(listed))):
            # The parts of a heterogeneous job go together.
            name = leader if leader.isdecimal() and leader != "0" else job
            waiting[name] = _WaitingJob(batch != "0" and allowed != "0", integer(restarts))
    chosen = [name for name, job in waiting.items() if job.requeueable or cancel_the_rest]
    try:
        for_each(chosen, lambda name: _move(name, waiting[name]))
    finally:
        _drain([node for node in read_again(nodes) if not node.hidden])


def _move(name: str, job: _WaitingJob) -> None:
    if not job.requeueable:
        slurm("scancel", name)
        return
    requeue_job(name, job.restarts)


def requeue_job(name: str, restarts: int) -> None:
    """For a job that has not begun to run."""
    slurm("scontrol", "requeue", name)
    # Slurm lets a requeued job wait two minutes for its steps to end, and this one had none. But if
    # node after node fails it, the cause is not the nodes, and that pause is welcome. A short one
    # must stay: a node refuses a job whose last run it ended in the same second, and the job fails.
    if restarts < _QUICK_MOVES:
        slurm("scontrol", "update", f"jobid={name}", "starttime=now+3")
