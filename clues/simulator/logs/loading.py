"""Opens a job log of either format, plain or gzipped."""

from __future__ import annotations

import gzip
import io
import os
import zlib
from collections.abc import Callable
from itertools import chain, count, islice
from pathlib import Path
from typing import BinaryIO, Optional, TextIO, cast

from clues.base.errors import InputError
from clues.simulator.logs import sacct, swf
from clues.simulator.logs.fitting import LogOptions, workload_of
from clues.simulator.logs.records import JobLog, Lines
from clues.simulator.workload import Workload

__all__ = ["EXAMPLE", "LogOptions", "load", "read"]

EXAMPLE = Path(__file__).with_name("example.swf")

MAX_ROWS = 5_000_000
_MAX_LINE = 65_536
_MAX_PREAMBLE = 1000
_PROGRESS_LINES = 5000
_DEFAULTS = LogOptions()


def load(
    path: Path, options: LogOptions = _DEFAULTS, progress: Optional[Callable[[float], None]] = None
) -> Workload:
    """`progress` is told the share of the file that is read."""
    try:
        with path.open("rb") as raw:
            size = os.fstat(raw.fileno()).st_size if raw.seekable() else 0

            def report(_: int) -> None:
                if progress and size:
                    progress(min(1, raw.tell() / size))

            packed = raw.peek(2).startswith(b"\x1f\x8b")
            data = cast(BinaryIO, gzip.GzipFile(fileobj=raw)) if packed else raw
            return read(data, options, report)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def read(
    stream: BinaryIO, options: LogOptions, progress: Optional[Callable[[int], None]] = None
) -> Workload:
    """`progress` is told the number of lines that are read. The stream is left open."""
    text = io.TextIOWrapper(stream, encoding="utf-8-sig", errors="replace")
    try:
        log = _log_of(_numbered(text, progress))
    finally:
        text.detach()
    return workload_of(log, options)


def _numbered(text: TextIO, progress: Optional[Callable[[int], None]]) -> Lines:
    for number in count(1):
        try:
            line = text.readline(_MAX_LINE + 1)
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise InputError(f"line {number}: the gzip data is damaged: {error}") from None
        if progress and not (line and number % _PROGRESS_LINES):
            progress(number if line else number - 1)
        if not line:
            return
        if "\0" in line:
            raise InputError(f"line {number}: this is not UTF-8 text, plain or gzipped")
        if len(line) > _MAX_LINE:
            raise InputError(f"line {number}: it is longer than {_MAX_LINE:,} characters")
        if number > MAX_ROWS:
            raise InputError(f"line {number}: a log may have at most {MAX_ROWS:,} lines")
        if not line.isspace():
            yield number, line.rstrip("\n")


def _log_of(lines: Lines) -> JobLog:
    """Passes over titles and comments, up to the first line that shows the format."""
    stray = None
    for line in islice(lines, _MAX_PREAMBLE):
        for begins_at, reader in ((swf.begins_at, swf.read), (sacct.begins_at, sacct.read)):
            if begins_at(line[1]):
                return reader(chain([line], lines))
        if not line[1].lstrip().startswith((";", "#")):
            stray = stray or line
    if not stray:
        raise InputError("it lists no jobs")
    raise InputError(
        f"line {stray[0]}: {stray[1][:60]!r} is neither an SWF job nor sacct's heading. "
        f"From Slurm, export with: {sacct.COMMAND}"
    )
