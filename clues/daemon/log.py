"""The daemon's log. A thread of its own writes it, so a blocked standard error delays nobody."""

from __future__ import annotations

import logging
import os
import queue
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from logging.handlers import QueueHandler, QueueListener
from typing import Optional

from clues.base.errors import CluesError
from clues.base.nodelist import fold
from clues.base.text import attributed, plain
from clues.model.actions import Decision

BACKLOG = 10_000  # lines
_QUIET_TIME = 60  # seconds between repeats of a warning that callers can cause at will
_CLOSE_TIMEOUT = 2  # seconds


def describe(decision: Decision) -> str:
    """As in `n[1-4]: off -> booting: job 7 needs it (by ana)`."""
    parts = [fold(decision.hosts)]
    parts.append(" -> ".join(state.value for state in (decision.before, decision.after) if state))
    parts.append(attributed(decision.reason.text, decision.user))
    return ": ".join(filter(None, parts))


def to_standard_error(line: str) -> None:
    # The journal adds the time itself.
    stamp = "" if "JOURNAL_STREAM" in os.environ else time.strftime("%Y-%m-%d %H:%M:%S ")
    # logging.StreamHandler will not do. A thread that is blocked in it holds the locks of the
    # handler and of sys.stderr, and the interpreter waits for both when it exits.
    data = f"{stamp}{line}\n".encode()
    while data:
        data = data[os.write(2, data) :]


class Log:
    """Each daemon has a logger of its own, since one process may run several daemons."""

    def __init__(self, write: Callable[[str], object] = to_standard_error) -> None:
        backlog = _Backlog(queue.SimpleQueue())
        self._logger = logging.Logger("clues")
        self._logger.addFilter(_RepeatFilter())
        self._logger.addHandler(backlog)
        self._writer = _LineWriter(backlog, write)
        self._writer.start()

    def info(self, line: str) -> None:
        self._logger.info(line)

    def warning(self, line: str, topic: Optional[str] = None) -> None:
        """Of the warnings that share a `topic`, only one a minute is written."""
        self._logger.warning(line, extra={"topic": topic})

    def error(self, line: str) -> None:
        self._logger.error(line)

    def decision(self, decision: Decision) -> None:
        self._logger.log(logging.WARNING if decision.warning else logging.INFO, decision)

    def explain(self, error: BaseException) -> str:
        """Returns the error as one line. An unexpected one also has its traceback logged."""
        if isinstance(error, CluesError):
            return str(error) or "failed"
        lines = traceback.format_exception(type(error), error, error.__traceback__)
        for line in "".join(lines).splitlines():
            self.info(line)
        return f"internal error ({type(error).__name__}); the daemon's log has the details"

    def close(self) -> None:
        self._writer.stop()


class _RepeatFilter(logging.Filter):
    def __init__(self) -> None:
        super().__init__()
        self._quiet_until: dict[str, float] = {}

    def filter(self, record: logging.LogRecord) -> bool:
        if topic := getattr(record, "topic", None):
            if time.monotonic() < self._quiet_until.get(topic, 0):
                return False
            self._quiet_until[topic] = time.monotonic() + _QUIET_TIME
        return True


class _Backlog(QueueHandler):
    """Queues up to BACKLOG records, unformatted, and counts those that it has to drop."""

    queue: queue.SimpleQueue[logging.LogRecord]
    dropped = 0

    def emit(self, record: logging.LogRecord) -> None:
        if self.queue.qsize() < BACKLOG:
            self.enqueue(record)
        else:
            self.dropped += 1


class _LineWriter(QueueListener):
    """Formats and writes the records on its own thread."""

    def __init__(self, backlog: _Backlog, write: Callable[[str], object]) -> None:
        super().__init__(backlog.queue)
        self._backlog = backlog
        self._write = write

    def handle(self, record: logging.LogRecord) -> None:
        line = describe(record.msg) if isinstance(record.msg, Decision) else record.getMessage()
        if record.levelno >= logging.WARNING:
            line = f"{record.levelname.lower()}: {line}"
        with suppress(OSError):  # the log may be on the disk that is full
            self._write(plain(line))
            if self._backlog.dropped and self._backlog.queue.empty():
                dropped, self._backlog.dropped = self._backlog.dropped, 0
                self._write(f"warning: {dropped} lines were lost while the log was blocked")

    def stop(self) -> None:
        """Has a time limit, because the inherited one waits for ever if the output is blocked."""
        self.enqueue_sentinel()
        if self._thread:
            self._thread.join(_CLOSE_TIMEOUT)
