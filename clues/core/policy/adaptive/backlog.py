"""When queued jobs will be given nodes, by a scheduler that goes in order and backfills.

Such a job starts when a running one ends: at its walltime, which can be foreseen, or early, at a
rate that is learned.
"""

from bisect import bisect_left, insort
from collections import OrderedDict
from collections.abc import Iterable, Iterator
from itertools import islice
from math import ceil, inf
from typing import Any, NamedTuple

from clues.core.policy.adaptive.leftovers import EMPTY_NODES, Piece
from clues.core.policy.adaptive.tallies import Tallies, Tally, band
from clues.model.nodes import SLACK

# The cost of a look must not grow with the number of jobs.
QUEUED_SEEN, RUNNING_SEEN = 16, 256
_LONGEST_BAND = 20
_PRIOR_STEPS = 20  # the run time expected of a job with no walltime, until more is known


class Work(NamedTuple):
    """A job as one pool sees it."""

    id: str
    user: str
    nodes: float  # a fraction, if it shares a node
    copies: int
    walltime: float  # 0 is unknown
    piece: Piece = EMPTY_NODES


class QueueOutlook(NamedTuple):
    """By default, that of a queue in which nothing is blocked."""

    head: str = ""  # the first job that does not fit
    left: float = inf  # seconds until walltimes let it start; only shorter jobs may pass it,
    extra: float = 0  # or those that fit in the nodes that it will leave over
    due: int = 0  # nodes that will be asked for within a boot time
    chances: Iterable[tuple[float, float]] = ()  # nodes that may be asked for, and how often
    changes_at: float = inf


UNBLOCKED = QueueOutlook()


class Backlog:
    def __init__(self, saved: Iterable[Any] = ()) -> None:
        self.early_ends = Tallies(saved)  # by the bands of walltime and of time run
        self.used = 0.0  # nodes
        self._queued: OrderedDict[str, Work] = OrderedDict()
        self._running: OrderedDict[str, tuple[Work, float]] = OrderedDict()  # and its start
        self._limits: list[tuple[float, str, float]] = []  # end, id and nodes, sorted
        self._stages: dict[
            str, tuple[float, Tally]
        ] = {}  # each running job's tally, and until when

    def forget_ends(self) -> None:
        self.early_ends, self._stages = Tallies(), {}

    def has_nodes(self, job: str) -> bool:
        return job in self._running

    def queue(self, work: Work) -> None:
        self._stop(work.id)
        self._queued[work.id] = work

    def start(self, work: Work, time: float) -> None:
        self.remove(work.id)
        self._running[work.id] = work, time
        self.used += work.nodes
        if work.walltime:
            insort(self._limits, (time + work.walltime, work.id, work.nodes))

    def remove(self, job: str) -> None:
        self._queued.pop(job, None)
        self._stop(job)

    def _stop(self, job: str) -> None:
        if job in self._running:
            work, start = self._running.pop(job)
            self._stages.pop(job, None)
            self.used = self.used - work.nodes if self._running else 0.0
            if work.walltime:
                del self._limits[bisect_left(self._limits, (start + work.walltime, job))]

    def learn_end(self, job: str, now: float, step: float) -> float:
        """Returns how long the job ran, or -1 if it did not."""
        if job not in self._running:
            return -1
        work, start = self._running[job]
        ran = max(0.0, now - start)
        # An end in the last boot time before the limit is foreseen, not early.
        watched = min(ran, (work.walltime or inf) - step, step * 2**_LONGEST_BAND)
        length, last = _length(work.walltime, step), band(watched, step)
        for age in range(last + 1):
            began = step * ((1 << age) // 2)
            self.early_ends[length, age].expected += max(0, min(watched, step * (1 << age)) - began)
        if ran == watched:
            self.early_ends[length, last].seen += 1
        return ran

    def outlook(
        self, free: float, size: int, boot_time: float, now: float, step: float
    ) -> QueueOutlook:
        line = self._line(free, size) if self._queued else None
        if not line:
            return UNBLOCKED
        limits = [limit for limit in self._limits[:RUNNING_SEEN] if limit[0] > now - step]
        shadow, room = inf, free
        for end, _, nodes in limits:
            room += nodes
            if room >= line[0].nodes:
                shadow = end
                break
        extra = max(0.0, room - line[0].nodes)

        due = released = 0.0
        changes_at = inf
        for end, _, nodes in limits:
            if end - boot_time > now:
                changes_at = end - boot_time
                break
            released += nodes
            taken = max(_starts(line, free + released, shadow - end, extra), default=0)
            due = max(due, taken - released)
        chances = [
            (taken - nodes, rate)
            for nodes, rate in self._rates_of_ending(now, step).items()
            for taken in _starts(line, free + nodes, shadow - now, extra)
        ]
        return QueueOutlook(line[0].id, shadow - now, extra, ceil(due - SLACK), chances, changes_at)

    def _line(self, free: float, size: int) -> list[Work]:
        """From the first job that lacks nodes. Any before it wait for something that is unseen."""
        line: list[Work] = []
        for work in islice(self._queued.values(), QUEUED_SEEN):
            if work.nodes <= size and (line or work.nodes > free):
                line += [work] * min(work.copies, QUEUED_SEEN - len(line))
        return line

    def _rates_of_ending(self, now: float, step: float) -> dict[float, float]:
        """By the nodes that would be released."""
        rates: dict[float, float] = {}
        for work, start in islice(self._running.values(), RUNNING_SEEN):
            until, ends = self._stages.get(work.id, (-inf, None))
            if ends is None or not start <= now < until:
                age = min(_LONGEST_BAND, band(now - start + step / 2, step))
                ends = self.early_ends[_length(work.walltime, step), age]
                self._stages[work.id] = start + step * ((1 << age) - 0.501), ends
            rate = (ends.seen + 1) / (ends.expected + (work.walltime or _PRIOR_STEPS * step))
            rates[work.nodes] = rates.get(work.nodes, 0) + rate
        return rates


def _length(walltime: float, step: float) -> int:
    return min(_LONGEST_BAND, band(walltime, step)) if walltime else -1


def _starts(line: list[Work], room: float, left: float, extra: float) -> Iterator[float]:
    """The nodes taken so far, as each job that could start in `room` does."""
    taken = 0.0
    blocked = line[0].nodes > room
    for work in line:
        if work.nodes > room - taken:
            if not blocked:
                return
            continue
        if blocked and (work.walltime or inf) > left:
            if work.nodes > extra:
                continue
            extra -= work.nodes
        taken += work.nodes
        yield taken
