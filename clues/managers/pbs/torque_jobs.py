"""Torque: jobinfo."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from clues.managers.pbs.demand import PbsJob, job_lines
from clues.managers.pbs.formats import PbsRecord, exec_hosts, query, short, true, word
from clues.managers.pbs.torque_nodes import TorqueNode, memory_per_slot, read_jobs, read_nodes
from clues.managers.plugin_io import clauses

# Written like properties, but they say how a GPU is set up.
_GPU_MODES = {"default", "shared", "exclusive", "exclusive_thread", "exclusive_process", "reseterr"}


def jobinfo(_: Sequence[str]) -> Iterator[str]:
    if jobs := read_jobs():
        queues = query("Queue:", "qstat", "-Q", "-f")
        yield from job_lines("torque", jobs, queues, _TorqueJobReader(read_nodes(), queues).read)


@dataclass
class _NodesTerm:
    """One term of `nodes=`, such as `2:ppn=4:gpus=1:fast`."""

    count: int = 1
    slots: int = 1
    gpus: int = 0
    host: str = ""
    properties: set[str] = field(default_factory=set)


class _TorqueJobReader:
    def __init__(self, nodes: Sequence[TorqueNode], queues: Mapping[str, PbsRecord]) -> None:
        self._queues = queues
        self._hosts = {short(node.name): node.name for node in nodes}
        self._kinds = Counter(frozenset(node.properties) for node in nodes)

    def read(self, job: PbsRecord) -> PbsJob:
        nodes, _, sharing = job.get("Resource_List.nodes", "").partition("#")
        requests = [self._request(term) for term in nodes.split("+") if term]
        procs, ncpus = (int(job.get(f"Resource_List.{key}", 0)) for key in ("procs", "ncpus"))
        if procs:
            requests.append(_NodesTerm(count=procs))
        elif not requests:
            requests.append(_NodesTerm(slots=max(1, ncpus)))
        elif ncpus and nodes == "1":
            requests[0].slots = ncpus
        for request in requests:
            request.properties |= self._common_properties(job)
            if not request.gpus and not procs:
                request.gpus = int(job.get("Resource_List.gpus", 0))
            request.host = request.host or short(job.get("Resource_List.host", ""))
        memory = memory_per_slot(job, sum(request.count * request.slots for request in requests))
        exclusive = (
            sharing == "excl"
            or true(job.get("node_exclusive"))
            or job.get("Resource_List.naccesspolicy", "").lower() == "singlejob"
        )
        layout = {"job_scatter": not procs and self._spread(requests), "job_exclusive": exclusive}
        parts = tuple((r.count, tuple(clauses({**_fields(r, memory), **layout}))) for r in requests)
        waiting = 1 if job.get("job_state") == "Q" else 0
        running = 1 if job.get("job_state") == "R" else 0
        time = int(job.get("start_time" if running else "qtime", 0))
        names = {self._hosts[host] for host, _ in exec_hosts(job) if host in self._hosts}
        return PbsJob(parts, time, waiting, running, names)

    def _request(self, term: str) -> _NodesTerm:
        request = _NodesTerm()
        for place, item in enumerate(term.split(":")):
            key, equals, value = item.partition("=")
            if key == "ppn":
                request.slots = int(value)
            elif key == "gpus":
                request.gpus = int(value)
            elif place == 0 and item.isdecimal():
                request.count = int(item)
            elif short(item) in self._hosts:
                request.host = short(item)
            elif item and not equals and item not in _GPU_MODES:
                request.properties.add(word(item))
        return request

    def _common_properties(self, job: PbsRecord) -> set[str]:
        """Those of `feature=`, and those by which the job's queue is bound to some nodes."""
        bound = self._queues.get(job.get("queue", ""), {}).get("resources_default.neednodes", "")
        features = re.split("[:,]", job.get("Resource_List.feature", ""))
        # Alternatives (a|b) are left to the scheduler.
        asked = {word(feature) for feature in features if feature and "|" not in feature}
        return asked | self._request(bound).properties

    def _spread(self, requests: Sequence[_NodesTerm]) -> bool:
        """Whether to treat `nodes=N` as N separate hosts.

        Some schedulers spread such a job and others pack it. N hosts suit both kinds, so we spread
        it unless the cluster has too few hosts, in which case the scheduler must be one that packs.
        """
        wanted = sum(request.count for request in requests)
        named = [request.host for request in requests if request.host]
        return (
            1 < wanted <= len(self._hosts)
            and len(named) == len(set(named))
            and all(request.count <= self._matching(request) for request in requests)
        )

    def _matching(self, request: _NodesTerm) -> int:
        kinds = self._kinds.items()
        return 1 if request.host else sum(n for kind, n in kinds if request.properties <= kind)


def _fields(request: _NodesTerm, memory: float) -> dict[str, object]:
    return {
        "slots": request.slots,
        "need_mem": memory * request.slots or None,
        "need_gpus": request.gpus or None,
        "hostname": word(request.host),
        "keywords": sorted(request.properties),
    }
