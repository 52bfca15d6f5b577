"""The jobs in Slurm's accounting database, asked for a few days at a time."""

from __future__ import annotations

import io
import time
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Any, BinaryIO, NamedTuple

from clues.base.errors import CluesError
from clues.base.nodelist import expand
from clues.simulator.logs.sacct import COLUMNS
from clues.simulator.sites.asking import FROM_FILES, SlurmRefusal, ask

DAY = 86400

_SHORTEST_SLICE, _LONGEST_SLICE = 1800, 32 * DAY
_FEW_ROWS = 25_000  # after a slice with fewer, the next is twice as long
_TOO_MUCH = ("Too wide", "exceeds")  # for MaxQueryTimeRange, or for one message
_RECENT = 300  # seconds, which also allow for clocks that differ

_TITLES = COLUMNS.lower().split(",")
_JOB = next(place for place, title in enumerate(_TITLES) if title.startswith("jobid"))
_SUBMIT, _START, _END = map(_TITLES.index, ("submit", "start", "end"))


class JobRecords(NamedTuple):
    complete_from: float
    text: BinaryIO  # as if one sacct had printed it all; reading it runs the later ones


class _Slice(NamedTuple):
    end: int
    heading: bytes
    rows: Sequence[bytes]


def job_records(start: int, end: int, patience: float) -> JobRecords:
    """Before the first end of a job that is on record, others may have ended and been purged.

    So the records are taken as complete from the last submission before that.
    """
    slices = _slices(start, end, patience)
    rows: list[bytes] = []
    ends: list[int] = []
    for piece in slices:
        rows += piece.rows
        ends += _times(piece.rows, _END)
        if ends and min(ends) <= piece.end:
            break
    if not rows:
        raise CluesError("sacct lists no job in this period: give a longer one with --since")
    first_end = min(ends, default=end)
    begin = max([start, *(submit for submit in _times(rows, _SUBMIT) if submit <= first_end)])
    lines = chain([piece.heading], rows, chain.from_iterable(later.rows for later in slices))
    return JobRecords(begin, io.BufferedReader(_LineSource(lines)))


def nodes_with_jobs(moment: float, patience: float) -> set[str]:
    """The nodes of the jobs that this user can see, from about this moment until now."""
    _, *rows = _sacct(int(moment) - _RECENT, int(time.time()) + _RECENT, "NodeList", patience)
    return {name for row in set(rows) for name in expand(row.decode(errors="replace"))}


def _slices(start: int, end: int, patience: float) -> Iterator[_Slice]:
    """Each job is in the first slice that it reaches into, although sacct lists it in every one."""
    length, longest = DAY, _LONGEST_SLICE
    listed: set[tuple[bytes, ...]] = set()
    while start < end:
        stop = min(end, start + length)
        try:
            heading, *rows = _sacct(start, stop, COLUMNS, patience)
        except SlurmRefusal as error:
            if not any(words in str(error) for words in _TOO_MUCH):
                raise
            length = longest = (stop - start) // 2
            if length < _SHORTEST_SLICE:
                raise CluesError(
                    "slurmdbd refuses to list even an hour of jobs (MaxQueryTimeRange). Ask root "
                    "or a Slurm operator to run this command, since they have no such limit"
                ) from None
            continue
        runs = list(map(_run_of, rows))
        yield _Slice(stop, heading, [row for row, run in zip(rows, runs) if run not in listed])
        start, listed = stop, set(runs)
        if len(rows) < _FEW_ROWS:
            length = min(2 * length, longest)


def _sacct(start: int, end: int, columns: str, patience: float) -> list[bytes]:
    """The heading and the rows, and only of a sacct that has finished."""
    first, last = (time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(at)) for at in (start, end))
    output = ask(
        patience,
        *("sacct", "--local", "--allusers", "--allocations", "--duplicates", "--parsable2"),
        *(f"--starttime={first}", f"--endtime={last}", f"--format={columns}"),
    )
    if not output.endswith(b"\n"):
        raise CluesError(f"sacct's output is cut short. Try again, or {FROM_FILES}")
    return io.BytesIO(output).readlines()


def _run_of(row: bytes) -> tuple[bytes, ...]:
    """What tells one run of a job from any other, and stays the same while it runs."""
    cells = row.split(b"|")
    return (cells[_JOB], cells[_SUBMIT], cells[_START]) if len(cells) >= len(_TITLES) else (row,)


def _times(rows: Iterable[bytes], column: int) -> Iterator[int]:
    for row in rows:
        cells = row.rstrip().split(b"|")
        if len(cells) >= len(_TITLES) and cells[column].isdigit():
            yield int(cells[column])


class _LineSource(io.RawIOBase):
    """A stream of lines that are made only as it is read."""

    def __init__(self, lines: Iterator[bytes]) -> None:
        self._lines = lines
        self._pending = bytearray()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        room = memoryview(buffer)
        while len(self._pending) < len(room) and (line := next(self._lines, b"")):
            self._pending += line
        size = min(len(room), len(self._pending))
        room[:size] = self._pending[:size]
        del self._pending[:size]
        return size
