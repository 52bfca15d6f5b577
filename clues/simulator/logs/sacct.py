"""What Slurm's `sacct` prints: which rows are jobs, and what each held and when."""

from __future__ import annotations

import re
from array import array
from collections.abc import Sequence
from math import isnan, nan
from operator import itemgetter

from clues.base.errors import InputError
from clues.simulator.logs.records import JobLog, Lines, bad_value
from clues.simulator.logs.sacct_cells import BadCellError, allocation, duration, moment
from clues.simulator.logs.sacct_table import CUT_SHORT, FACTS, HEADING, SacctTable

# Constraints come last, since they may hold the delimiter.
COLUMNS = (
    "JobID,User,Partition,Submit,Eligible,Start,End,Elapsed,Timelimit,"
    "NNodes,NCPUS,AllocTRES,NodeList,Constraints"
)
# Without -D, sacct shows only the last run of a job that was requeued.
COMMAND = f"sacct -a -X -D -P -S now-90days -o {COLUMNS}"

_KNOWN = {name for names in FACTS.values() for name in names}
_ALLOCATED = ("nodes", "cpus", "tres", "memory", "gres", "partition", "constraints")
_BLANK_IN_STEPS = ("user", "timelimit", "timelimitraw", "partition")
_NO_NODES = {"", "none assigned", "none", "(null)"}
_UNSET = 86400  # a time of zero is printed as 1 January 1970, at an hour that depends on the zone
_RUNAWAY = 86400  # seconds past its time limit, after which a job that never ended is not believed


def begins_at(line: str) -> bool:
    """Whether a line is sacct's heading."""
    words = set(re.findall("[a-z]+", line.lower()))
    return len(words & _KNOWN) >= 2 and not line.startswith(("; ", "#", "$")) and " -" not in line


def read(lines: Lines) -> JobLog:
    line, heading = next(lines)
    table = SacctTable(line, heading)
    has = table.columns.keys()
    for what, present in (
        ("Submit", "submit" in has),
        ("Elapsed, nor Start and End", "elapsed" in has or has >= {"start", "end"}),
        ("NNodes, NCPUS or AllocTRES", bool(has & {"nodes", "cpus", "tres", "node_list"})),
    ):
        if not present:
            raise InputError(f"line {line}: there is no column {what}. Export with: {COMMAND}")
    return _SacctReader(table).read(lines)


class _SacctReader:
    def __init__(self, table: SacctTable) -> None:
        self._table, self._log = table, JobLog()
        self._log.shows_memory = bool(table.columns.keys() & {"tres", "memory"})
        # Each row gets an empty last cell, which stands for every column that is missing.
        self._at = at = {fact: table.columns.get(fact, -1) for fact in FACTS}
        self._identity = itemgetter(at["id"], at["submit"], at["start"])
        self._times = itemgetter(at["submit"], at["eligible"], at["start"], at["end"])
        self._allocated = itemgetter(*(at[fact] for fact in _ALLOCATED))
        self._run_unit = 1 if "elapsedraw" in table.names else 0
        self._limit_unit = 60 if "timelimitraw" in table.names else 0
        self._step_signs = [at for at, name in enumerate(table.names) if name in _BLANK_IN_STEPS]
        self._last_job: list[str] = []
        self._seen: set[int] = set()  # hashes, which take a fifth of the memory
        # Jobs that still ran wait here, since a later export may have more of them.
        self._running: dict[int, tuple[int, list[str]]] = {}

    def read(self, lines: Lines) -> JobLog:
        log = self._log
        rows = self._table.rows(lines)
        for line, cells in rows:
            if cells == HEADING:
                log.exports.append(len(log))
            elif isinstance(cells, str):
                log.skip(line, cells)
            else:
                cells.append("")
                try:
                    self._take(line, cells)
                except BadCellError as error:
                    if not log or next(lines, None):
                        raise self._explained(error, line, cells) from None
                    log.skip(line, CUT_SHORT)
        log.exports.append(len(log))
        self._add_running()
        return log

    def _explained(self, error: BadCellError, line: int, cells: list[str]) -> InputError:
        at, expected = self._at[error.fact], error.expected
        if cells[at].endswith("+"):
            expected += "; sacct has cut it short, which -P avoids"
        return bad_value(line, self._table.titles[at], cells[at], expected)

    def _take(self, line: int, cells: list[str]) -> None:
        if self._is_step(line, cells):
            return self._log.skip(line, "a step of a job")
        self._last_job = cells
        identity = self._identity(cells)
        # Aligned columns cut long ids short, and end them with a plus.
        is_named = identity[0] and identity[0][-1] != "+"
        key = hash(identity) if is_named else line
        if key in self._seen:
            return self._log.skip(line, "listed twice")
        if self._running.pop(key, None):
            self._log.skip(line, "listed twice")
        if self._add(line, cells, nan):
            self._seen.add(key)
        else:
            self._running[key] = line, cells

    def _add_running(self) -> None:
        log, at = self._log, self._at["start"]
        starts = [moment("start", cells[at]) for _, cells in self._running.values()]
        now = max((time for time in (*starts, *log.end) if not isnan(time)), default=0)
        for line, cells in self._running.values():
            self._add(line, cells, now)

    def _add(self, line: int, cells: list[str], now: float) -> bool:
        """Adds or skips a job. False for one that still runs, until `now` is known."""
        log, at = self._log, self._at
        submitted, became_eligible, started, ended = self._times(cells)
        submit, start, end = (
            moment("submit", submitted),
            moment("start", started),
            moment("end", ended),
        )
        if not submit >= _UNSET:
            log.skip(line, "no submit time")
            return True
        if at["start"] >= 0 and not start >= _UNSET:
            log.skip(line, "never started")
            return True
        # A job that is held, or waits for another, needs no node yet.
        if became_eligible and became_eligible != submitted:
            eligible = moment("eligible", became_eligible)
            submit = eligible if eligible > submit else submit
        walltime = duration("limit", cells[at["limit"]], self._limit_unit)
        # Unlike the difference of two local times, Elapsed is right across a change of the clocks.
        run = duration("elapsed", cells[at["elapsed"]], self._run_unit)
        nodes = self._nodes(cells[at["node_list"]])
        held = allocation(self._allocated(cells), len(nodes))
        still_runs = isnan(end) and at["end"] >= 0
        if still_runs and isnan(now):
            return False
        if at["elapsed"] < 0:
            run = (now if still_runs else end) - start
        if still_runs and walltime and run > walltime + _RUNAWAY:
            log.skip(line, "never ended, long past its time limit")
            return True
        if isnan(start):
            start = end - run
        elif not end > start:
            end = start + run
        times = submit, start, end, run, walltime
        log.add(line, times, cells[at["user"]], held, () if isnan(start) else nodes)
        return True

    def _nodes(self, text: str) -> Sequence[array[int]]:
        if text.lower() in _NO_NODES or text[-1] == "+":
            return ()
        try:
            return self._log.nodes_in(text)
        except InputError as error:
            raise BadCellError("node_list", f"a list of nodes: {error}") from None

    def _is_step(self, line: int, cells: list[str]) -> bool:
        name = cells[self._at["id"]]
        if "." in name:
            return True
        if name and name[-1] != "+":
            return False
        if self._step_signs:
            return not all(cells[at] for at in self._step_signs)
        if cells[self._at["name"]] in ("batch", "extern"):
            return True
        return bool(name and self._last_job) and self._continues_last_job(line, cells)

    def _continues_last_job(self, line: int, cells: list[str]) -> bool:
        """Whether a row whose id is cut before any dot is a step. Steps follow their job."""
        name, submit, start = self._identity(cells)
        job_name, job_submit, _ = self._identity(self._last_job)
        if not job_name.startswith(name[:-1]):
            return False
        # The tasks of an array are submitted together. A step is submitted as it starts.
        if not job_name.endswith("+") or (submit != job_submit and start in ("", submit)):
            return True
        if start not in ("", submit):
            return False
        raise InputError(
            f"line {line}: sacct has cut the id {name[:40]!r} short, so it may be a job or a step. "
            f"Export with: {COMMAND}"
        )
