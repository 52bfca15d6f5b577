"""A batch scheduler: first come, first served in each partition, with EASY backfilling."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Optional

from clues.base.bitsets import NodeSet, size
from clues.simulator.scheduling.choice import Chooser, PowerStates
from clues.simulator.scheduling.plans import PlannedEnds, Promise
from clues.simulator.scheduling.room import Room
from clues.simulator.workload import Workload

DEPTH = 500  # waiting jobs that are tried in a partition, as Slurm's bf_max_job_test is by default


@dataclass(eq=False)
class _PartitionQueue:
    spreads: bool
    nodes: NodeSet = 0
    jobs: deque[int] = field(default_factory=deque)
    tried: int = 0  # so many of the first jobs cannot start until something changes
    promise: Optional[Promise] = None  # to the first of them


class Scheduler:
    """Knows jobs by their place in the log, and nodes by their number."""

    def __init__(self, workload: Workload, room: Room, power: PowerStates) -> None:
        self._jobs, self._room, self._power = workload.jobs, room, power
        self._chooser = Chooser(workload.cluster, room, power)
        self._ends = PlannedEnds(workload.jobs, room)
        queues: dict[str, _PartitionQueue] = {}
        for ask, suitable in zip(workload.jobs.asks, room.suitable):
            if ask.partition not in queues:
                queues[ask.partition] = _PartitionQueue(workload.cluster.spreads_in(ask.partition))
            queues[ask.partition].nodes |= suitable
        self._queue_of = [queues[ask.partition] for ask in workload.jobs.asks]
        self._widths = [ask.nodes for ask in workload.jobs.asks]
        self._waiting: list[_PartitionQueue] = []  # those that have jobs
        self._visible = power.visible
        self._given: list[tuple[int, NodeSet]] = []
        self._late: list[tuple[int, float]] = []  # jobs that must wait for a boot, and their ends

    def submit(self, job: int) -> None:
        queue = self._queue_of[self._jobs.ask[job]]
        if not queue.jobs:
            self._waiting.append(queue)
        queue.jobs.append(job)

    def finish(self, job: int) -> NodeSet:
        """Returns the nodes that have fallen empty."""
        nodes = self._ends.remove(job)
        for queue in self._waiting:
            if queue.nodes & nodes:
                queue.tried = 0
        return self._room.give_back(self._jobs.ask[job], nodes)

    def run(self, now: float) -> Sequence[tuple[int, NodeSet]]:
        """Returns the jobs that it has given nodes to."""
        if not self._waiting:
            return ()
        # A promise on shared nodes takes long to work out, so there it stands until it falls due.
        afresh = self._visible != self._power.visible or not self._room.shared
        self._visible, self._given = self._power.visible, []
        for queue in self._waiting:
            if afresh or (queue.promise and queue.promise.time <= now):
                self._withdraw(queue)
        while queue_to_serve := self._next_to_serve():
            self._serve(queue_to_serve, now)
        while self._late:
            job, end = self._late.pop()
            self._ends.add(job, self._ends.remove(job), end)
        return self._given

    def _next_to_serve(self) -> Optional[_PartitionQueue]:
        """Of those with jobs to try, the one that has waited longest."""
        oldest = None
        for queue in self._waiting:
            if queue.tried < len(queue.jobs) and not (oldest and oldest.jobs[0] < queue.jobs[0]):
                oldest = queue
        return oldest

    def _withdraw(self, queue: _PartitionQueue) -> None:
        """Jobs of any partition may have been waiting for the nodes of its promise."""
        held = queue.promise.nodes if queue.promise else 0
        queue.promise, queue.tried = None, 0
        for other in self._waiting:
            if other.nodes & held:
                other.tried = 0

    def _serve(self, queue: _PartitionQueue, now: float) -> None:
        room, ask_of, widths = self._room, self._jobs.ask, self._widths
        walltime, run = self._jobs.walltime, self._jobs.run
        usable = queue.nodes & self._visible
        too_large: set[int] = set()  # asks
        fitting: dict[int, NodeSet] = {}  # by ask, until a job starts
        promises = self._promises(queue)
        started, passed = [], queue.tried
        for job in islice(queue.jobs, min(passed, DEPTH), None):
            if passed >= DEPTH or (queue.promise and not usable & room.open):
                break
            passed, ask = passed + 1, ask_of[job]
            if ask in too_large and queue.promise:
                continue
            if ask not in fitting:
                fitting[ask] = room.fitting(ask) & usable
                if size(fitting[ask]) < widths[ask]:
                    too_large.add(ask)
            end = now + (walltime[job] or run[job])
            binding = [each for each in promises if each.job < job and each.time < end]
            if ask not in too_large and self._give(job, fitting[ask], binding, now):
                passed -= 1
                started.append(job)
                fitting.clear()
                if queue.promise and queue.promise.job == job:
                    self._withdraw(queue)
                    promises = self._promises(queue)
            elif not queue.promise:
                queue.promise = self._promise(job, binding)
                promises = self._promises(queue)
        for job in started:
            queue.jobs.remove(job)
        queue.tried = len(queue.jobs)
        if not queue.jobs:
            self._waiting.remove(queue)

    def _promises(self, queue: _PartitionQueue) -> list[Promise]:
        return [each.promise for each in self._waiting if each.promise and each.nodes & queue.nodes]

    def _promise(self, job: int, binding: Sequence[Promise]) -> Optional[Promise]:
        """A job that is wider than the nodes that it could be given is passed over."""
        ask = self._jobs.ask[job]
        among = self._room.suitable[ask] & self._visible
        for promise in binding:
            among &= ~promise.nodes
        return self._ends.promise(job, among) if size(among) >= self._widths[ask] else None

    def _give(self, job: int, among: NodeSet, binding: Sequence[Promise], now: float) -> bool:
        """A job that would outlast a promise may have only those of its nodes that are extra."""
        ask = self._jobs.ask[job]
        width, spreads = self._widths[ask], self._queue_of[ask].spreads
        for promise in binding:
            others = among & ~promise.nodes
            if size(others) + promise.extra < width:
                return False
            if promise.extra:
                most = min(promise.extra, width)
                others |= self._chooser.choose(among & promise.nodes, most, spreads, now)[0]
            among = others
        if binding and size(among) < width:
            return False
        nodes, up_at = self._chooser.choose(among, width, spreads, now)
        for promise in binding:
            promise.extra -= size(promise.nodes & nodes)
            promise.nodes &= ~nodes
        estimate = self._jobs.walltime[job] or self._jobs.run[job]
        self._room.take(ask, nodes)
        self._ends.add(job, nodes, now + estimate)
        self._given.append((job, nodes))
        if up_at > now:  # within one pass, backfilling leaves the boot out
            self._late.append((job, up_at + estimate))
        return True
