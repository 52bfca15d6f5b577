"""The books of a replay: what its nodes did over time, and what each job drew."""

from __future__ import annotations

from array import array
from collections import defaultdict
from typing import NamedTuple

from clues.base import bitsets
from clues.base.bitsets import NodeSet, size
from clues.simulator.cluster import ClusterNode
from clues.simulator.scheduling.room import each_of
from clues.simulator.workload import Ask, Workload

PERIODS = 240  # into which the use of the nodes is divided


class Usage(NamedTuple):
    """Node-seconds. The rest were spent idle."""

    busy: float  # running any job
    booting: float
    stopping: float
    off: float


class Overhead(NamedTuple):
    """Joules above off, apart from what jobs add to idling."""

    powered: float  # all of them
    switching: float  # the part that went on boots and shutdowns
    busy: float  # the part that went on nodes which ran a job


class History(NamedTuple):
    """What happened. All but the columns of the jobs are counted from `start` to `end`."""

    start: float
    end: float
    allocated_at: array[float]
    started_at: array[float]
    watts: array[float]  # above off: the job's share of its nodes at full load
    usage: list[Usage]  # of each period
    overhead: list[Overhead]  # likewise
    boots: int
    loaded: float  # node-seconds of jobs, each by its `ClusterNode.load`
    idling_shares: float  # joules of `Overhead.busy` that fall to jobs by the same measure


class Books:
    def __init__(self, workload: Workload) -> None:
        self._jobs, self._start, self._end = workload.jobs, workload.start, workload.end
        self._nodes = workload.cluster.nodes
        count = len(workload.jobs)
        self.allocated_at, self._started_at, self._watts = (array("d", [0]) * count for _ in "123")
        kinds, by_watts = defaultdict(list), defaultdict(list)
        for number, node in enumerate(self._nodes):
            kinds[ClusterNode("", node.cpus, gpus=node.gpus, watts=node.watts)].append(number)
            by_watts[node.watts].append(number)
        self._kinds = [(node, bitsets.of(numbers)) for node, numbers in kinds.items()]
        self._draws = [
            (each.idle_watts - each.off_watts, each.busy_watts - each.off_watts, bitsets.of(nodes))
            for each, nodes in by_watts.items()
        ]
        self._every_node = workload.cluster.every_node
        self._sharing = [0] * len(self._nodes)  # jobs that run on each node, if it is shared
        self.busy: NodeSet = 0
        self._loaded = self._idling_shares = 0.0
        self._boots = 0
        self._periods = [[0.0] * 7 for _ in range(PERIODS)]
        self._period, self._since = 0, self._start
        self._sets: tuple[NodeSet, ...] = (0, 0, 0, 0)

    def start_job(self, job: int, nodes: NodeSet, whole: bool, now: float) -> None:
        ask = self._jobs.asks[self._jobs.ask[job]]
        self.busy |= nodes
        if not whole:
            for number in each_of(nodes):
                self._sharing[number] += 1
        if ask.nodes == 1:
            load, idling, full = _shares(ask, self._nodes[nodes.bit_length() - 1], 1)
        else:
            parts = (_shares(ask, node, size(nodes & alike)) for node, alike in self._kinds)
            load, idling, full = map(sum, zip(*parts))
        seconds = seconds_within(now, self._jobs.run[job], self._start, self._end)
        self._loaded += load * seconds
        self._idling_shares += idling * seconds
        self._started_at[job], self._watts[job] = now, full

    def end_job(self, nodes: NodeSet, whole: bool) -> None:
        if whole:
            self.busy ^= nodes
            return
        for number in each_of(nodes):
            self._sharing[number] -= 1
            if not self._sharing[number]:
                self.busy ^= 1 << number

    def note(self, booting: NodeSet, stopping: NodeSet, off: NodeSet, now: float) -> None:
        """The nodes are in these states from now on."""
        sets = self.busy, booting, stopping, off
        if sets != self._sets:
            self._close(now)
            if self._start <= now < self._end:
                self._boots += size(booting & ~self._sets[1])
            self._sets = sets

    def _close(self, until: float) -> None:
        if until <= self._since or self._period == PERIODS:
            return
        busy, booting, stopping, off = self._sets
        idle = self._every_node & ~(busy | booting | stopping | off)
        idle_watts = switching_watts = busy_watts = 0.0
        for idling, full, alike in self._draws:
            idle_watts += idling * size(idle & alike)
            busy_watts += idling * size(busy & alike)
            if booting or stopping:  # a boot draws busy watts
                switching_watts += full * size(booting & alike) + idling * size(stopping & alike)
        watts = idle_watts + switching_watts + busy_watts
        rates = (
            size(busy),
            size(booting),
            size(stopping),
            size(off),
            watts,
            switching_watts,
            busy_watts,
        )
        while self._since < until and self._period < PERIODS:
            edge = self._start + (self._end - self._start) * (self._period + 1) / PERIODS
            seconds, sums = min(edge, until) - self._since, self._periods[self._period]
            sums[:] = [total + rate * seconds for total, rate in zip(sums, rates)]
            self._since = min(edge, until)
            if until >= edge:
                self._period += 1

    def history(self) -> History:
        self._close(self._end)
        return History(
            self._start,
            self._end,
            self.allocated_at,
            self._started_at,
            self._watts,
            usage=[Usage(*sums[:4]) for sums in self._periods],
            overhead=[Overhead(*sums[4:]) for sums in self._periods],
            boots=self._boots,
            loaded=self._loaded,
            idling_shares=self._idling_shares,
        )


def _shares(ask: Ask, node: ClusterNode, count: int) -> tuple[float, float, float]:
    """A job's load on so many such nodes, and its share of their idle and of their busy watts."""
    load, watts = count * (node.load(ask.cpus, ask.gpus) if ask.cpus else 1), node.watts
    floor = watts.off_watts
    return load, load * (watts.idle_watts - floor), load * (watts.busy_watts - floor)


def seconds_within(began: float, run: float, start: float, end: float) -> float:
    if start <= began and began + run <= end:
        return run
    return max(0.0, min(began + run, end) - max(began, start))
