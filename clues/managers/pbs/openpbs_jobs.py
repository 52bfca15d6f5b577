"""OpenPBS: jobinfo."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from functools import lru_cache

from clues.managers.pbs.demand import SERVER, PbsJob, job_lines
from clues.managers.pbs.formats import PbsRecord, amount, section, short, true, word
from clues.managers.pbs.openpbs_hosts import (
    RESERVATION_QUEUE,
    OpenPbsHost,
    keyword,
    read_hosts,
    read_jobs,
    read_queues,
    read_server,
    resource_name,
)
from clues.managers.plugin_io import clauses
from clues.managers.ranges import count_indices

_NO_CPU = 0.01  # the slots of a chunk with ncpus=0, which still needs a node


def jobinfo(_: Sequence[str]) -> Iterator[str]:
    jobs = read_jobs()
    if not jobs:
        return
    server, queues = read_server(), read_queues()
    for name, queue in queues.items():
        # A reservation's nodes are on already; a partition has a scheduler of its own.
        paused = not true(server.get("scheduling")) and "partition" not in queue
        if paused or RESERVATION_QUEUE.fullmatch(name):
            queue["started"] = "False"
    reader = _OpenPbsJobReader(read_hosts().values())
    yield from job_lines("openpbs", jobs, {**queues, SERVER: server}, reader.read)


class _OpenPbsJobReader:
    def __init__(self, hosts: Iterable[OpenPbsHost]) -> None:
        self._host_of: dict[str, str] = {}
        self._offered: dict[str, set[str]] = {}  # each resource's values, over all vnodes
        for host in hosts:
            for name, vnode in host.vnodes.items():
                self._host_of[name] = host.name
                for resource, value in section(vnode, "resources_available").items():
                    self._offered.setdefault(resource, set()).add(value)

    def read(self, job: PbsRecord) -> PbsJob:
        common = clauses({"queues": word(job.get("queue", "")), **_placement(job)})
        # schedselect is select with the defaults filled in, and only managers are shown it.
        select = job.get("schedselect") or job.get("Resource_List.select", "1:ncpus=1")
        parts = []
        for chunk in _split(select, "+"):
            terms = _split(chunk, ":")
            count = int(terms.pop(0)) if terms and terms[0].isdecimal() else 1
            asked = {key: value.strip("\"'") for key, value in (t.split("=", 1) for t in terms)}
            parts.append((count, (*self._chunk(asked, job), *common)))
        waiting, running = _copies(job)
        time = job.get("stime" if running and not waiting else "qtime", "0")
        return PbsJob(tuple(parts), _epoch(time), waiting, running)

    def _chunk(self, asked: PbsRecord, job: PbsRecord) -> Iterator[str]:
        fields: dict[str, object] = {"slots": int(asked.pop("ncpus", 1)) or _NO_CPU}
        host, vnode = asked.pop("host", ""), asked.pop("vnode", "")
        fields["hostname"] = word(short(self._host_of.get(vnode, vnode) or host))
        keywords, tests = [], []
        for resource, value in asked.items():
            name, size = resource_name(resource), amount(value)
            if value.lower() == "false":
                tests.append(f'!has("{keyword(resource, "true")}")')
            elif size is None and "," in value:
                tests.append("|".join(f'has("{keyword(resource, v)}")' for v in value.split(",")))
            elif size is None:
                keywords.append(keyword(resource, value))
            elif resource not in self._offered and resource not in ("mem", "ngpus"):
                continue  # mpiprocs, ompthreads and the like say nothing about nodes
            elif f"Resource_List.{resource}" in job or resource in ("mem", "ngpus"):
                # Only consumable resources are summed into the job's Resource_List.
                fields[f"need_{name}"] = size
            else:  # a label that happens to be a number, such as a rack's, or else a least value
                tests.append(f"{name}{'=' if value in self._offered[resource] else '>='}{size:f}")
        yield from clauses({**fields, "keywords": keywords})
        yield from tests


def _split(text: str, separator: str) -> list[str]:
    return re.findall(rf"""(?:"[^"]*"|'[^']*'|[^{separator}])+""", text)


def _placement(job: PbsRecord) -> dict[str, object]:
    terms = job.get("Resource_List.place", "").split(":")
    group = next((term.removeprefix("group=") for term in terms if term.startswith("group=")), "")
    return {
        "job_pack": "pack" in terms or group == "host",
        "job_scatter": "scatter" in terms,
        "job_exclusive": "excl" in terms or "exclhost" in terms,
        "job_same": resource_name(group) if group != "host" else None,
    }


def _copies(job: PbsRecord) -> tuple[int, int]:
    """How many wait, and how many run. An array is one record, in state B once it has begun."""
    state = job.get("job_state")
    if not true(job.get("array")):
        return int(state == "Q"), int(state == "R")
    found = re.search(r"Running:(\d+)", job.get("array_state_count", ""))
    running = int(found[1]) if found else 0
    waiting = count_indices(job.get("array_indices_remaining", "")) if state in ("Q", "B") else 0
    if "max_run_subjobs" in job:
        waiting = min(waiting, max(0, int(job["max_run_subjobs"]) - running))
    return waiting, running


@lru_cache(maxsize=4096)
def _epoch(text: str) -> int:
    """qstat prints local times."""
    if text.isdecimal():
        return int(text)
    return int(datetime.strptime(text, "%a %b %d %H:%M:%S %Y").timestamp())
