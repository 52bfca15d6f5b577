"""A command outlives a run that is killed. The next run must not begin another beside it."""

from __future__ import annotations

import fcntl
import os
from pathlib import Path
from typing import Optional
from urllib.parse import quote


class NodeLock:
    """The command inherits it, so it lasts until that has ended or the run releases it."""

    def __init__(self, path: Path, descriptor: int) -> None:
        self._path, self.descriptor = path, descriptor

    @classmethod
    def take(cls, folder: Path, host: str) -> Optional[NodeLock]:
        path = folder / f"command-on-{quote(host, safe='')}"
        descriptor = os.open(path, os.O_RDONLY | os.O_CREAT, 0o600)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(descriptor)
            return None
        return cls(path, descriptor)

    def release(self) -> None:
        self._path.unlink(missing_ok=True)
        os.close(self.descriptor)
