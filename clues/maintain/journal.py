"""The nodes that a run has finished, kept so that the same command line can go on from there."""

from __future__ import annotations

import fcntl
import hashlib
import json
import os
import time
from collections.abc import Sequence
from pathlib import Path

from clues.base.errors import CluesError

# Next week's round of patches may well have the same command line, and must skip no node.
KEPT_FOR = 3 * 86400.0  # seconds after the run stopped


class Journal:
    def __init__(self, config: str, nodes: Sequence[str], command: Sequence[str]) -> None:
        """The file is named by a digest, since a command may hold a secret."""
        digest = hashlib.sha256(json.dumps([config, sorted(nodes), command]).encode()).hexdigest()
        self.folder = Path(os.path.expanduser("~/.clues"))
        self._path = self.folder / f"maintain-{digest[:16]}"
        try:
            self.folder.mkdir(mode=0o700, exist_ok=True)
            self._file = self._path.open("a+", encoding="utf-8")
        except OSError as error:
            raise CluesError(
                f"cannot keep the list of finished nodes in {self.folder}: {error.strerror}. "
                "Set HOME to a folder that you can write to"
            ) from None
        try:
            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            self._file.close()
            raise CluesError("the same `clues maintain` is still running") from None
        self.stopped_at = os.fstat(self._file.fileno()).st_mtime
        if abs(time.time() - self.stopped_at) > KEPT_FOR:
            self.forget()

    def done(self) -> set[str]:
        """A last line that a crash cut short could spell another node's name."""
        self._file.seek(0)
        return set(self._file.read().split("\n")[:-1])

    def add(self, node: str) -> None:
        print(node, file=self._file, flush=True)

    def forget(self) -> None:
        self._file.truncate(0)

    def close(self, finished: bool) -> None:
        if finished or not self.done():
            self._path.unlink(missing_ok=True)
        else:
            os.utime(self._file.fileno())
        self._file.close()
