"""Opens a job log of either format, and fits its jobs to a cluster of like nodes."""

from __future__ import annotations

import gzip
import io
import math
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import accumulate, chain, count, islice
from pathlib import Path
from typing import NamedTuple

from clues.base.errors import InputError
from clues.simulator import sacct, swf
from clues.simulator.records import JobRow, Lines, LogEntry, LoggedCluster

EXAMPLE = Path(__file__).with_name("example.swf")

MAX_NODES = 100_000
MAX_ROWS = 5_000_000
MAX_YEARS = 20
_MAX_LINE = 65_536
_MAX_PREAMBLE = 1000
_YEAR = 365.25 * 86400


class LoggedJob(NamedTuple):
    submit: float
    nodes: int
    run: float
    walltime: float  # 0 if none was asked for
    user: str

    @property
    def estimate(self) -> float:
        """What the scheduler plans with. The policy is told only the walltime."""
        return self.walltime or self.run


class Workload(NamedTuple):
    jobs: list[LoggedJob]  # in the order of submission
    nodes: int
    cores: int  # of each node; 0 if the log counts nodes itself
    skipped: dict[str, int]  # rows, by cause


def load(path: Path, nodes: int = 0, cores: int = 0, most_jobs: int = 0) -> Workload:
    """Zeros are left to the log: its header or its busiest moment, and all of its jobs."""
    try:
        with path.open("rb") as raw:
            packed = raw.peek(2).startswith(b"\x1f\x8b")
            data = gzip.GzipFile(fileobj=raw) if packed else raw
            text = io.TextIOWrapper(data, encoding="utf-8-sig", errors="replace")
            return _fit(_entries(_numbered(text)), nodes, cores, most_jobs)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _numbered(text: io.TextIOBase) -> Lines:
    for number in count(1):
        try:
            line = text.readline(_MAX_LINE + 1)
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise InputError(f"line {number}: the gzip data is damaged: {error}") from None
        if not line:
            return
        if "\0" in line:
            raise InputError(f"line {number}: this is not UTF-8 text, plain or gzipped")
        if len(line) > _MAX_LINE:
            raise InputError(f"line {number}: it is longer than {_MAX_LINE:,} characters")
        if number > MAX_ROWS:
            raise InputError(f"line {number}: a log may have at most {MAX_ROWS:,} lines")
        if not line.isspace():
            yield number, line.rstrip("\n")


def _entries(lines: Lines) -> Iterator[LogEntry]:
    """Passes over titles and comments, up to the first line that shows the format."""
    stray = None
    for line in islice(lines, _MAX_PREAMBLE):
        for begins_at, read in ((swf.begins_at, swf.read), (sacct.begins_at, sacct.read)):
            if begins_at(line[1]):
                return read(chain([line], lines))
        if not line[1].lstrip().startswith((";", "#")):
            stray = stray or line
    if not stray:
        raise InputError("it lists no jobs")
    raise InputError(
        f"line {stray[0]}: {stray[1][:60]!r} is neither an SWF job nor sacct's heading. "
        f"From Slurm, export with: {sacct.COMMAND}"
    )


def _fit(entries: Iterable[LogEntry], nodes: int, cores: int, most_jobs: int) -> Workload:
    machine = LoggedCluster()
    rows: list[tuple[int, JobRow]] = []  # each with its place in the file
    unusable: list[tuple[int, str]] = []
    for place, entry in enumerate(entries):
        if isinstance(entry, LoggedCluster):
            machine = entry
        elif isinstance(entry, str):
            unusable.append((place, entry))
        elif entry.run <= 0:
            unusable.append((place, "no run time"))
        elif not entry.processors and not entry.nodes:
            unusable.append((place, "no processors"))
        else:
            rows.append((place, entry))
    rows.sort(key=lambda row: row[1].submit)
    records = [record for _, record in rows]
    if not cores and not any(record.nodes for record in records):
        cores = max(1, math.ceil(machine.processors / machine.nodes)) if machine.nodes else 1
    sizes = [math.ceil(max(r.nodes, r.processors / cores if cores else 0)) for r in records]
    nodes = nodes or machine.nodes or math.ceil(machine.processors / (cores or 1))
    nodes = nodes or _most_in_use(records, sizes)
    jobs: list[LoggedJob] = []
    for index, ((place, record), size) in enumerate(zip(rows, sizes)):
        if most_jobs and len(jobs) == most_jobs:
            last = max(place for place, _ in rows[:index])
            unusable = [row for row in unusable if row[0] <= last]
            break
        if not 0 < size <= nodes:
            unusable.append((place, "wider than the cluster" if size else "no node count"))
        else:
            run = min(record.run, record.walltime or record.run)
            jobs.append(LoggedJob(record.submit, size, run, record.walltime, record.user))
    skipped = Counter(cause for _, cause in unusable)
    workload = Workload(jobs, nodes, cores, dict(skipped.most_common()))
    _check(workload)
    return workload


def _most_in_use(records: list[JobRow], sizes: list[int]) -> int:
    steps = []
    for record, size in zip(records, sizes):
        if record.start is None:
            raise InputError("the log does not show the cluster's size: give --nodes")
        steps += [(record.start, size), (record.start + record.run, -size)]
    return max(accumulate(step for _, step in sorted(steps)), default=0)


def _check(workload: Workload) -> None:
    jobs = workload.jobs
    if not jobs:
        causes = f" (skipped: {list_skipped(workload)})" if workload.skipped else ""
        raise InputError(f"it has no usable job{causes}")
    if workload.nodes > MAX_NODES:
        raise InputError(f"{workload.nodes:,} nodes are more than {MAX_NODES:,}: give --nodes")
    if max(job.submit + job.run for job in jobs) - jobs[0].submit > MAX_YEARS * _YEAR:
        raise InputError(f"its jobs span more than {MAX_YEARS} years")


def list_skipped(workload: Workload) -> str:
    return ", ".join(f"{cause} ({rows:,})" for cause, rows in workload.skipped.items())
