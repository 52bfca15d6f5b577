"""OpenPBS: jobinfo."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Optional

from clues.managers.pbs.demand import SERVER, PbsJob, PbsParts, job_lines
from clues.managers.pbs.formats import PbsRecord, amount, query, section, short, true, word
from clues.managers.pbs.openpbs_placement import Chunk, QueuePlacement
from clues.managers.pbs.openpbs_server import (
    RESERVATION_QUEUE,
    OpenPbsHost,
    epoch,
    hosts_by_queue,
    is_matched,
    keyword,
    partition,
    read_hosts,
    read_jobs,
    read_queues,
    read_schedulers,
    read_server,
    resource_name,
)
from clues.managers.plugin_io import clauses, job_line
from clues.managers.ranges import count_indices

_NO_CPU = 0.01  # the slots of a chunk with ncpus=0, which still needs a node
_VNODE = re.compile(r"[(+]([^:()+]+)")  # in `(n1[0]:ncpus=1+n1[1]:mem=1gb)+(n2:ncpus=2)`


def jobinfo(_: Sequence[str]) -> Iterator[str]:
    jobs, hosts = read_jobs(), list(read_hosts().values())
    yield from _reservation_lines(hosts, jobs.values())
    if not jobs:
        return
    server, queues, schedulers = read_server(), read_queues(), read_schedulers()
    for name, queue in queues.items():
        # A release with only one scheduler lists it under another name, and keeps this setting.
        scheduler = schedulers.get(partition(queue), {}) if schedulers else server
        paused = not true(scheduler.get("scheduling"))
        # A reservation has its own lines, which boot the very hosts that it holds.
        if paused or RESERVATION_QUEUE.fullmatch(name):
            queue["started"] = "False"
    reader = _OpenPbsJobReader(hosts, queues, server, schedulers)
    yield from job_lines("openpbs", jobs, {**queues, SERVER: server}, reader.read)


def _reservation_lines(hosts: Sequence[OpenPbsHost], jobs: Iterable[PbsRecord]) -> Iterator[str]:
    """Asks for each sleeping host of a reservation. Once it is up, nodeinfo holds it on."""
    asleep = [host for host in hosts if host.values("resv") and (host.down or host.drained_by_us)]
    if not asleep:
        return
    reservations = query("Resv ID:", "pbs_rstat", "-f", indented=False)
    with_work = {job.get("queue") for job in jobs if job.get("job_state") in ("Q", "B", "W")}
    for host in asleep:
        node = word(short(host.name))
        for name in sorted(set(re.findall(r"[^,\s]+", ",".join(host.values("resv"))))):
            reservation, queue = reservations.get(name, {}), name.partition(".")[0]
            # Someone may be at work inside the hosts of an empty maintenance reservation.
            if not reservation or (name.startswith("M") and queue not in with_work):
                continue
            try:
                made, start = epoch(reservation["ctime"]), epoch(reservation["reserve_start"])
            except (KeyError, ValueError):
                made = start = 0  # too early is better than never
            timing = {"job_reservation": True, "job_not_before": start or None}
            spec = clauses(
                {"slots": _NO_CPU, "hostname": node, **timing, "job_known_as": f"{queue} {name}"}
            )
            yield job_line("openpbs", f"{queue}.{node}", "Q", 1, made, spec)


class _OpenPbsJobReader:
    def __init__(
        self,
        hosts: Sequence[OpenPbsHost],
        queues: Mapping[str, PbsRecord],
        server: PbsRecord,
        schedulers: Mapping[str, PbsRecord],
    ) -> None:
        self._host_of: dict[str, str] = {}
        self._offered: dict[str, set[str]] = {}  # each resource's values, over all vnodes
        for host in hosts:
            for name, vnode in host.vnodes.items():
                self._host_of[name] = host.name
                for resource, value in section(vnode, "resources_available").items():
                    self._offered.setdefault(resource, set()).add(value)
        self._schedulers = {n: schedulers.get(partition(queue), {}) for n, queue in queues.items()}
        self._placements = {
            name: QueuePlacement(members, queues[name], server)
            for name, members in hosts_by_queue(hosts, queues).items()
        }
        self._no_hosts = QueuePlacement([], {}, server)
        self._known: dict[tuple[str, ...], PbsParts] = {}

    def read(self, job: PbsRecord) -> PbsJob:
        # schedselect is select with the defaults filled in, and only managers are shown it.
        select = job.get("schedselect") or job.get("Resource_List.select", "1:ncpus=1")
        request = job.get("queue", ""), select, job.get("Resource_List.place", "")
        if request not in self._known:
            self._known[request] = self._parts(job, *request)
        waiting, running = _copies(job)
        time = job.get("stime" if running and not waiting else "qtime", "0")
        vnodes = _VNODE.findall(job.get("exec_vnode", "")) if running else []
        hosts = {self._host_of[vnode] for vnode in vnodes if vnode in self._host_of}
        return PbsJob(
            self._known[request], epoch(time), waiting, running, hosts, _expected_start(job)
        )

    def _parts(self, job: PbsRecord, queue: str, select: str, place: str) -> PbsParts:
        chunks = []
        for text in _split(select, "+"):
            terms = _split(text, ":")
            copies = int(terms.pop(0)) if terms and terms[0].isdecimal() else 1
            asked = {key: value.strip("\"'") for key, value in (t.split("=", 1) for t in terms)}
            kept = {key: value for key, value in asked.items() if self._counts(queue, key, value)}
            chunks.append(Chunk(copies, kept))
        layouts = self._placements.get(queue, self._no_hosts).layout(place, chunks)
        parts = []
        for (copies, asked), layout in zip(chunks, layouts):
            spec = self._chunk(dict(asked), job, alone=len(chunks) == 1)
            parts.append((copies, (*spec, *clauses({"queues": word(queue), **layout}))))
        return tuple(parts)

    def _counts(self, queue: str, resource: str, value: str) -> bool:
        """Whether this part of a chunk bears on the choice of nodes."""
        if resource == "ncpus":
            return True
        if amount(value) is not None and resource not in (*self._offered, "mem", "ngpus"):
            return False  # mpiprocs, ompthreads and the like
        return is_matched(self._schedulers.get(queue, {}), resource, value)

    def _chunk(self, asked: PbsRecord, job: PbsRecord, alone: bool) -> Iterator[str]:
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
            elif f"Resource_List.{resource}" in job or resource in ("mem", "ngpus"):
                # Only consumable resources are summed into the job's Resource_List.
                fields[f"need_{name}"] = size
                if size and not alone:
                    # The part that the fewest nodes pass is placed first, before others fill them.
                    tests.append(f"{name}>={size:f}".rstrip("0").rstrip("."))
            else:  # a label that happens to be a number, such as a rack's, or else a least value
                tests.append(f"{name}{'=' if value in self._offered[resource] else '>='}{size:f}")
        yield from clauses({**fields, "keywords": keywords})
        yield from tests


def _expected_start(job: PbsRecord) -> Optional[int]:
    """The scheduler gives one only for the top jobs, for which it holds nodes free."""
    try:
        return epoch(job["estimated.start_time"])
    except (KeyError, ValueError):
        return None


def _split(text: str, separator: str) -> list[str]:
    return re.findall(rf"""(?:"[^"]*"|'[^']*'|[^{separator}])+""", text)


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
