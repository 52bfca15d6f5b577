"""The log. Its own thread writes it, so that a blocked standard error holds up nobody."""

from __future__ import annotations

import os
import queue
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import Optional, Union

from clues.base.errors import CluesError
from clues.base.nodelist import fold
from clues.base.text import attributed, plain
from clues.model.actions import Decision

BACKLOG = 10_000  # lines
_QUIET_TIME = 60  # seconds between repeats of a warning that callers can cause at will


def describe(decision: Decision) -> str:
    """As in `n[1-4]: off -> booting: job 7 needs it (by ana)`."""
    parts = ["warning" if decision.warning else "", fold(decision.hosts)]
    parts.append(" -> ".join(state.value for state in (decision.before, decision.after) if state))
    parts.append(attributed(decision.reason.text, decision.user))
    return ": ".join(filter(None, parts))


def to_standard_error(line: str) -> None:
    # The journal adds the time itself.
    stamp = "" if "JOURNAL_STREAM" in os.environ else time.strftime("%Y-%m-%d %H:%M:%S ")
    # Not sys.stderr, whose lock a blocked thread would still hold when the interpreter exits.
    data = f"{stamp}{line}\n".encode()
    while data:
        data = data[os.write(2, data) :]


class Log:
    def __init__(self, write: Callable[[str], object] = to_standard_error) -> None:
        self._write = write
        self._lines: queue.SimpleQueue[Union[str, Decision, None]] = queue.SimpleQueue()
        self._dropped = 0
        self._quiet_until: dict[str, float] = {}
        self._thread = threading.Thread(target=self._run, name="log", daemon=True)
        self._thread.start()

    def say(self, line: Union[str, Decision]) -> None:
        if self._lines.qsize() < BACKLOG:
            self._lines.put(line)
        else:
            self._dropped += 1

    def warn(self, line: str, topic: Optional[str] = None) -> None:
        """Of warnings with one `topic`, one a minute is written."""
        if topic:
            if time.monotonic() < self._quiet_until.get(topic, 0):
                return
            self._quiet_until[topic] = time.monotonic() + _QUIET_TIME
        self.say(f"warning: {line}")

    def explain(self, error: BaseException) -> str:
        """The error in one line. One that we did not raise on purpose is also logged in full."""
        if isinstance(error, CluesError):
            return str(error) or "failed"
        lines = traceback.format_exception(type(error), error, error.__traceback__)
        for line in "".join(lines).splitlines():
            self.say(line)
        return f"internal error ({type(error).__name__}); the daemon's log has the details"

    def close(self) -> None:
        self._lines.put(None)
        self._thread.join(2)

    def _run(self) -> None:
        while (line := self._lines.get()) is not None:
            with suppress(OSError):  # the log may be on the disk that is full
                self._write(plain(line if isinstance(line, str) else describe(line)))
                if self._dropped and self._lines.empty():
                    dropped, self._dropped = self._dropped, 0
                    self._write(f"warning: {dropped} lines were lost while the log was blocked")
