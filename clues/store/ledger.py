"""Divides each host's time into spans in which its activity and watts stay the same.

It reads no clock: time passes only when `advance` is called.
"""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Iterable
from sqlite3 import Connection
from typing import Any

from clues.store.series import SeriesWriter
from clues.store.usage import ENERGIES, SPAN_COLUMNS, WATTS, Draw, UsageTotals

_WRITE_SPAN = f"INSERT INTO spans ({SPAN_COLUMNS}) VALUES (?{', ?' * SPAN_COLUMNS.count(',')})"
_NANO = 10**9


class Ledger:
    def __init__(
        self,
        time: float,
        steps: Iterable[int],
        backlog: int | None = None,
        dry_run: bool | None = None,  # None for imported history
    ) -> None:
        self.time, self.dry_run = time, dry_run
        self.open: dict[str, tuple[float, Draw]] = {}
        self._hosts_by_activity: Counter[str] = Counter()
        # Whole numbers, so that adding and removing hosts for years leaves no error behind.
        self._nanowatts = dict.fromkeys(ENERGIES, 0)
        self.series = SeriesWriter(steps)
        self._spans: deque[tuple[Any, ...]] = deque(maxlen=backlog)
        self._run_start = time
        self._ended_runs: list[tuple[float, float, bool | None]] = []

    def advance(self, time: float) -> None:
        if time <= self.time:
            return
        per_second = UsageTotals()
        per_second.add({"seconds": 1, **self._hosts_by_activity})
        per_second.add({name: amount / _NANO for name, amount in self._nanowatts.items()})
        self.series.add_time(self.time, time, per_second)
        self.time = time

    def jump(self, time: float) -> None:
        """Moves to another time, earlier or later, without counting the time in between."""
        for host, (_, draw) in self.open.items():
            self._close(host)
            self.open[host] = time, draw
        self._ended_runs.append((self._run_start, self.time, self.dry_run))
        self.time = self._run_start = time

    def change(
        self, host: str, draw: Draw, ending: str | None = None, boot_seconds: float | None = None
    ) -> bool:
        """Returns whether a span has begun."""
        if host in self.open:
            before = self.open[host][1]
            if draw == before and not ending:
                return False
            self._close(host, ending, boot_seconds)
            self._count(before, -1)
        self.open[host] = self.time, draw
        self._count(draw, 1)
        return True

    def remove(self, host: str) -> None:
        """Ends the host's accounts now."""
        if host in self.open:
            self._close(host)
            self._count(self.open.pop(host)[1], -1)

    def write(self, sql: Connection, imported: bool = False) -> None:
        """Store all but the open spans. Call `written` once the transaction has succeeded."""
        sql.executemany(_WRITE_SPAN, self._spans)
        runs = *self._ended_runs, (self._run_start, self.time, self.dry_run)
        sql.executemany(
            "REPLACE INTO runs (start, finish, dry_run, imported) VALUES (?, ?, ?, ?)",
            [(*run, imported) for run in runs],
        )
        self.series.write(sql)

    def written(self) -> None:
        self._spans.clear()
        self._ended_runs.clear()
        self.series.written()

    def _count(self, draw: Draw, hosts: int) -> None:
        self._hosts_by_activity[draw.activity] += hosts
        for name, watts in zip(ENERGIES, draw[2:]):
            self._nanowatts[name] += hosts * round(watts * _NANO)

    def _close(
        self, host: str, ending: str | None = None, boot_seconds: float | None = None
    ) -> None:
        since, draw = self.open[host]
        if ending:
            self.series.add_ending(ending, boot_seconds)
        if ending or self.time > since:
            self._spans.append((host, since, self.time, *draw, ending, boot_seconds))


# The hosts' open spans, with SPAN_COLUMNS. Each ends at the daemon's last commit.
OPEN_SPANS = f"""
    SELECT name AS host, since AS start,
        (SELECT finish FROM runs WHERE NOT imported ORDER BY rowid DESC LIMIT 1) AS finish,
        group_name, activity, {", ".join(WATTS)}, NULL AS ending, NULL AS boot_seconds
    FROM hosts WHERE since IS NOT NULL
"""
