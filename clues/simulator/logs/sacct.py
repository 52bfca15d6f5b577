"""What Slurm's `sacct` prints: parsable with any delimiter, or in aligned columns."""

from __future__ import annotations

import csv
import re
from collections.abc import Iterator
from datetime import datetime, timezone
from typing import Optional

from clues.base.errors import InputError
from clues.simulator.records import LARGEST, JobRow, Lines, LogEntry, bad_value, number

COMMAND = (
    "sacct -a -X -P -S now-90days -o JobID,User,Submit,Start,End,Elapsed,Timelimit,NNodes,NCPUS"
)

# Each fact, and the columns that can give it, best first.
_COLUMNS = {
    "id": ("jobid", "jobidraw"),
    "user": ("user", "uid", "account"),
    "submit": ("submit",),
    "eligible": ("eligible",),
    "start": ("start",),
    "end": ("end",),
    "elapsed": ("elapsedraw", "elapsed"),
    "limit": ("timelimitraw", "timelimit"),
    "nodes": ("nnodes", "allocnodes", "reqnodes"),
    "cpus": ("ncpus", "alloccpus", "reqcpus"),
    "tres": ("alloctres", "reqtres"),
}
_KNOWN = {name for names in _COLUMNS.values() for name in names}
# sacct does not quote, so these may hold the delimiter.
_FREE_TEXT = ("jobname", "constraints", "submitline", "comment", "workdir")
_LISTS = ("nodelist", "alloctres", "reqtres")
_NO_TIME = {"", "unknown", "none", "n/a"}
_NO_LIMIT = {*_NO_TIME, "unlimited", "partition_limit", "invalid"}
_DURATION = re.compile(r"(?:(\d{1,5})-)?(?:(\d{1,6}):)?(\d{1,2}):(\d{1,2}(?:\.\d+)?)", re.ASCII)
_COUNT = re.compile(r"(\d{1,9}(?:\.\d+)?)([KM]?)(?:-\d+[KM]?)?", re.ASCII | re.IGNORECASE)
_RULE = re.compile(r"-+( +-+)*\s*")


def begins_at(line: str) -> bool:
    """Whether a line is sacct's heading."""
    words = set(re.findall("[a-z]+", line.lower()))
    return len(words & _KNOWN) >= 2 and not line.startswith(("; ", "#", "$")) and " -" not in line


def read(lines: Lines) -> Iterator[LogEntry]:
    line, heading = next(lines)
    table = _Table(line, heading)
    seen: set[tuple[str, ...]] = set()
    for line, text in lines:
        if _RULE.fullmatch(text):
            table.align(text)
            continue
        cells = table.split(line, text)
        if not any(cells) or text.split() == heading.split():
            continue
        if not table.mend(line, cells):
            yield "the delimiter is in its text"
            continue
        row = _Row(table, line, cells)
        identity = row.text("id"), row.text("submit"), row.text("start")
        if row.is_step():
            yield "a step of a job"
        elif identity in seen:
            yield "listed twice"
        else:
            # Aligned columns cut long ids short, and end them with a plus.
            if identity[0] and not identity[0].endswith("+"):
                seen.add(identity)
            yield row.entry()


class _Table:
    def __init__(self, line: int, heading: str) -> None:
        self._delimiter = next((mark for mark in "|\t;," if mark in heading), "")
        if not self._delimiter and (other := re.search(r"[^\w\s\"]", heading)):
            self._delimiter = other[0]
        self._spans: list[slice] = []
        self.titles = self.split(line, heading)
        self.names = [title.lower() for title in self.titles]
        self.columns = {
            fact: self.names.index(found[0])
            for fact, names in _COLUMNS.items()
            if (found := [name for name in names if name in self.names])
        }
        has = self.columns.keys()
        for what, present in (
            ("Submit", "submit" in has),
            ("Elapsed, nor Start and End", "elapsed" in has or has >= {"start", "end"}),
            ("NNodes, NCPUS or AllocTRES", bool(has & {"nodes", "cpus", "tres"})),
        ):
            if not present:
                raise InputError(f"line {line}: there is no column {what}. Export with: {COMMAND}")

    def align(self, rule: str) -> None:
        """The dashes under the heading show where columns lie, even empty ones."""
        self._spans = [slice(*dashes.span()) for dashes in re.finditer("-+", rule)]

    def mend(self, line: int, cells: list[str]) -> bool:
        """Joins free text that the delimiter has cut up. False if that leaves a fact in doubt."""
        surplus = len(cells) - len(self.names)
        texts = _FREE_TEXT + (_LISTS if self._delimiter == "," else ())
        loose = [at for at, name in enumerate(self.names) if name in texts] if surplus > 0 else []
        if loose:
            pieces = slice(loose[0], loose[0] + surplus + 1)
            cells[pieces] = [self._delimiter.join(cells[pieces])]
            return len(loose) == 1 or not any(
                loose[0] <= at <= loose[-1] for at in self.columns.values()
            )
        if surplus < 0 or any(cells[len(self.names) :]):
            raise InputError(
                f"line {line}: {len(cells)} fields, but the heading has {len(self.names)}"
            )
        return True

    def split(self, line: int, text: str) -> list[str]:
        if self._spans:
            cells = [text[span] for span in self._spans]
        elif self._delimiter != "|" and self._delimiter and '"' in text:  # from a spreadsheet
            try:
                cells = next(csv.reader([text], delimiter=self._delimiter, skipinitialspace=True))
            except csv.Error as error:
                raise InputError(f"line {line}: {error}") from None
        else:
            cells = text.split(self._delimiter or None)
        return [cell.strip().strip('"') for cell in cells]


class _Row:
    def __init__(self, table: _Table, line: int, cells: list[str]) -> None:
        self._table, self._line, self._cells = table, line, cells

    def text(self, fact: str) -> str:
        column = self._table.columns.get(fact)
        return "" if column is None else self._cells[column]

    def is_step(self) -> bool:
        name = self.text("id")
        if name and not name.endswith("+"):
            return "." in name
        # Steps have neither a user nor a time limit.
        told = [self.text(fact) for fact in ("user", "limit") if fact in self._table.columns]
        return "." in name or (bool(told) and not told[-1])

    def entry(self) -> LogEntry:
        has = self._table.columns
        submit, start, end = self._time("submit"), self._time("start"), self._time("end")
        if submit is None:
            return "no submit time"
        if "start" in has and start is None:
            return "never started"
        if "end" in has and end is None:
            return "still running"
        # Unlike the difference of two local times, Elapsed is right across a change of the clocks.
        run = self._duration("elapsed", 1) if "elapsed" in has else (end or 0) - (start or 0)
        tres = dict(item.partition("=")[::2] for item in self.text("tres").split(","))
        return JobRow(
            # A job that is held, or waits for another, needs no node yet.
            submit=max(submit, self._time("eligible") or submit),
            run=run,
            walltime=self._duration("limit", 60),
            processors=self._count("cpus") if "cpus" in has else self._count("tres", tres, "cpu"),
            user=self.text("user"),
            nodes=self._count("nodes") if "nodes" in has else self._count("tres", tres, "node"),
            start=start,
        )

    def _title(self, fact: str) -> str:
        return self._table.titles[self._table.columns[fact]]

    def _bad(self, fact: str, expected: str) -> InputError:
        if self.text(fact).endswith("+"):
            expected += "; sacct has cut it short, which -P avoids"
        return bad_value(self._line, self._title(fact), self.text(fact), expected)

    def _time(self, fact: str) -> Optional[float]:
        text = self.text(fact)
        if text.lower() in _NO_TIME:
            return None
        if text.isdigit() and len(text) != len("20240131"):
            return number(text, self._line, self._title(fact))
        try:
            moment = datetime.fromisoformat(text.upper().replace("Z", "+00:00").replace("/", "-"))
            seconds = moment.replace(tzinfo=moment.tzinfo or timezone.utc).timestamp()
        except (ValueError, OverflowError):
            seconds = -1
        if not 0 <= seconds < LARGEST:
            raise self._bad(fact, "a time such as 2024-01-31T09:30:00 (unset SLURM_TIME_FORMAT)")
        return seconds

    def _duration(self, fact: str, raw_unit: float) -> float:
        text = self.text(fact)
        if text.lower() in _NO_LIMIT or text.lower().startswith("partition"):
            return 0
        if self._title(fact).lower().endswith("raw"):
            return max(0, number(text, self._line, self._title(fact))) * raw_unit
        if not (parts := _DURATION.fullmatch(text)):
            raise self._bad(fact, "a duration such as 1-02:30:00")
        days, hours, minutes, seconds = map(float, parts.groups("0"))
        return ((days * 24 + hours) * 60 + minutes) * 60 + seconds

    def _count(self, fact: str, within: Optional[dict[str, str]] = None, key: str = "") -> float:
        text = self.text(fact) if within is None else within.get(key, "")
        if not text:
            return 0
        if not (parts := _COUNT.fullmatch(text)) or ("." in parts[1].rstrip(".0") and not parts[2]):
            raise self._bad(fact, "a count")
        return round(float(parts[1]) * {"": 1, "K": 1024, "M": 1024**2}[parts[2].upper()])
