"""The admin's command, running for one node."""

from __future__ import annotations

import os
import signal
import subprocess
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from typing import Optional

from clues.maintain.node_lock import NodeLock

_CHUNK = 2**20  # bytes of output that are taken at a time


class NodeCommand:
    """It has a session of its own, so that Ctrl-C or a lost terminal does not cut a patch short.

    Its output goes to a file rather than a pipe, for the same reason.
    """

    def __init__(self, command: Sequence[str], node: str, lock: NodeLock) -> None:
        self._lock = lock
        self._size: Optional[int] = None  # of the output when the command ended
        self._output, self._shown = tempfile.TemporaryFile(), 0  # noqa: SIM115
        self._process: Optional[subprocess.Popen[bytes]] = None
        self._start_error = ""
        try:
            self._process = subprocess.Popen(
                [*command, node],
                stdin=subprocess.DEVNULL,
                stdout=self._output,
                stderr=subprocess.STDOUT,
                start_new_session=True,
                pass_fds=[lock.descriptor],
            )
        except OSError as error:
            self._start_error = f"its command could not be started: {error.strerror}"

    @property
    def running(self) -> bool:
        return self._process is not None and self._process.poll() is None

    @property
    def failure(self) -> str:
        """Once it has ended. Empty if all went well."""
        if self._process is None:
            return self._start_error
        status = self._process.returncode
        if status < 0:
            return f"its command was ended by signal {-status}"
        return f"its command exited with status {status}" if status else ""

    def new_lines(self, to_the_end: bool) -> list[str]:
        """Until it has ended, a line that is still being written is kept back."""
        if to_the_end and self._size is None:  # a child that it has left may write for ever
            self._size = os.fstat(self._output.fileno()).st_size
        most = _CHUNK if self._size is None else max(0, min(_CHUNK, self._size - self._shown))
        data = os.pread(self._output.fileno(), most, self._shown)
        if b"\n" in data or not (to_the_end or len(data) == _CHUNK):
            data = data[: data.rfind(b"\n") + 1]
        self._shown += len(data)
        return data.decode(errors="replace").splitlines()

    def send(self, number: signal.Signals) -> None:
        if self._process and self.running:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, number)

    def close(self) -> None:
        self._output.close()
        self._lock.release()
