"""Starts the reader of meters once there is one to read. Until then it costs nothing."""

from __future__ import annotations

import threading
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Optional

from clues.config import Config

if TYPE_CHECKING:
    from clues.daemon.meters import MeterReader


class MeterSwitch:
    """It also knows which hosts have a power command or a power read ahead, which come first."""

    def __init__(
        self, config: Callable[[], Config], start: Callable[[], MeterReader], any_driver: bool
    ) -> None:
        """With `any_driver`, the drivers are not the configured ones, and any may have a meter."""
        self._config = config
        self._start = start
        self._any_driver = any_driver
        self._reader: Optional[MeterReader] = None
        self._stopped = False
        self._starting = threading.Lock()
        self._calls: Counter[str] = Counter()
        self._counting = threading.Lock()

    @property
    def runs_programs(self) -> bool:
        return bool(self._reader and self._reader.runs_programs)

    def follow(self) -> None:
        """Call it after a reload or a manager's read, and not on the engine's thread."""
        config = self._config()
        groups = frozenset(
            name
            for name, power in config.power.items()
            if power.meter_interval
            and (self._any_driver or power.may_have_meter(config.server.bin_dir))
        )
        with self._starting:
            if groups and not (self._reader or self._stopped):
                self._reader = self._start()
            if self._reader and config is self._config():
                self._reader.follow(config, groups)

    def note_moves(self, hosts: Sequence[str]) -> None:
        if self._reader:
            self._reader.note_moves(hosts)

    def stop(self) -> None:
        with self._starting:
            self._stopped = True
        if self._reader:
            self._reader.stop()

    def is_busy(self, host: str) -> bool:
        return host in self._calls

    def expect_calls(self, hosts: Sequence[str]) -> None:
        """Each of these hosts is queued for one `calling`."""
        with self._counting:
            self._calls.update(hosts)

    @contextmanager
    def calling(self, host: str) -> Iterator[None]:
        try:
            if self._reader:
                self._reader.give_way(host)
            yield
        finally:
            with self._counting:
                self._calls[host] -= 1
                if self._calls[host] <= 0:
                    del self._calls[host]
