"""The parts of a request for which squeue has no column.

They are asked of scontrol, for one job at a time and only once for each.
"""

from __future__ import annotations

import re
import zlib
from collections.abc import Mapping
from typing import NamedTuple, Optional

from clues.managers.memory import remembered
from clues.managers.plugin_io import CommandError
from clues.managers.slurm.commands import duration, slurm

MOST_LOOKUPS = 24  # in one poll
_DEPTH = 1000  # further back in the queue, only the first job with each request is looked up

_NODE_RANGE = re.compile(r"^ +NumNodes=\d+(?:-(\d+))? NumCPUs=", re.MULTILINE)
_MEMORY = re.compile(r"^ +MinCPUsNode=\d+ MinMemory(\w+)=", re.MULTILINE)
_TASKS_PER_GPU = re.compile(r"^ +NtasksPerTRES=(\d{1,5})\b", re.MULTILINE)
_ONE_SWITCH = re.compile(r"^ +Switches=1@(\S+)", re.MULTILINE)


class JobDetails(NamedTuple):
    most_nodes: Optional[int] = None  # the upper end of `--nodes`; 0 if it has none
    memory_per: str = ""  # CPU, Node or TRES
    tasks_per_gpu: int = 0
    switch_wait: int = 0  # seconds for which it holds out for nodes of one switch


def details_of(requests: Mapping[str, str]) -> dict[str, JobDetails]:
    """`requests` has the text of each job's request, in the order of the queue.

    A job that has not had its turn is taken to be like the first that shows the same text.
    """
    first = {request: job for job, request in reversed(list(requests.items()))}
    wanted = [job for job, request in requests.items() if first[request] == job]
    wanted = list(dict.fromkeys([*wanted, *list(requests)[:_DEPTH]]))
    # The checksum makes a job that has been changed a new one.
    keys = {job: f"{job} {zlib.crc32(requests[job].encode())}" for job in wanted}
    with remembered("job-details") as known:
        for key in known.keys() - keys.values():
            del known[key]
        for job in [job for job in wanted if keys[job] not in known][:MOST_LOOKUPS]:
            if details := _look_up(job):
                known[keys[job]] = details
        found = {job: JobDetails(*known[key]) for job, key in keys.items() if key in known}
    alike = ((job, found.get(job) or found.get(first[text])) for job, text in requests.items())
    return {job: details for job, details in alike if details}


def _look_up(job: str) -> Optional[JobDetails]:
    try:
        output = slurm("scontrol", "--all", "show", "job", job)
    except CommandError:  # it has ended meanwhile
        return None
    # The other tasks of an array, and the other components of a heterogeneous job, come with it.
    records = re.split(r"\n\n(?=JobId=)", output)
    record = "\n".join(each for each in records if each.startswith(f"JobId={job} "))

    def value(line: re.Pattern[str]) -> Optional[str]:
        """If there are several, the job's name imitates the line, so none can be trusted."""
        found = line.findall(record)
        return found[0] if len(found) == 1 else None

    most_nodes = value(_NODE_RANGE)
    return JobDetails(
        None if most_nodes is None else int(most_nodes or 0),
        value(_MEMORY) or "",
        int(value(_TASKS_PER_GPU) or 0),
        duration(value(_ONE_SWITCH) or ""),
    )
