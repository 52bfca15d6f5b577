"""Follows a file to which the qmaster adds lines."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any


def new_lines(path: Path, last: dict[str, Any]) -> Iterator[bytes]:
    """The whole lines since the last call, whose place `last` keeps. The first call has none."""
    with suppress(OSError), path.open("rb") as log:
        status = os.fstat(log.fileno())
        position = last.get("position", status.st_size)
        if last.get("inode", status.st_ino) != status.st_ino or position > status.st_size:
            position = 0  # it was rotated
        log.seek(position)
        for line in log:
            if not line.endswith(b"\n"):
                break
            position += len(line)
            yield line
        last.update(inode=status.st_ino, position=position)
