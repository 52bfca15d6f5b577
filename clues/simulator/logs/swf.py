"""The Standard Workload Format of the Parallel Workloads Archive."""

from __future__ import annotations

import re
from math import ceil, nan

from clues.base.errors import InputError
from clues.simulator.logs.records import Allocation, JobLog, Lines, number

_FIELDS = 18
_USED = {
    1: "the submit time",
    2: "the wait",
    3: "the run time",
    4: "the number of processors",
    7: "the number of processors requested",
    8: "the requested time",
}
_USER = 11
_HEADER = re.compile(r";\s*(UnixStartTime|MaxNodes|MaxProcs)\s*:\s*([0-9]{1,10})\b", re.IGNORECASE)
_JOB = re.compile(r"([-+.0-9]+\s+){5}")


def begins_at(line: str) -> bool:
    """Whether a line is surely of this format."""
    line = line.strip()
    return bool(_HEADER.match(line) or _JOB.match(line))


def read(lines: Lines) -> JobLog:
    log = JobLog()
    log.is_swf = True
    header = {"unixstarttime": 0, "maxnodes": 0, "maxprocs": 0}
    for line, text in lines:
        fields = text.split()
        if fields[0].startswith((";", "#")):
            if fact := _HEADER.match(text.strip()):
                header[fact[1].lower()] = int(fact[2])
            continue
        if len(fields) < _FIELDS:
            raise InputError(f"line {line}: an SWF job has {_FIELDS} fields, not {len(fields)}")
        submit, wait, run, given, asked, walltime = (
            number(fields[index], line, name) for index, name in _USED.items()
        )
        if submit < 0:
            log.skip(line, "no submit time")
            continue
        submit += header["unixstarttime"]
        start = submit + wait if wait >= 0 else nan
        log.add(
            line,
            (submit, start, start + run, run, max(walltime, 0)),
            user="" if fields[_USER] == "-1" else fields[_USER],
            allocation=Allocation(cpus=ceil(given if given > 0 else max(asked, 0))),
        )
    log.header_nodes, log.header_processors = header["maxnodes"], header["maxprocs"]
    return log
