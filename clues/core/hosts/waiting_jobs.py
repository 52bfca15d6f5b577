"""Jobs that their scheduler has given sleeping nodes, and what became of those nodes."""

from collections.abc import Iterator
from typing import Optional

from clues.core.hosts import fitness
from clues.core.hosts.host import Node
from clues.core.hosts.table import HostTable
from clues.model.jobs import Job, JobState


def _nodes(table: HostTable, manager: str, job: Job) -> Iterator[Node]:
    return filter(None, map(table.nodes[manager].get, job.facts.nodes))


def needs_no_boot(table: HostTable, manager: str, job: Job) -> bool:
    """A scheduler also shows a job as waiting for its nodes while only its prolog runs."""
    if job.state is not JobState.BOOTING:
        return False
    nodes = list(_nodes(table, manager, job))
    return bool(nodes) and not any(fitness.may_be_awaited(node.host, node) for node in nodes)


def has_lost_its_nodes(old: Job, new: Optional[Job]) -> bool:
    return not new or not (new.state is JobState.RUNNING or new.facts.nodes == old.facts.nodes)


def setback(table: HostTable, manager: str, old: Job) -> str:
    """Why the job lost the nodes that it was waiting for, if one of them was at fault."""
    for node in _nodes(table, manager, old):
        if cause := fitness.why_it_failed_a_job(node.host, node):
            return f"{node.report.name} failed it: {cause}"
    return ""
