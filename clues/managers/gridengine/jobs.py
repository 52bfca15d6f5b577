"""The lines of jobinfo."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, Optional

from clues.base.nodelist import fold
from clues.managers import plugin_io
from clues.managers.allowance import Allowance
from clues.managers.gridengine import config, matching, queue
from clues.managers.gridengine.config import UNLIMITED, number, resource
from clues.managers.gridengine.hosts import current_hosts
from clues.managers.gridengine.queue import Details, QstatEntry
from clues.managers.memory import answers

# The load values that stay known while a host is off.
_STATIC = re.compile(r"arch|num_proc|(mem|swap|virtual)_total|m_(socket|core|thread|topology)")
_LOAD = re.compile(r"cpu|(np_)?load_\w+|(mem|swap|virtual)_(free|used)|m_topology_inuse")

Fields = dict[str, object]
GridEngineParts = list[tuple[int, Fields]]  # vnodes, and what each needs
Places = dict[str, list[str]]  # the queues that a job may use on each host


class Layout(NamedTuple):
    """A job's slots as one parallel environment, or none, would hand them out."""

    vnodes: int
    slots: int  # of each vnode
    scatter: bool
    places: Places
    master_places: Places
    environment: Mapping[str, Any]


def jobinfo(_: Sequence[str]) -> Iterator[str]:
    reservations = list(queue.reservations())
    for booked in reservations:
        facts = {"job_not_before": booked.start, "job_walltime": booked.end - booked.start}
        for host, slots in sorted(booked.slots.items()):
            spec = {"slots": slots, "hostname": host, "job_reservation": True, **facts}
            yield _line(f"ar.{booked.number}", "Q", 1, booked.submitted, booked.user, spec)
    entries = list(queue.entries())
    running = [job for job in entries if job.running]
    for job in running:
        name = f"{job.number}.{job.tasks}" if job.tasks else job.number
        yield _plain_line(name, "R", job)
    unstarted = {job.number: job for job in entries if not job.running}
    waiting = [job for job in entries if not job.running and job.state in ("qw", "Rq")]
    if waiting:
        for name, lines in GridEngineDemand(running).lines(waiting, bool(reservations)):
            del unstarted[name]
            yield from lines
    for job in unstarted.values():
        yield _plain_line(job.number, "H", job)


def _line(
    name: str, state: str, vnodes: int, time: int, user: str, spec: Mapping[str, object]
) -> str:
    clauses = plugin_io.clauses({**spec, "job_user": user})
    return plugin_io.job_line("gridengine", name, state, vnodes, time, clauses)


def _plain_line(name: str, state: str, job: QstatEntry) -> str:
    return _line(name, state, job.slots, job.time, job.user, {"job_walltime": _walltime(job)})


def _walltime(job: QstatEntry) -> Optional[int]:
    with suppress(ValueError):
        seconds = number(job.requests.get("h_rt") or job.requests.get("s_rt", ""))
        if 0 < seconds < 1e8:
            return int(seconds)
    return None


class GridEngineDemand:
    """Works out what the waiting jobs would use, in the scheduler's order."""

    def __init__(self, running: Sequence[QstatEntry]) -> None:
        self.complexes = config.complexes()
        self.hosts = current_hosts()
        # A wholly closed host is offline, which the engine knows and can give as the reason.
        self.open = {
            name: host.open_queues or host.queues
            for name, host in self.hosts.items()
            if host.queues
        }
        self.left = Allowance()
        for name, value in self.hosts["global"].values.items():
            if name in self.complexes and self.complexes[name].counted:
                self.left[name] = self.complexes[name].amount(value.text)
        scheduler = config.objects(plugin_io.run("qconf", "-ssconf"))
        self.jobs_per_user = sum(int(found.get("maxujobs", 0)) for found in scheduler)
        self.in_use: Counter[str] = Counter()
        for job in running:
            self.in_use.update(self._shares(job, job.environment, job.slots))

    def lines(
        self, waiting: Sequence[QstatEntry], reserved: bool
    ) -> Iterator[tuple[str, list[str]]]:
        """The number and lines of each job that would start if it had hosts."""
        jobs = {job.number: job for job in waiting}
        copies: Counter[str] = Counter()
        for job in waiting:
            copies[job.number] += job.copies
        deferred = queue.deferred()
        details = queue.details(
            n for n, job in jobs.items() if reserved or job.tasks or n in deferred
        )
        changing = self._changing()
        questions = {n: matching.question(job, self.complexes, changing) for n, job in jobs.items()}
        known = answers(((jobs[n].user, text) for n, text in questions.items()), matching.ask)
        plans: dict[tuple[object, ...], tuple[Optional[Layout], GridEngineParts]] = {}
        for name, job in jobs.items():
            extra, answer = details.get(name, Details()), known.get(questions[name])
            if answer is None or extra.reservation:  # a reservation calls for its own hosts
                continue
            with suppress(ValueError):  # an amount that we cannot read holds back this job alone
                shape = questions[name], *job.requests.items(), *job.sizes
                if shape not in plans:
                    plans[shape] = self._plan(job, answer)
                layout, parts = plans[shape]
                count = min(copies[name], extra.throttle or copies[name])
                # A deferred job skips the limits, because licences may be free by the time it
                # starts.
                if layout and name not in deferred:
                    count = self._grant(job, layout, count, extra.throttle)
                facts = {
                    "job_walltime": _walltime(job),
                    "job_not_before": extra.not_before if name in deferred else None,
                    "job_count": count if count > 1 else None,
                }
                if count:
                    specs = ((vnodes, {**spec, **facts}) for vnodes, spec in parts)
                    yield name, [_line(name, "Q", n, job.time, job.user, spec) for n, spec in specs]

    def _plan(
        self, job: QstatEntry, answer: Mapping[str, Any]
    ) -> tuple[Optional[Layout], GridEngineParts]:
        """Chooses the job's layout and parts.

        A job that no host can run is given keywords that name the cause. No node has them, so
        nothing boots, and `clues why` shows the cause.
        """
        if layout := self._best(job, answer["ways"]):
            return layout, self._parts(job, layout)
        unmet = [f"unmet.{resource(what)}" for what in self._unmet(job, answer)]
        return None, [(1, {"keywords": unmet})]

    def _unmet(self, job: QstatEntry, answer: Mapping[str, Any]) -> Sequence[str]:
        if not answer["ways"]:
            return list(answer["unmet"]) or ["combination"]
        return ["pe" if self._places(job, answer["ways"][0]["instances"]) else "queue"]

    def _changing(self) -> frozenset[str]:
        """Load values: the usual ones, and those that the site's own sensors report now."""
        sensed = {
            name
            for host in self.hosts.values()
            for name, value in host.values.items()
            if value.source[1:] in ("l", "L") and not _STATIC.fullmatch(name)
        }
        return frozenset(sensed.union(filter(_LOAD.fullmatch, self.complexes)))

    def _exclusive(self, job: QstatEntry) -> tuple[str, ...]:
        kinds = (self.complexes[name] for name in job.requests if name in self.complexes)
        return tuple(k.name for k in kinds if k.relation == "EXCL" and number(job.requests[k.name]))

    def _places(self, job: QstatEntry, instances: Iterable[str]) -> Places:
        places: Places = {}
        for instance in instances:
            name, _, host = instance.partition("@")
            if name in self.open.get(host, ()):
                places.setdefault(host, []).append(name)
        for name in self._exclusive(job):
            able = {host: own for host, own in places.items() if self.hosts[host].offers(name)}
            places = able or places  # a site may set it on queues, which qhost does not show
        return places

    def _best(self, job: QstatEntry, ways: Sequence[Mapping[str, Any]]) -> Optional[Layout]:
        """A job runs in one environment. Of several that match, take the one nearest to ready."""
        layouts = [layout for way in ways for layout in self._layout(job, way)]

        def nearness(layout: Layout) -> tuple[bool, float]:
            room = awake = 0.0
            for host, names in layout.places.items():
                if not self.hosts[host].open_queues:
                    continue
                instances = [self.open[host][name] for name in names]
                most = 1 if layout.scatter else UNLIMITED
                room += min(most, max(one.slots for one in instances) // layout.slots)
                if not self.hosts[host].down:
                    awake += min(
                        most, max(one.slots - one.used for one in instances) // layout.slots
                    )
            return room >= layout.vnodes, min(0, awake - layout.vnodes) * layout.slots

        return max(sorted(layouts, key=lambda one: one.slots), key=nearness, default=None)

    def _layout(self, job: QstatEntry, way: Mapping[str, Any]) -> Iterator[Layout]:
        places, masters = self._places(job, way["instances"]), self._places(job, way["masters"])
        rule = way.get("allocation_rule", "$pe_slots")
        each = int(rule) if rule.isdecimal() else 1
        # The least that the job accepts, in whole hosts if the rule is a number.
        fitting = (-(-max(1, size.start) // each) * each for size in job.sizes)
        slots = min((n for n, size in zip(fitting, job.sizes) if n in size), default=0)
        if not job.sizes:
            slots = 1
        if slots and places and masters:
            if rule == "$pe_slots":
                each = slots
            yield Layout(slots // each, each, rule.isdecimal(), places, masters, way)

    def _amounts(self, job: QstatEntry) -> Iterator[tuple[config.Complex, float]]:
        for name, kind in self.complexes.items():
            if kind.counted and (amount := kind.amount(job.requests.get(name, kind.default))) > 0:
                yield kind, amount

    @staticmethod
    def _shares(job: QstatEntry, environment: str, slots: int) -> dict[str, int]:
        """What one task counts against the limits for its user, its job and its environment.

        The keys contain a space, so they cannot clash with the name of a complex.
        """
        return {f"user {job.user}": 1, f"job {job.number}": 1, f"pe {environment}": slots}

    def _grant(self, job: QstatEntry, layout: Layout, copies: int, throttle: int) -> int:
        slots = layout.vnodes * layout.slots
        shares = self._shares(job, layout.environment.get("pe_name", ""), slots)
        limits = self.jobs_per_user, throttle, float(layout.environment.get("slots", 0))
        for name, limit in zip(shares, limits):
            if limit:
                self.left.setdefault(name, limit - self.in_use[name])
        costs = {k.name: n * (slots if k.consumable == "YES" else 1) for k, n in self._amounts(job)}
        return self.left.grant({**costs, **shares}, copies)

    def _parts(self, job: QstatEntry, layout: Layout) -> GridEngineParts:
        """The master task is a part of its own where it needs more than the others."""
        master = self._spec(job, layout, layout.master_places, master=True)
        other = self._spec(job, layout, layout.places, master=False)
        if layout.vnodes == 1 or master == other:
            return [(layout.vnodes, master)]
        return [(1, master), (layout.vnodes - 1, other)]

    def _spec(self, job: QstatEntry, layout: Layout, places: Places, master: bool) -> Fields:
        spec: Fields = {"slots": layout.slots}
        for kind, amount in self._amounts(job):
            # Otherwise it is counted by queue or over the cluster, and not by host.
            if all(self.hosts[host].offers(kind.name) for host in places):
                if kind.consumable == "YES":
                    spec[f"need_{resource(kind.name)}"] = amount * layout.slots
                elif master:
                    spec[f"need_{resource(kind.name)}"] = amount
        queues = {name for names in places.values() for name in names}
        if len(queues) == 1:
            spec[f"need_slots.{resource(queues.pop())}"] = layout.slots
        if len(places) < len(self.open):
            spec["hostname"] = fold(places)
        return spec | {"job_exclusive": bool(self._exclusive(job)), "job_scatter": layout.scatter}
