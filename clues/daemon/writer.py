"""The one thread that writes state and history, and keeps trying while the disk fails."""

from __future__ import annotations

import queue
import threading
from collections import deque
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Optional

from clues.config import Config
from clues.daemon.log import Log
from clues.model.actions import HostRecord
from clues.store import Database, DiskError, Recorder, StoreError, load_state
from clues.store.database import FILE_NAME
from clues.store.recorder import COMMIT_INTERVAL, StoreEntry

_RETRY_INTERVAL = 1  # seconds


class Writer:
    """Batches are numbered from 1. `on_success` is called after each write that worked."""

    def __init__(
        self, config: Config, now: Callable[[], float], log: Log, on_success: Callable[[], None]
    ) -> None:
        self.retention = config.report.retention
        self.added = 0
        self.error = ""  # of the last attempt
        self._on_success = on_success
        self._config = config
        self._now = now
        self._began = now()
        self._log = log
        self._batches: deque[tuple[Sequence[StoreEntry], float]] = deque()
        self._taken = 0
        self._go_on: queue.SimpleQueue[bool] = queue.SimpleQueue()
        self._database: Optional[Database] = None
        self._recorder: Optional[Recorder] = None
        try:
            self._database = Database(config.server.state_dir, create=True)
        except DiskError as error:
            if _holds_data(Path(config.server.state_dir)):
                raise
            self.error = str(error)

    def take_state(self) -> tuple[list[HostRecord], dict[str, Any]]:
        """What earlier runs saved."""
        return load_state(self._database) if self._database else ([], {})

    def start(self, report: Callable[[int, str], None]) -> None:
        """After each attempt, `report` gets the last batch tried and the error, if any."""
        self._thread = threading.Thread(target=self._run, args=(report,), daemon=True)
        self._thread.start()

    def add(self, entries: Sequence[StoreEntry], now: float) -> None:
        self._batches.append((entries, now))
        self.added += 1
        if not self.error:
            self._go_on.put(True)

    def close(self, timeout: float) -> None:
        self._go_on.put(False)
        self._thread.join(timeout)
        if self.error or self._thread.is_alive():
            self._log.warning(
                f"the last changes are lost: {self.error or 'the disk does not answer'}"
            )

    def _run(self, report: Callable[[int, str], None]) -> None:
        running = True
        while running:
            try:
                running = self._go_on.get(
                    timeout=_RETRY_INTERVAL if self.error else COMMIT_INTERVAL
                )
                if running and not self._batches:
                    # An earlier commit has already written the batch that woke us.
                    continue
            except queue.Empty:
                pass
            try:
                self._commit()
                self._on_success()
                self.error = ""
            except StoreError as error:
                self.error = str(error)
            except Exception as error:
                self.error = self.error or self._log.explain(error)
            report(self._taken, self.error)
            if self._batches and not self.error:
                # Batches that were added while the disk was failing did not wake this thread.
                self._go_on.put(True)
        if self._database:
            self._database.close()

    def _commit(self) -> None:
        self._database = self._database or Database(self._config.server.state_dir, create=True)
        if self._recorder is None:
            settings = self._config.settings
            self._recorder = Recorder(self._database, settings, self.retention, self._began)
        for _ in range(len(self._batches)):
            entries, now = self._batches.popleft()
            self._taken += 1
            for entry in entries:
                self._recorder.add(entry, now)
        self._recorder.retention = self.retention
        self._recorder.commit(self._batches[0][1] if self._batches else self._now())


def _holds_data(state_dir: Path) -> bool:
    """Whether the database has content. If so, starting without it would forget exclusions."""
    return any(file.stat().st_size for file in state_dir.glob(FILE_NAME))
