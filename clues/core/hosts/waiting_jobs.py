"""Jobs that their scheduler has given sleeping nodes, and what became of those nodes."""

from collections.abc import Iterator
from typing import Optional

from clues.core.hosts import fitness
from clues.core.hosts.host import Node
from clues.core.hosts.table import HostTable
from clues.core.managers.queue import Queue
from clues.model.actions import Reason
from clues.model.jobs import Job, JobState


def follow(table: HostTable, manager: str, queue: Queue, changes: dict[str, Optional[Job]]) -> None:
    """Before the queue takes a read's `changes`: note which jobs a node has failed, and correct
    the state of those that wait for no boot."""
    waiting = {job.id: job for job in queue.waiting_for_own_nodes()}
    # Nodes are read before jobs, so what failed a job may show only in the next read.
    earlier, queue.just_lost_nodes = queue.just_lost_nodes, []
    for job_id, job in changes.items():
        if job_id in waiting:
            if _has_lost_its_nodes(waiting[job_id], job):
                queue.just_lost_nodes.append(waiting[job_id])
        elif job and _needs_no_boot(table, manager, job):
            changes[job_id] = job._replace(state=JobState.RUNNING)
    for job in (*earlier, *queue.just_lost_nodes):
        text = _setback(table, manager, job)
        if text and queue.note_setback(job.id, text, job.facts.user):
            table.outbox.log(Reason("node_failed", f"job {job.id}: {text}"), warning=True)


def _nodes(table: HostTable, manager: str, job: Job) -> Iterator[Node]:
    return filter(None, map(table.nodes[manager].get, job.facts.nodes))


def _needs_no_boot(table: HostTable, manager: str, job: Job) -> bool:
    """A scheduler also shows a job as waiting for its nodes while only its prolog runs."""
    if job.state is not JobState.BOOTING:
        return False
    nodes = list(_nodes(table, manager, job))
    return bool(nodes) and not any(fitness.may_be_awaited(node.host, node) for node in nodes)


def _has_lost_its_nodes(old: Job, new: Optional[Job]) -> bool:
    return not new or not (new.state is JobState.RUNNING or new.facts.nodes == old.facts.nodes)


def _setback(table: HostTable, manager: str, old: Job) -> str:
    """Why the job lost the nodes that it was waiting for, if one of them was at fault."""
    for node in _nodes(table, manager, old):
        if cause := fitness.why_it_failed_a_job(node.host, node):
            return f"{node.report.name} failed it: {cause}"
    return ""
