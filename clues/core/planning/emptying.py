"""When busy hosts will be empty, by their jobs' time limits."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from math import ceil, inf

from clues.base import bitsets
from clues.base.bitsets import NodeSet
from clues.core.fleet.view import FleetView, NodeView
from clues.core.managers.queue import Queue
from clues.model.jobs import Job, JobState

STEP = 10.0  # seconds; hosts that empty within one step are taken as a set
OVERRUN = 300.0  # a job that is this far past its limit shows that the limit is not enforced

EmptyTimes = Sequence[tuple[float, NodeSet]]  # by the system clock, the soonest first


class Emptying:
    """It looks through the jobs only when it is asked, since few steps need that."""

    def __init__(self) -> None:
        self._known: EmptyTimes = ()
        self._known_until = -inf

    def forget(self) -> None:
        self._known_until = -inf

    def times(self, view: FleetView, queues: Mapping[str, Queue]) -> EmptyTimes:
        """Every busy host. The last set, at infinity, has those of which we cannot tell."""
        time = view.controls.clock.wall
        if not self._known_until - OVERRUN <= time < self._known_until:
            self._known, self._known_until = _by_time(view, queues, time), time + OVERRUN / 5
        busy = view.hosts.busy
        timed = [(at, hosts & busy) for at, hosts in self._known if hosts & busy]
        return [*timed, (inf, busy & ~bitsets.union(hosts for _, hosts in timed))]


def _by_time(view: FleetView, queues: Mapping[str, Queue], time: float) -> EmptyTimes:
    latest: dict[int, float] = {}
    for manager, queue in queues.items():
        numbers = _host_numbers(view.nodes[manager])
        for job in queue.jobs.values():
            if job.facts.nodes and job.state in (JobState.RUNNING, JobState.BOOTING):
                end = _end_of(job, time, view.layout.boot_lead)
                for number in map(numbers.get, job.facts.nodes):
                    if number is not None and end > latest.get(number, -inf):
                        latest[number] = end
    alike = defaultdict(list)
    for number, end in latest.items():
        if end < inf:
            alike[ceil(end / STEP) * STEP].append(number)
    return [(at, bitsets.of(alike[at])) for at in sorted(alike)]


def _host_numbers(nodes: NodeView) -> dict[str, int]:
    reports = nodes.matcher.reports.items()
    return {report.name: nodes.second_nodes.get(position, position) for position, report in reports}


def _end_of(job: Job, time: float, boot_lead: float) -> float:
    start = job.time if job.state is JobState.RUNNING else time + boot_lead
    end = start + (job.facts.walltime or inf)
    return inf if end + OVERRUN < time else end


def longest_job(queues: Iterable[Queue], time: float) -> float:
    """How long a job that starts now may run, going by those there are.

    One with no limit is taken to be half way through.
    """
    longest = 0.0
    for queue in queues:
        for job in queue.jobs.values():
            if job.state is JobState.RUNNING:
                longest = max(longest, job.facts.walltime or 2 * (time - job.time))
            elif job.state is not JobState.OTHER and job.facts.walltime > longest:
                is_reservation = job.shape.outline.parts[0].spec.reservation
                longest = longest if is_reservation else job.facts.walltime
    return longest
