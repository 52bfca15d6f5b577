"""When running jobs are planned to end, and so when and where a blocked job will fit."""

from __future__ import annotations

from bisect import bisect_left, insort
from dataclasses import dataclass
from math import inf

from clues.base.bitsets import NodeSet, size
from clues.simulator.scheduling.room import Room, each_of
from clues.simulator.workload import JobTable


@dataclass
class Promise:
    """A blocked job will fit on these nodes by then. It needs all but `extra` of them."""

    job: int
    time: float
    nodes: NodeSet
    extra: int


class PlannedEnds:
    def __init__(self, jobs: JobTable, room: Room) -> None:
        self._ask_of, self._asks, self._room = jobs.ask, jobs.asks, room
        self._sorted: list[tuple[float, int, NodeSet]] = []
        self._of_job: dict[int, tuple[float, int, NodeSet]] = {}

    def add(self, job: int, nodes: NodeSet, end: float) -> None:
        self._of_job[job] = entry = end, job, nodes
        insort(self._sorted, entry)

    def remove(self, job: int) -> NodeSet:
        entry = self._of_job.pop(job)
        del self._sorted[bisect_left(self._sorted, entry)]
        return entry[2]

    def promise(self, head: int, among: NodeSet) -> Promise:
        """`among` are enough nodes that suit it."""
        room, asks, ask_of = self._room, self._asks, self._ask_of
        ask, whole = asks[ask_of[head]], room.takes_whole[ask_of[head]]
        ready, time = room.fitting(ask_of[head]) & among, inf
        awaited = among & ~ready
        # For each shared node: the jobs, CPUs, memory and GPUs that must still leave it.
        in_the_way: dict[int, tuple[int, int, int, int]] = {}
        for end, job, nodes in self._sorted:
            if end > time:
                break
            freed = nodes & awaited
            if freed and not room.takes_whole[ask_of[job]]:
                leaving = asks[ask_of[job]]
                for node in each_of(freed):
                    jobs, cpus, memory, gpus = in_the_way.get(node) or (
                        room.jobs_on[node] if whole else 0,
                        ask.cpus - room.cpus.left[node],
                        ask.memory - room.memory.left[node],
                        ask.gpus - room.gpus.left[node],
                    )
                    rest = (
                        jobs - 1,
                        cpus - leaving.cpus,
                        memory - leaving.memory,
                        gpus - leaving.gpus,
                    )
                    in_the_way[node] = rest
                    if max(rest) > 0:
                        freed ^= 1 << node
            if freed:
                ready, awaited = ready | freed, awaited ^ freed
                if size(ready) >= ask.nodes:
                    time = end
        return Promise(head, time, ready, size(ready) - ask.nodes)
