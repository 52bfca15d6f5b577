"""What boots cost jobs: how many jobs start, and to which hosts each wait is charged."""

from collections.abc import Sequence
from itertools import islice

from clues.base import bitsets
from clues.base.bitsets import NodeSet
from clues.core.hosts.table import HostTable
from clues.core.planning.planner import Planner
from clues.model.actions import JobsStarted, Waited
from clues.model.jobs import JobChanges, JobState, Shape

_WAITING = (JobState.QUEUED, JobState.BOOTING)


class WaitCounter:
    def __init__(self, table: HostTable) -> None:
        self._table = table
        self._lists_running: set[str] = set()  # the managers whose plugins have shown a running job
        # These two hold only while a read is taken in.
        self._nodes_of: dict[str, Sequence[str]] = {}  # by job
        self._started: set[str] = set()

    def take_jobs(self, planner: Planner, manager: str, changes: JobChanges, first: bool) -> None:
        """Hand a read's jobs to the planner, which calls `charge` for each that has waited."""
        known, vanished = planner.jobs[manager].job, []
        for job_id, job in changes.items():
            old = known(job_id)
            if job and job.state is JobState.RUNNING:
                self._lists_running.add(manager)
                if not (first or (old and old.state is JobState.RUNNING)):
                    self._started.add(job_id)
                    self._nodes_of[job_id] = job.facts.nodes
            elif old and not job and old.state in _WAITING:
                vanished.append(job_id)
                self._nodes_of[job_id] = old.facts.nodes
        if manager not in self._lists_running:  # then leaving the queue is all that a start shows
            self._started.update(vanished)
        planner.take_jobs(manager, changes, first)
        if self._started:
            self._table.outbox.add(JobsStarted(len(self._started)))
        self._nodes_of, self._started = {}, set()

    def charge(
        self, manager: str, job_id: str, shape: Shape, seconds: float, planned: NodeSet
    ) -> None:
        """A wait goes to the hosts that the job ran on. `job_id` is empty for a request."""
        table = self._table
        nodes = filter(None, map(table.nodes[manager].get, self._nodes_of.get(job_id, ())))
        hosts = [node.host.name for node in nodes] or self._guess(manager, shape, seconds, planned)
        table.outbox.add(Waited(manager, job_id, seconds, list(dict.fromkeys(hosts))))
        if job_id:
            self._started.add(job_id)  # even if it was over before a read could show it running
            table.managers[manager].poke(table.clock.now)  # its nodes may have been read before

    def _guess(self, manager: str, shape: Shape, seconds: float, planned: NodeSet) -> list[str]:
        """Of the nodes that were planned for it, or else of all that suit it, those booted last."""
        nodes = self._table.node_view(manager)
        among = nodes.hosts_of(planned or bitsets.union(nodes.matcher.choices(shape).parts))
        booted = (host for host in self._table.last_booted if host.nodes)
        latest = (host for host in booted if among >> host.number & 1)
        hosts = list(islice(latest, max(1, sum(part.vnodes for part in shape.parts))))
        return [host.name for host in hosts if host.since >= hosts[0].since - seconds]
