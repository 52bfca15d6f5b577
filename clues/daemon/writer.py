"""The one thread that writes state and history, and keeps trying while the disk fails."""

from __future__ import annotations

import queue
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple, Optional

from clues.base.errors import CluesError
from clues.config import Config
from clues.daemon.log import Log
from clues.daemon.state_folder import StateFolder
from clues.daemon.wishes import WishList
from clues.model.actions import Amend, Decision, HostRecord, Reason, Save
from clues.store import DiskError, Recorder, StoreError
from clues.store.database import FILE_NAME, damaged
from clues.store.kept import KeptDatabase
from clues.store.recorder import COMMIT_INTERVAL, StoreEntry
from clues.store.state import read_state, read_state_without_writing

_CHECK_INTERVAL = 1  # seconds between looks at the files, and between tries while the disk fails
_MOST_AMENDMENTS = 50_000  # that wait while a write hangs; later ones are dropped


class _Batch(NamedTuple):
    entries: Sequence[StoreEntry]
    now: float
    numbered: bool  # it is committed at once, and reported


class Writer:
    """Batches are numbered from 1. One counts as written only once a restart would find it."""

    def __init__(
        self, config: Config, now: Callable[[], float], log: Log, folder: StateFolder
    ) -> None:
        self.retention = config.report.retention
        self.added = 0
        self.error = ""  # of the last attempt
        self._folder = folder
        self._path = Path(config.server.state_dir).absolute() / FILE_NAME
        self._now = now
        self._log = log
        self._batches: deque[_Batch] = deque()
        # Each is changed by one thread only.
        self._amendments_added = self._amendments_taken = 0
        self._taken = 0
        self._go_on: queue.SimpleQueue[bool] = queue.SimpleQueue()
        self._database: Optional[KeptDatabase] = None
        try:
            self._database = KeptDatabase(self._path.parent)
        except DiskError as error:
            self.error = str(error)
            saved = read_state_without_writing(self._path)
        else:
            saved = read_state(self._database)
        self._recorder = Recorder(saved, config.settings, self.retention, now())
        self._had_state = bool(saved.records or saved.values)
        self._for_engine = saved.records, dict(saved.values)
        with self.blaming_saved_state():
            stored = Save(saved.records, saved.values)
            self._wishes = WishList(config.server.recovery_dir, stored, not self._had_state, log)
        if loss := ", and ".join(filter(None, (saved.loss, self._wishes.loss))):
            self._for_engine[1]["state_lost"] = loss
        if self._wishes.lost_closed:
            self._for_engine[1]["lost_maintenance"] = self._wishes.lost_closed
        if self._wishes.lost_nodes:
            self._for_engine[1]["lost_exclusions"] = self._wishes.lost_nodes
        if self._wishes.lost_sheds:
            kept = saved.values.get("shed_orders", ())
            self._for_engine[1]["shed_orders"] = [*kept, *self._wishes.lost_sheds]
        if saved.last_seen is not None:
            self._for_engine[1]["last_seen"] = saved.last_seen

    def take_state(self) -> tuple[list[HostRecord], dict[str, Any]]:
        """What earlier runs saved, with four values of our own where they apply.

        `last_seen` is the system clock's time at the last commit. `state_lost` is a sentence, given
        at every start until a Save with any values has been stored. `lost_exclusions` names the
        nodes that were disabled in the state that is lost, and `lost_maintenance` those that a
        maintenance command had left closed.
        """
        state, self._for_engine = self._for_engine, ([], {})
        return state

    @contextmanager
    def blaming_saved_state(self) -> Iterator[None]:
        """For code that takes in the saved state. Rows of version 1 have no checksum."""
        try:
            yield
        except Exception as error:
            if isinstance(error, CluesError) or not self._had_state:
                raise
            raise damaged(self._path, f"the saved state cannot be read: {error!r}") from error

    def start(self, report: Callable[[int, str], None]) -> None:
        """After each attempt, `report` gets the last batch tried and the error, if any."""
        self._thread = threading.Thread(target=self._run, args=(report,), daemon=True)
        self._thread.start()

    def add(self, entries: Sequence[StoreEntry], now: float) -> None:
        self._batches.append(_Batch(entries, now, numbered=True))
        self.added += 1
        if not self.error:
            self._go_on.put(True)

    def add_unhurried(self, entries: Sequence[StoreEntry], now: float) -> None:
        """They go with the next commit that is due anyway, and get no number to wait for."""
        if self._amendments_added - self._amendments_taken > _MOST_AMENDMENTS:
            entries = [each for each in entries if not isinstance(each, Amend)]
        if entries:
            self._amendments_added += _amendments_in(entries)
            self._batches.append(_Batch(entries, now, numbered=False))

    def close(self, timeout: float) -> None:
        self._go_on.put(False)
        self._thread.join(timeout)
        if self.error or self._thread.is_alive():
            self._log.warning(
                f"the last changes are lost: {self.error or 'the disk does not answer'}"
            )

    def _run(self, report: Callable[[int, str], None]) -> None:
        running, next_commit = True, 0.0
        while running:
            with suppress(queue.Empty):
                running = self._go_on.get(timeout=_CHECK_INTERVAL)
            taken = self._taken
            due = bool(self.error) or time.monotonic() >= next_commit or not running
            try:
                self._take_batches()
                due = due or self._taken > taken
                self._folder.keep_lock()
                if self._rewrite_if_lost() or due:
                    next_commit = time.monotonic() + COMMIT_INTERVAL
                    self._commit()
                self._folder.catch_up()
                self.error = ""
            except StoreError as error:
                self.error = str(error)
            except Exception as error:
                self.error = self.error or self._log.explain(error)
            if due or self.error:
                report(self._taken, self.error)
            if self._batches and not self.error:
                # Batches that were added while the disk was failing did not wake this thread.
                self._go_on.put(True)
        if self._database:
            self._database.close()

    def _take_batches(self) -> None:
        for _ in range(len(self._batches)):
            entries, now, numbered = self._batches.popleft()
            if numbered:
                self._taken += 1
            else:
                self._amendments_taken += _amendments_in(entries)
            for entry in entries:
                self._recorder.add(entry, now)
                if isinstance(entry, Save):
                    self._wishes.follow(entry)

    def _commit(self) -> None:
        self._database = self._database or self._open_late()
        self._recorder.retention = self.retention
        if note := self._wishes.before_commit():
            self._recorder.add(note, self._settled_time())
        while True:
            self._recorder.commit(self._database, self._settled_time())
            # The file may have gone during the commit.
            self._folder.keep_lock()
            if not self._rewrite_if_lost():
                break
        self._wishes.after_commit()

    def _settled_time(self) -> float:
        """The time up to which the recorder has been told everything."""
        return self._batches[0].now if self._batches else self._now()

    def _open_late(self) -> KeptDatabase:
        database = KeptDatabase(self._path.parent)
        saved = read_state(database)
        if (saved.records or saved.values) and not self._had_state:
            database.close()
            raise StoreError(f"{self._path} has appeared since the start: restart to take it up")
        return database

    def _rewrite_if_lost(self) -> bool:
        if not self._database or not (trouble := self._database.trouble()):
            return False
        self._recorder.write_all_again()
        text = f"{trouble} under the running daemon; {self._database.rewrite(trouble)}"
        self._log.warning(text)
        decision = Decision((), Reason("state_rewritten", text), warning=True)
        self._recorder.add(decision, self._settled_time())
        return True


def _amendments_in(entries: Sequence[StoreEntry]) -> int:
    return sum(len(each.amendments) for each in entries if isinstance(each, Amend))
