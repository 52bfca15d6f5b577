"""The lines of jobinfo."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, Optional

from clues.managers import plugin_io
from clues.managers.gridengine import config, matching, queue
from clues.managers.gridengine.config import number, resource
from clues.managers.gridengine.layouts import Layout, LayoutPlanner, Unmet, choose
from clues.managers.gridengine.limits import ClusterLimits
from clues.managers.gridengine.parts import GridEngineParts, parts_of
from clues.managers.gridengine.queue import Details, QstatEntry
from clues.managers.gridengine.sensors import Sensors
from clues.managers.gridengine.site import GridEngineSite
from clues.managers.job_nodes import node_list
from clues.managers.memory import answers, remembered

# A job that has had room for so many seconds is held up by something that we do not see. It then
# keeps no licence or quota from the jobs behind it, and is offered every host that might do.
PATIENCE = 600


def jobinfo(_: Sequence[str]) -> Iterator[str]:
    reservations = list(queue.reservations())
    for booked in reservations:
        facts = {"job_not_before": booked.start, "job_walltime": booked.end - booked.start}
        for host, slots in sorted(booked.slots.items()):
            spec = {"slots": slots, "hostname": host, "job_reservation": True, **facts}
            spec["job_known_as"] = f"{booked.number} {booked.name}".strip()
            yield _line(f"ar.{booked.number}", "Q", 1, booked.submitted, booked.user, spec)
    entries = list(queue.entries())
    running = [job for job in entries if job.running]
    spread = queue.hosts_of_tasks() if any(job.may_span_hosts for job in running) else {}
    for job in running:
        name = f"{job.number}.{job.tasks}" if job.tasks else job.number
        hosts = spread.get((job.number, job.tasks), ()) if job.may_span_hosts else [job.host]
        yield _plain_line(name, "R", job, hosts)
    unstarted = {job.number: job for job in entries if not job.running}
    waiting = [job for job in entries if not job.running and not job.held]
    with remembered("room") as since:
        if waiting:
            demand = GridEngineDemand(running, since)
            for name, lines in demand.lines(waiting, bool(reservations)):
                del unstarted[name]
                yield from lines
        since.clear()
        since.update(demand.room_since if waiting else {})
    for job in unstarted.values():
        yield _plain_line(job.number, "H", job)


def _line(
    name: str, state: str, vnodes: int, time: int, user: str, spec: Mapping[str, object]
) -> str:
    clauses = plugin_io.clauses({"job_user": user, **spec})
    return plugin_io.job_line("gridengine", name, state, vnodes, time, clauses)


def _plain_line(name: str, state: str, job: QstatEntry, hosts: Collection[str] = ()) -> str:
    facts = {"job_walltime": _walltime(job), "job_nodes": node_list(hosts)}
    facts["job_held_by"] = plugin_io.sentence(_why_held(job)) if state == "H" else None
    return _line(name, state, job.slots, job.time, job.user, facts)


def _why_held(job: QstatEntry) -> str:
    shown = f"Grid Engine shows the state {job.state}"
    if "d" in job.state:
        return f"{shown}, so it is being deleted"
    if "E" in job.state:
        return f"{shown}, an error that `qstat -j {job.number}` explains"
    if job.predecessors:
        return f"{shown}, and it depends on {','.join(job.predecessors)}"
    if job.held:
        return f"{shown}, so it is held"
    return "it waits for a quota, a limit, a licence or its advance reservation"


def _walltime(job: QstatEntry) -> Optional[int]:
    with suppress(ValueError):
        seconds = number(job.requests.get("h_rt") or job.requests.get("s_rt", ""))
        if 0 < seconds < 1e8:
            return int(seconds)
    return None


def _unusual(numbers: Sequence[str]) -> dict[str, Details]:
    """The details of jobs with a reservation or checkpoints. The others are looked up only once."""
    with remembered("plain") as known:
        plain = set(known.get("jobs", ()))
        found = queue.details(name for name in numbers if name not in plain)
        unusual = {name: one for name, one in found.items() if one.reservation or one.checkpointing}
        known["jobs"] = sorted(plain.intersection(numbers) | found.keys() - unusual.keys())
    return unusual


class GridEngineDemand:
    """Works out what the waiting jobs would use, in the scheduler's order."""

    def __init__(self, running: Sequence[QstatEntry], earlier: Mapping[str, float]) -> None:
        self._site = GridEngineSite()
        self._sensors = Sensors(self._site)
        self._planner = LayoutPlanner(self._site, self._sensors)
        self._limits = ClusterLimits(self._site, self._planner, running)
        self._now, self._earlier = time.time(), earlier
        self.room_since: dict[str, float] = {}  # `earlier` is this, from the last run
        self._layouts: dict[str, tuple[list[Layout], Unmet]] = {}
        self._parts: dict[tuple[str, int], GridEngineParts] = {}

    def lines(
        self, waiting: Sequence[QstatEntry], reserved: bool
    ) -> Iterator[tuple[str, list[str]]]:
        """The number and lines of each job that would start if it had hosts."""
        jobs = {job.number: job for job in waiting}
        copies: Counter[str] = Counter()
        for job in waiting:
            copies[job.number] += job.copies
        deferred = queue.deferred()
        details = queue.details(n for n, job in jobs.items() if job.tasks or n in deferred)
        if reserved or self._checkpoints():
            details.update(_unusual([name for name in jobs if name not in details]))
        complexes, sensed = self._site.complexes, self._sensors.names
        unseen = sum(host.never_started for host in self._site.hosts.values())
        questions = {
            n: matching.question(job, complexes, sensed, unseen) for n, job in jobs.items()
        }
        known = answers(((jobs[n].user, text) for n, text in questions.items()), matching.ask)
        for name, job in jobs.items():
            extra, answer = details.get(name, Details()), known.get(questions[name])
            if answer is None or extra.reservation:  # a reservation calls for its own hosts
                continue
            try:
                count, parts = self._demand(job, copies[name], extra, name in deferred, answer)
            except (KeyError, ValueError, ArithmeticError):  # an amount that we cannot read
                count, parts = 1, [(job.slots, {})]
            facts = {
                "job_walltime": _walltime(job),
                "job_not_before": extra.not_before if name in deferred else None,
                "job_count": count if count > 1 else None,
            }
            if count:
                specs = ((vnodes, {**spec, **facts}) for vnodes, spec in parts)
                yield name, [_line(name, "Q", n, job.time, job.user, spec) for n, spec in specs]

    def _checkpoints(self) -> bool:
        instances = (one for own in self._site.queue_settings.values() for one in own.values())
        return any(config.listed(settings.get("ckpt_list", "")) for settings in instances)

    def _demand(
        self,
        job: QstatEntry,
        waiting: int,
        extra: Details,
        deferred: bool,
        answer: Mapping[str, Any],
    ) -> tuple[int, GridEngineParts]:
        """How many copies of the job want hosts, and the parts of each.

        A job that no host can run is given keywords that name the cause. No node has them, so
        nothing boots, and `clues why` shows the cause.
        """
        requests = job.requests, job.master_requests, job.slave_requests
        places = job.queues, job.master_queues, job.environment, job.sizes, extra.checkpointing
        shape = repr((job.user, job.project, requests, places))
        if shape not in self._layouts:
            self._layouts[shape] = self._planner.layouts(job, extra.checkpointing, answer)
        layouts, unmet = self._layouts[shape]
        count = min(waiting, extra.throttle or waiting)
        if not layouts:
            return count, [(1, {"keywords": [f"unmet.{resource(one)}" for one in unmet.causes]})]
        key = f"{job.number} {waiting}"  # an array that makes progress begins anew
        since = min(self._earlier.get(key, self._now), self._now)
        turn = int((self._now - since) // PATIENCE)
        layout = choose(layouts, turn)
        if not deferred:  # licences may be free by the time that it starts
            keep = layout.has_room and not turn
            count = self._limits.grant(job, layout, count, extra.throttle, keep)
            if count and any(one.has_room for one in layouts):
                self.room_since[key] = since
        if (shape, turn) not in self._parts:
            self._parts[shape, turn] = parts_of(self._site, layout, overdue=turn > 0)
        return count, self._parts[shape, turn]
