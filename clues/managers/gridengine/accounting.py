"""Finds in the accounting file the jobs that came and went between two reads."""

from __future__ import annotations

import os
import time
from contextlib import suppress

from clues.managers.gridengine import config
from clues.managers.gridengine.logs import new_lines
from clues.managers.memory import remembered

_HOST, _JOB, _START, _END = 1, 5, 9, 10  # among a record's fields
_READS_KEPT = 100  # a record is written up to `flush_time` late, which is 15 s by default


def unseen_jobs() -> dict[str, str]:
    """By host, the last such job that has been recorded since the last call."""
    found, path = {}, config.common_folder() / "accounting"
    with remembered("accounting") as last:
        reads = last["reads"] = [*last.get("reads", ())[-_READS_KEPT:], int(time.time())]
        if not os.path.exists(path):  # the first job to end will make it
            last.setdefault("position", 0)
        for line in new_lines(path, last):
            fields = line.decode(errors="replace").split(":")
            with suppress(IndexError, ValueError):  # a comment, or another release's format
                start, end = int(fields[_START]), int(fields[_END])
                if start >= reads[0] and not any(start < read <= end for read in reads):
                    found[fields[_HOST]] = f"{int(fields[_JOB])}.{end}"
    return found
