"""The daemon's writer: turns the engine's actions into state and history."""

from __future__ import annotations

from collections import deque
from typing import Any, Union

from clues.model.actions import Decision, HostRecord, Save, Waited
from clues.model.events import ClockSet, Reconfigured
from clues.model.nodes import State
from clues.model.settings import Settings
from clues.store.database import Database
from clues.store.decisions import write_decisions
from clues.store.ledger import OPEN_SPANS, Ledger
from clues.store.retention import Caps, tidy
from clues.store.series import STEPS, trim_series
from clues.store.state import load_state, write_state
from clues.store.usage import ENDINGS, draw_of

StoreEntry = Union[Save, Decision, Waited, ClockSet, Reconfigured]

COMMIT_INTERVAL = 5  # seconds; a crash loses at most this much running time from the accounts
_TIDY_INTERVAL = 60
_BACKLOG = 100_000  # rows of each kind held while the disk fails; then the oldest are dropped


class Recorder:
    """`add` gathers in memory, and `commit` writes. Every `now` is the engine's steady clock.

    Commit at least every COMMIT_INTERVAL, and last of all: a commit also notes that the daemon
    was running. One that fails raises StoreError and keeps everything for the next.
    """

    def __init__(
        self,
        database: Database,
        settings: Settings,
        retention: float,
        now: float,
        caps: Caps | None = None,
    ) -> None:
        self.retention = retention
        self._database = database
        self._settings = settings
        self._caps = caps or Caps()
        self._offset = 0.0
        self._next_tidy = now + _TIDY_INTERVAL
        self._ledger = Ledger(now, STEPS, _BACKLOG)
        self._boot_starts: dict[str, float] = {}
        self._records: dict[str, HostRecord] = {}
        self._values: dict[str, Any] = {}
        self._decisions: deque[tuple[float, Decision]] = deque(maxlen=_BACKLOG)
        self._waits: deque[tuple[float, str, str, float]] = deque(maxlen=_BACKLOG)
        self._last_run_is_open = True
        # An imported exclusion may name a machine that no longer exists.
        self._hosts = {
            record.name: record._replace(memory={})
            for record in load_state(database)[0]
            if record.memory or record.state is not State.UNKNOWN
        }
        self._reopened: set[str] = set()
        self._update_all_draws()

    def add(self, entry: StoreEntry, now: float) -> None:
        self._ledger.advance(now + self._offset)
        if isinstance(entry, Save):
            self._values.update(entry.values)
            for record in entry.hosts:
                self._add_record(record, now)
        elif isinstance(entry, Decision):
            self._decisions.append((self._ledger.time, entry))
        elif isinstance(entry, Waited):
            if entry.seconds > 0:
                self._add_wait(entry)
        elif isinstance(entry, ClockSet):
            self._ledger.jump(self._ledger.time + entry.offset - self._offset)
            self._offset = entry.offset
            self._reopened.update(self._hosts)
        else:
            self._settings = entry.settings
            self._update_all_draws()

    def commit(self, now: float) -> None:
        ledger = self._ledger
        ledger.advance(now + self._offset)
        ledger.series.forget_expired(ledger.time)
        with self._database.writing() as sql:
            if self._last_run_is_open:
                sql.execute(f"INSERT INTO spans SELECT * FROM ({OPEN_SPANS}) WHERE finish > start")
                sql.execute("UPDATE hosts SET since = NULL")
            write_state(sql, self._records.values(), self._values)
            sql.executemany(
                """UPDATE hosts SET since = ?, group_name = ?, activity = ?, watts = ?,
                always_on_watts = ? WHERE name = ?""",
                [(ledger.open[name][0], *ledger.open[name][1], name) for name in self._reopened],
            )
            ledger.write(sql)
            write_decisions(sql, self._decisions, self._settings)
            sql.executemany("INSERT INTO waits VALUES (?, ?, ?, ?)", self._waits)
            if now >= self._next_tidy:
                trim_series(sql, ledger.time)
                # Use the earlier of the two clocks, so that a wrong jump forward does not expire
                # the history.
                if not tidy(sql, min(now, ledger.time) - self.retention, self._caps):
                    self._next_tidy = now + _TIDY_INTERVAL
        self._last_run_is_open = False
        ledger.written()
        for gathered in (self._records, self._values, self._decisions, self._waits, self._reopened):
            gathered.clear()

    def _add_record(self, record: HostRecord, now: float) -> None:
        name = record.name
        before = self._hosts[name].state if name in self._hosts else State.UNKNOWN
        ending, boot_seconds = ENDINGS.get((before, record.state)), None
        if record.state is not State.BOOTING:
            # A boot that spans a restart has no start here: it is counted, but not timed.
            began = self._boot_starts.pop(name, None)
            if ending == "boots" and began is not None:
                boot_seconds = now - began
        elif before is not State.BOOTING:
            self._boot_starts[name] = now
        draw = draw_of(record, self._settings.group_of(name))
        self._ledger.change(name, draw, ending, boot_seconds)
        self._records[name] = record
        self._hosts[name] = record._replace(memory={})
        self._reopened.add(name)

    def _add_wait(self, waited: Waited) -> None:
        hosts = {(host, self._settings.group_of(host).name) for host in waited.hosts}
        scopes = sorted({("", ""), *(("", group) for _, group in hosts), *hosts})
        self._waits.extend((self._ledger.time, *scope, waited.seconds) for scope in scopes)

    def _update_all_draws(self) -> None:
        for name, record in self._hosts.items():
            self._ledger.change(name, draw_of(record, self._settings.group_of(name)))
        self._reopened.update(self._hosts)
