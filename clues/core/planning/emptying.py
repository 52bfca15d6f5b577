"""When busy hosts will be empty, by their jobs' time limits."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from math import ceil, inf, log2
from typing import Optional

from clues.base import bitsets
from clues.base.bitsets import NodeSet
from clues.core.fleet.view import FleetView, NodeView
from clues.core.managers.queue import Queue
from clues.core.placement.budget import Budget
from clues.model.jobs import Job, JobChanges, JobState

# Hosts that empty within one step are taken as a set. Further off, steps are up to 3% of the wait.
STEP, _STEPS_OF_ONE_SIZE = 10.0, 32
OVERRUN = 300.0  # a job that is this far past its limit shows that the limit is not enforced

EmptyTimes = Sequence[tuple[float, NodeSet]]  # by the system clock, the soonest first


class Emptying:
    """It looks through the jobs only when it is asked, since few steps need that."""

    def __init__(self) -> None:
        self._known: EmptyTimes = ()
        self._known_until = self._looked_at = -inf
        self._busy: NodeSet = 0  # for which that was worked out
        self._naming: set[str] = set()  # the managers whose jobs say where they run
        self._unnamed_since: dict[int, float] = {}

    def take_jobs(self, manager: str, changes: JobChanges) -> None:
        if changes:
            self._known_until = -inf
        if manager not in self._naming and any(map(_says_where, changes.values())):
            self._naming.add(manager)

    def times(self, view: FleetView, queues: Mapping[str, Queue]) -> EmptyTimes:
        """Every busy host. The last set, at infinity, has those of which we cannot tell."""
        time, busy = view.controls.clock.wall, view.hosts.busy
        if busy != self._busy or not self._known_until - OVERRUN <= time < self._known_until:
            if time > self._looked_at + OVERRUN:
                self._unnamed_since.clear()
            ends, self._looked_at = self._ends(view, queues, time), time
            self._add_ending(view, ends, time)
            self._known, self._known_until, self._busy = (
                _by_time(ends, busy, time),
                time + STEP,
                busy,
            )
        return self._known

    def _ends(self, view: FleetView, queues: Mapping[str, Queue], time: float) -> dict[int, float]:
        latest: dict[int, float] = {}
        for manager, queue in queues.items():
            numbers = _host_numbers(view.nodes[manager])
            for job in queue.jobs.values():
                if _says_where(job):
                    end = _end_of(job, time, view.layout.boot_lead)
                    for number in map(numbers.get, job.facts.nodes):
                        if number is not None and end > latest.get(number, -inf):
                            latest[number] = end
        return latest

    def _add_ending(self, view: FleetView, ends: dict[int, float], time: float) -> None:
        """A job that is ending is no longer listed as running, while its host is still busy."""
        told = (nodes for name, nodes in view.nodes.items() if name in self._naming)
        busy = view.hosts.busy & bitsets.union(n.hosts_of(n.matcher.listed()) for n in told)
        unnamed = (number for number in bitsets.members(busy) if number not in ends)
        self._unnamed_since = {each: self._unnamed_since.get(each, time) for each in unnamed}
        ends.update((each, t) for each, t in self._unnamed_since.items() if time < t + OVERRUN)


def _says_where(job: Optional[Job]) -> bool:
    return bool(job and job.facts.nodes and job.state in (JobState.RUNNING, JobState.BOOTING))


def _by_time(ends: Mapping[int, float], busy: NodeSet, time: float) -> EmptyTimes:
    alike = defaultdict(list)
    for number, end in ends.items():
        if end < inf:
            step = STEP * 2 ** int(log2(max(1, (end - time) / STEP / _STEPS_OF_ONE_SIZE)))
            alike[ceil(end / step) * step].append(number)
    timed = [(at, hosts) for at in sorted(alike) if (hosts := bitsets.of(alike[at]) & busy)]
    return [*timed, (inf, busy & ~bitsets.union(hosts for _, hosts in timed))]


def _host_numbers(nodes: NodeView) -> dict[str, int]:
    reports = nodes.matcher.reports.items()
    return {report.name: nodes.second_nodes.get(position, position) for position, report in reports}


def _end_of(job: Job, time: float, boot_lead: float) -> float:
    start = job.time if job.state is JobState.RUNNING else time + boot_lead
    end = start + (job.facts.walltime or inf)
    return inf if end + OVERRUN < time else end


def longest_job(view: FleetView, queues: Mapping[str, Queue]) -> float:
    """How long a job that starts now may run, going by those there are.

    One that runs with no limit is taken to be half way through.
    """
    longest, time = 0.0, view.controls.clock.wall
    for manager, queue in queues.items():
        empty_cluster = view.nodes[manager].when_empty(Budget())
        for job in queue.jobs.values():
            if job.state is JobState.RUNNING:
                longest = max(longest, job.facts.walltime or 2 * (time - job.time))
            elif job.facts.walltime > longest:
                group = queue.group_of(job.id)
                if group and not group.reservation and empty_cluster.could_run(group.shape):
                    longest = job.facts.walltime
    return longest
