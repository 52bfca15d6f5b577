"""A job log as it was read, before its jobs are fitted to a cluster."""

from __future__ import annotations

from array import array
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache
from math import isnan
from typing import NamedTuple

from clues.base import nodelist
from clues.base.errors import InputError
from clues.simulator.cluster import MAX_NODES

Lines = Iterator[tuple[int, str]]  # numbered from 1

# No count, duration or epoch time in a log comes near this.
LARGEST = 1e10
MAX_PLACEMENTS = 100_000_000  # the nodes of all jobs, added up
# Shares of a log's work.
NEGLIGIBLE = 0.02
LARGE_PART = 0.1
MANY_JOBS = 100  # in fewer, it means nothing that all are alike in some way


class Allocation(NamedTuple):
    """What a job held, as totals over its nodes. Zero or empty is what the log does not say."""

    nodes: int = 0
    cpus: int = 0
    memory: int = 0  # MiB
    gpus: int = 0
    gpu_type: str = ""
    partition: str = ""
    constraints: str = ""


class JobLog:
    """The jobs that ran, in the order of the file, and in columns to save memory.

    A row is a place in the columns. `start` and `end` are NaN where the log does not say.
    """

    def __init__(self) -> None:
        self.submit, self.start, self.end, self.run, self.walltime = (array("d") for _ in range(5))
        self.line = array("i")
        self.user: list[str] = []
        self.allocation = array("i")  # a place in `allocations`
        self.allocations: list[Allocation] = []
        self.rows_on: dict[str, array[int]] = {}  # of each node that NodeList names
        self.skipped: dict[str, array[int]] = defaultdict(lambda: array("i"))  # lines, by cause
        self.exports = [0]  # the first row after each of sacct's headings
        self.is_swf = self.shows_memory = False
        self.header_nodes = self.header_processors = 0
        self._places: dict[Allocation, int] = {}
        self._users: dict[str, str] = {}
        self._placements = 0
        self.nodes_in = lru_cache(maxsize=8192)(self._nodes_in)

    def __len__(self) -> int:
        return len(self.submit)

    def _nodes_in(self, node_list: str) -> Sequence[array[int]]:
        """What stands for these nodes in `add`."""
        if node_list in self.rows_on:
            return [self.rows_on[node_list]]
        names = nodelist.expand(node_list)
        for name in names:
            if name not in self.rows_on:
                self.rows_on[name] = array("i")
        if len(self.rows_on) > MAX_NODES:
            raise InputError(f"the log names more than {MAX_NODES:,} nodes")
        return [self.rows_on[name] for name in names]

    def skip(self, line: int, cause: str) -> None:
        self.skipped[cause].append(line)

    def add(
        self,
        line: int,
        times: tuple[float, float, float, float, float],
        user: str,
        allocation: Allocation,
        nodes: Sequence[array[int]] = (),
    ) -> None:
        submit, start, end, run, walltime = times
        if run <= 0:
            return self.skip(line, "no run time")
        if not allocation.cpus and not allocation.nodes:
            return self.skip(line, "no processors")
        self._placements += len(nodes)
        if self._placements > MAX_PLACEMENTS:
            raise InputError(
                f"line {line}: the jobs' node lists add up to more than {MAX_PLACEMENTS:,} nodes"
            )
        row = len(self.submit)
        for rows in nodes:
            rows.append(row)
        place = self._places.setdefault(allocation, len(self.allocations))
        if place == len(self.allocations):
            self.allocations.append(allocation)
        self.allocation.append(place)
        self.line.append(line)
        self.submit.append(submit)
        self.start.append(start)
        self.end.append(end)
        self.run.append(run)
        self.walltime.append(walltime)
        self.user.append(self._users.setdefault(user, user))

    def only(self, rows: Sequence[int], cause: str) -> JobLog:
        """The log with these rows alone. The others are skipped for the cause."""
        kept = JobLog()
        kept.skipped, kept.is_swf, kept.shows_memory = self.skipped, self.is_swf, self.shows_memory
        new_rows = {row: new for new, row in enumerate(rows)}
        for row, line in enumerate(self.line):
            if row in new_rows:
                times = self.submit, self.start, self.end, self.run, self.walltime
                submit, start, end, run, walltime = (column[row] for column in times)
                allocation = self.allocations[self.allocation[row]]
                kept.add(line, (submit, start, end, run, walltime), self.user[row], allocation)
            else:
                kept.skip(line, cause)
        for name, old_rows in self.rows_on.items():
            kept.rows_on[name] = array("i", [new_rows[row] for row in old_rows if row in new_rows])
        return kept

    def seconds(self) -> list[float]:
        """For how long each of `allocations` was held, by all its jobs together."""
        seconds = [0.0] * len(self.allocations)
        for place, run in zip(self.allocation, self.run):
            seconds[place] += run
        return seconds

    def work(self) -> list[float]:
        """The CPU time of each of `allocations`."""
        held = zip(self.allocations, self.seconds())
        return [(each.cpus or each.nodes) * seconds for each, seconds in held]

    def has_starts(self) -> bool:
        """Whether it says when practically all the work ran."""
        unknown = sum(run for run, start in zip(self.run, self.start) if isnan(start))
        return unknown <= NEGLIGIBLE * sum(self.run)

    def has_waits(self) -> bool:
        """Whether its start times are more than copies of its submit times."""
        waits = (start > submit for submit, start in zip(self.submit, self.start))
        return self.has_starts() and any(waits)


def number(text: str, line: int, field: str) -> float:
    try:
        value = float(text)
    except ValueError:
        raise bad_value(line, field, text, "a number") from None
    if not abs(value) < LARGEST:
        raise bad_value(line, field, text, f"a number below {LARGEST:.0e}")
    return value


def bad_value(line: int, field: str, text: str, expected: str) -> InputError:
    return InputError(f"line {line}: {field} is {text[:40]!r}, not {expected}")
