"""A batch scheduler: first come, first served in each partition, with EASY backfilling."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from math import inf
from typing import Optional

from clues.base.bitsets import NodeSet, size
from clues.simulator.scheduling.choice import Chooser, PowerStates
from clues.simulator.scheduling.plans import PlannedEnds, Promise
from clues.simulator.scheduling.room import Room
from clues.simulator.workload import Workload

DEPTH = 500  # waiting jobs that are tried in a partition, as Slurm's bf_max_job_test is by default


# What a waiting job needs at least: CPUs, GPUs and memory on a node, and seconds. Then the job.
_Waiting = tuple[int, int, int, float, int]


@dataclass(eq=False)
class _PartitionQueue:
    spreads: bool
    nodes: NodeSet = 0
    untried: deque[int] = field(default_factory=deque)
    tried: list[_Waiting] = field(default_factory=list)  # those before them, up to DEPTH
    freed: NodeSet = 0  # since they were tried. To start, such a job must fit on one of these.
    promise: Optional[Promise] = None  # to the first of them

    @property
    def oldest(self) -> int:
        return self.tried[0][-1] if self.tried else self.untried[0]


class Scheduler:
    """Knows jobs by their place in the log, and nodes by their number."""

    def __init__(self, workload: Workload, room: Room, power: PowerStates) -> None:
        self._jobs, self._room, self._power = workload.jobs, room, power
        self._chooser = Chooser(workload.cluster, room, power)
        self._ends = PlannedEnds(workload.jobs, room)
        asks = workload.jobs.asks
        queues: dict[str, _PartitionQueue] = {}
        for ask, suitable in zip(asks, room.suitable):
            if ask.partition not in queues:
                queues[ask.partition] = _PartitionQueue(workload.cluster.spreads_in(ask.partition))
            queues[ask.partition].nodes |= suitable
        self._queue_of = [queues[ask.partition] for ask in asks]
        self._widths = [ask.nodes for ask in asks]
        self._fewest_cpus = min(node.cpus for node in workload.cluster.nodes)
        self._waiting: list[_PartitionQueue] = []  # those that have jobs
        self._visible = power.visible
        self._too_large: set[int] = set()  # asks, in this pass
        self._given: list[tuple[int, NodeSet]] = []
        self._late: list[tuple[int, float]] = []  # jobs that must wait for a boot, and their ends

    def submit(self, job: int) -> None:
        queue = self._queue_of[self._jobs.ask[job]]
        if not (queue.tried or queue.untried):
            self._waiting.append(queue)
        queue.untried.append(job)

    def finish(self, job: int) -> NodeSet:
        """Returns the nodes that have fallen empty."""
        nodes = self._ends.remove(job)
        self._note_freed(nodes)
        return self._room.give_back(self._jobs.ask[job], nodes)

    def _note_freed(self, nodes: NodeSet) -> None:
        for queue in self._waiting:
            queue.freed |= nodes & queue.nodes

    def run(self, now: float) -> Sequence[tuple[int, NodeSet]]:
        """Returns the jobs that it has given nodes to."""
        if not self._waiting:
            return ()
        # A promise on shared nodes takes long to work out, so there it stands until it falls due.
        afresh = self._visible != self._power.visible or not self._room.shared
        self._visible, self._given, self._too_large = self._power.visible, [], set()
        for queue in self._waiting:
            if afresh:
                queue.promise, queue.freed = None, queue.nodes
            elif queue.promise and queue.promise.time <= now:
                self._withdraw(queue)
        while next_queue := self._next_to_serve():
            self._serve(next_queue, now)
        while self._late:
            job, end = self._late.pop()
            self._ends.add(job, self._ends.remove(job), end)
        return self._given

    def _next_to_serve(self) -> Optional[_PartitionQueue]:
        """Of those with jobs to try, the one that has waited longest."""
        found = None
        for queue in self._waiting:
            has_news = queue.freed or (queue.untried and len(queue.tried) < DEPTH)
            if has_news and not (found and found.oldest < queue.oldest):
                found = queue
        return found

    def _withdraw(self, queue: _PartitionQueue) -> None:
        """Jobs of any partition may have been waiting for the nodes of its promise."""
        if queue.promise:
            self._note_freed(queue.promise.nodes)
        queue.promise = None

    def _serve(self, queue: _PartitionQueue, now: float) -> None:
        if queue.freed and queue.tried:
            self._try_again(queue, now)
        queue.freed = 0
        while queue.untried and len(queue.tried) < DEPTH:
            job = queue.untried.popleft()
            if not self._try(queue, job, now):
                ask = self._jobs.asks[self._jobs.ask[job]]
                cpus = ask.cpus or self._fewest_cpus
                queue.tried.append((cpus, ask.gpus, ask.memory, self._estimate(job), job))
        if not queue.tried:
            self._waiting.remove(queue)

    def _try_again(self, queue: _PartitionQueue, now: float) -> None:
        """In order up to the first that is blocked, and then those that might pass it."""
        room, rest = self._room, iter(queue.tried.copy())
        for waiting in rest:
            if self._try(queue, waiting[-1], now):
                queue.tried.remove(waiting)
            elif queue.promise and queue.promise.job <= waiting[-1]:
                break
        promise = queue.promise
        while promise and (usable := queue.freed & room.open & self._visible):
            cpus, gpus, memory = (s.most_on(usable) for s in (room.cpus, room.gpus, room.memory))
            latest = inf if promise.extra or usable & ~promise.nodes else promise.time
            for waiting in rest:
                if (
                    waiting[0] <= cpus
                    and waiting[1] <= gpus
                    and waiting[2] <= memory
                    and now + waiting[3] <= latest
                    and self._try(queue, waiting[-1], now)
                ):
                    queue.tried.remove(waiting)
                    break
            else:
                return

    def _try(self, queue: _PartitionQueue, job: int, now: float) -> bool:
        """Gives the job nodes or, if it is the first to be blocked, a promise."""
        ask = self._jobs.ask[job]
        if ask not in self._too_large:
            among = self._room.fitting(ask) & self._visible
            if size(among) < self._widths[ask]:
                self._too_large.add(ask)
            elif self._give(job, among, self._binding(queue, job, now), now):
                if queue.promise and queue.promise.job == job:
                    self._withdraw(queue)
                return True
        # A job that was passed over comes before the one that was given the promise meanwhile.
        if not queue.promise or job < queue.promise.job:
            promise = self._promise(job, self._binding(queue, job, now))
            if promise:
                self._withdraw(queue)
                queue.promise = promise
        return False

    def _estimate(self, job: int) -> float:
        """The policy is told only the walltime, never this."""
        return self._jobs.walltime[job] or self._jobs.run[job]

    def _binding(self, queue: _PartitionQueue, job: int, now: float) -> list[Promise]:
        """The promises to older jobs that this one would outlast."""
        end, found = now + self._estimate(job), []
        for other in self._waiting:
            promise = other.promise
            if promise and promise.job < job and promise.time < end and other.nodes & queue.nodes:
                found.append(promise)
        return found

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
        estimate = self._estimate(job)
        self._room.take(ask, nodes)
        self._ends.add(job, nodes, now + estimate)
        self._given.append((job, nodes))
        if up_at > now:  # within one pass, backfilling leaves the boot out
            self._late.append((job, up_at + estimate))
        return True
