"""The daemon's writer: turns the engine's actions into state and history."""

from __future__ import annotations

from collections import deque
from sqlite3 import Connection
from typing import Union

from clues.model.actions import (
    Amend,
    Decision,
    HostRecord,
    JobsStarted,
    NoteShed,
    Save,
    ShedRecord,
    Waited,
)
from clues.model.dry_run import WouldBe
from clues.model.events import ClockSet, Reconfigured
from clues.model.nodes import State
from clues.model.settings import Settings
from clues.store.amendments import Amendments
from clues.store.database import Database
from clues.store.decisions import write_decisions
from clues.store.ledger import OPEN_SPANS, Ledger
from clues.store.loss import write_loss
from clues.store.redating import redate
from clues.store.retention import Caps, tidy, time_before
from clues.store.series import STEPS, trim_series
from clues.store.sheds import write_sheds
from clues.store.state import SavedState, write_hosts, write_values
from clues.store.usage import ENDINGS, SPAN_COLUMNS, draw_of, would_be

StoreEntry = Union[Save, Decision, Waited, JobsStarted, Amend, NoteShed, ClockSet, Reconfigured]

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
        saved: SavedState,
        settings: Settings,
        retention: float,
        now: float,
        caps: Caps | None = None,
    ) -> None:
        self.retention = retention
        self._settings = settings
        self._caps = caps or Caps()
        self._offset = 0.0
        self._next_tidy = now + _TIDY_INTERVAL
        self._ledger = Ledger(now, STEPS, _BACKLOG, settings.policy.dry_run)
        self._amendments = Amendments(now, self._ledger.series, _BACKLOG, settings.policy.dry_run)
        self._sheds: dict[tuple[str, float], ShedRecord] = {}
        self._next_forgetting = now
        self._boot_starts: dict[str, float] = {}
        # The whole state, so that it can be written again if the database is lost.
        self._hosts = {record.name: record for record in saved.records}
        self._values = dict(saved.values)
        self._loss = saved.loss
        # Sets that keep their order, of what the next commit writes.
        self._changed_hosts: dict[str, None] = {}
        self._changed_values: dict[str, None] = {}
        self._write_all = True
        self._decisions: deque[tuple[float, Decision]] = deque(maxlen=_BACKLOG)
        self._waits: deque[tuple[float, str, str, float, int]] = deque(maxlen=_BACKLOG)
        self._last_run_is_open = True
        self._new_runs = 1  # begun since the last commit
        for record in saved.records:
            if record.state is not State.UNKNOWN or record.name in saved.open_spans:
                self._charge(record)

    def add(self, entry: StoreEntry, now: float) -> None:
        self._ledger.advance(now + self._offset)
        if now >= self._next_forgetting:  # with no database to open, there is no commit to do it
            self._forget_expired(now)
        if isinstance(entry, Save):
            self._add_save(entry, now)
        elif isinstance(entry, Decision):
            self._decisions.append((self._ledger.time, entry))
        elif isinstance(entry, Waited):
            if entry.seconds > 0:
                self._add_wait(entry)
        elif isinstance(entry, JobsStarted):
            self._waits.append((self._ledger.time, "", "", 0, entry.jobs))
        elif isinstance(entry, Amend):
            for amendment in entry.amendments:
                self._amendments.add(amendment, self._steady_time)
        elif isinstance(entry, NoteShed):
            self._sheds[entry.shed.name, entry.shed.start] = entry.shed
        elif isinstance(entry, ClockSet):
            self._begin_run(entry.offset)
        else:
            self._settings = entry.settings
            if entry.settings.policy.dry_run != self._ledger.dry_run:
                self._begin_run(self._offset)
            self._update_all_draws()

    def write_all_again(self) -> None:
        """The next commit replaces the stored state with ours."""
        self._write_all = True

    def commit(self, database: Database, now: float) -> None:
        ledger = self._ledger
        ledger.advance(now + self._offset)
        self._forget_expired(now)
        with database.writing() as sql:
            if self._last_run_is_open:
                sql.execute(
                    f"""INSERT INTO spans ({SPAN_COLUMNS})
                    SELECT * FROM ({OPEN_SPANS}) WHERE finish > start"""
                )
            self._write_state(sql)
            ledger.write(sql)
            self._amendments.write(sql)
            write_sheds(sql, self._sheds.values())
            write_decisions(sql, self._decisions, self._settings)
            sql.executemany("INSERT INTO waits VALUES (?, ?, ?, ?, ?)", self._waits)
            moves = redate(sql, self._new_runs)
            if now >= self._next_tidy:
                trim_series(sql, ledger.time)
                if not tidy(sql, time_before(sql, ledger.time, self.retention), self._caps):
                    self._next_tidy = now + _TIDY_INTERVAL
        self._last_run_is_open = self._write_all = False
        self._new_runs = 0
        ledger.written()
        self._amendments.written()
        self._amendments.note_redating(moves)
        self._sheds.clear()
        for gathered in (self._changed_hosts, self._changed_values, self._decisions, self._waits):
            gathered.clear()

    @property
    def _steady_time(self) -> float:
        """How far the accounts have got. A `now` may be a moment behind that."""
        return self._ledger.time - self._offset

    def _forget_expired(self, now: float) -> None:
        self._next_forgetting = now + _TIDY_INTERVAL
        self._ledger.series.forget_expired(self._ledger.time)
        self._amendments.forget_gone(now)

    def _begin_run(self, offset: float) -> None:
        """The system clock has been stepped, or a dry run has begun or ended."""
        before, dry_run = self._ledger.time, self._settings.policy.dry_run
        after = before + (offset - self._offset)
        self._amendments.note_run(self._steady_time, offset, before, after, dry_run)
        self._ledger.jump(after)
        self._ledger.dry_run = dry_run
        self._offset = offset
        self._new_runs += 1
        self._changed_hosts.update(dict.fromkeys(self._ledger.open))

    def _write_state(self, sql: Connection) -> None:
        if self._write_all:
            sql.execute("DELETE FROM hosts")
            sql.execute("DELETE FROM engine_values")
            write_loss(sql, self._loss)
        hosts = self._hosts if self._write_all else self._changed_hosts
        values = self._values if self._write_all else self._changed_values
        gone = [(name,) for name in hosts if name not in self._hosts]
        sql.executemany("DELETE FROM hosts WHERE name = ?", gone)
        records = (self._hosts[name] for name in hosts if name in self._hosts)
        write_hosts(sql, records, self._ledger.open)
        write_values(sql, {name: self._values[name] for name in values})

    def _add_save(self, save: Save, now: float) -> None:
        self._values.update(save.values)
        self._changed_values.update(dict.fromkeys(save.values))
        if save.values and self._loss:
            # The engine's first values hold what it has made of the loss. They replace our note.
            self._loss, self._write_all = "", True
        for record in save.hosts:
            if record.gone:
                self._hosts.pop(record.name, None)
                self._boot_starts.pop(record.name, None)
                self._ledger.remove(record.name)
                self._amendments.note_gone(record.name, self._steady_time)
            else:
                self._add_record(record, now)
            self._changed_hosts[record.name] = None

    def _add_record(self, record: HostRecord, now: float) -> None:
        name = record.name
        old = self._hosts.get(name)
        before = old.state if old else State.UNKNOWN
        self._hosts[name] = record
        # A stray line or an imported exclusion may name a machine that does not exist.
        if record.state is State.UNKNOWN and name not in self._ledger.open:
            return
        # A boot that spans a restart has no start here: it is counted, but not timed.
        if record.state is State.BOOTING and before is not State.BOOTING:
            self._boot_starts[name] = now
        if record.untimed:
            self._boot_starts.pop(name, None)
        ending, boot_seconds = ENDINGS.get((before, record.state)), None
        if record.state is not State.BOOTING:
            began = self._boot_starts.pop(name, None)
            if ending == "boots" and began is not None:
                boot_seconds = now - began
        would_boot = would_be(record) == WouldBe.BOOTING != (old and would_be(old))
        if would_boot and self._ledger.dry_run:
            if name not in self._ledger.open:  # the count needs a span to end, however short
                self._charge(record)
            ending = ending or "would_boots"  # counted as it begins, since it cannot fail
        self._charge(record, ending, boot_seconds)

    def _charge(
        self, record: HostRecord, ending: str | None = None, boot_seconds: float | None = None
    ) -> None:
        draw = draw_of(record, self._settings.group_of(record.name), self._settings.policy.dry_run)
        if self._ledger.change(record.name, draw, ending, boot_seconds):
            self._amendments.note_span(record.name, draw.group, self._steady_time)

    def _add_wait(self, waited: Waited) -> None:
        hosts = {(host, self._settings.group_of(host).name) for host in waited.hosts}
        scopes = sorted({("", ""), *(("", group) for _, group in hosts), *hosts})
        self._waits.extend((self._ledger.time, *scope, waited.seconds, 0) for scope in scopes)

    def _update_all_draws(self) -> None:
        for name in self._ledger.open:
            self._charge(self._hosts[name])
            self._changed_hosts[name] = None
