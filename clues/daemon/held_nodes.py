"""Tells a manager's prolog which nodes have yet to pass their ready check.

That runs for every job and must not depend on our answering, so the list is a file. The prolog
believes it only while it is fresh: a daemon that is dead or hung holds no job up for long.
"""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from clues.daemon.log import Log
from clues.files import replace_text
from clues.quick_config import HELD_NODES_FILE, HELD_NODES_LIFE

_RENEWAL = HELD_NODES_LIFE / 5


class HeldNodesFile:
    """`lag` gives the seconds for which the engine has been stuck."""

    def __init__(self, state_dir: str, lag: Callable[[], float], log: Log) -> None:
        self._path, self._lag, self._log = Path(state_dir, HELD_NODES_FILE), lag, log
        self._nodes: Sequence[str] = ()
        self._changed = threading.Event()
        self._closed = False
        self._thread = threading.Thread(target=self._run, name="held nodes", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def replace(self, nodes: Sequence[str]) -> None:
        self._nodes = nodes
        self._changed.set()

    def close(self) -> None:
        """The file stays, so that it bridges a restart."""
        self._closed = True
        self._changed.set()
        self._thread.join(1)

    def _run(self) -> None:
        while True:
            changed = self._changed.wait(_RENEWAL if self._nodes else None)
            self._changed.clear()
            if self._closed:
                return
            try:
                if changed or not self._path.exists():
                    replace_text(self._path, "".join(f"{node}\n" for node in self._nodes))
                    self._path.chmod(0o644)  # whatever our umask
                elif self._lag() < HELD_NODES_LIFE:
                    os.utime(self._path)
            except OSError as error:
                text = f"jobs do not wait for ready checks: cannot write {self._path}"
                self._log.warning(f"{text}: {error.strerror}", "held nodes")
                with suppress(OSError):  # an old list would hold jobs for nodes that have passed
                    self._path.unlink()
