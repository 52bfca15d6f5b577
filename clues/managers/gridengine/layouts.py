"""Turns a job's request into vnodes, and finds what each host offers to them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple, Optional

from clues.managers.gridengine.config import Complex, number
from clues.managers.gridengine.queue import QstatEntry
from clues.managers.gridengine.quotas import QuotaScope
from clues.managers.gridengine.room import HostRoom, RoomFinder, VnodeRequest
from clues.managers.gridengine.sensors import Prospect, Sensors
from clues.managers.gridengine.site import GridEngineSite


class HostOption(NamedTuple):
    """What one host offers to one kind of vnode."""

    queues: tuple[str, ...]
    prospect: Prospect
    empty: HostRoom
    now: HostRoom


@dataclass
class VnodeGroup:
    """The master task's vnode, or the others, or all if they are alike."""

    count: int
    request: VnodeRequest
    per_host: dict[str, float]  # consumables that are used up once on each host
    options: dict[str, HostOption]


@dataclass
class Layout:
    """A job's slots as one parallel environment, or none, would hand them out."""

    environment: Mapping[str, Any]
    groups: list[VnodeGroup]
    fits: bool  # on an empty cluster
    has_room: bool  # beside the jobs that run, once hosts are booted
    lacking: int  # slots that the hosts which are up cannot give

    @property
    def slots(self) -> int:
        return sum(group.count * group.request.slots for group in self.groups)


class Unmet(NamedTuple):
    """Why no host can run a job."""

    causes: Sequence[str]


class LayoutPlanner:
    def __init__(self, site: GridEngineSite, sensors: Sensors) -> None:
        self._site, self._sensors, self.rooms = site, sensors, RoomFinder(site)
        self._known: dict[str, tuple[dict[str, HostOption], Counter[str]]] = {}

    def layouts(
        self, job: QstatEntry, checkpointing: str, answer: Mapping[str, Any]
    ) -> tuple[list[Layout], Unmet]:
        """One for each parallel environment that could run the job."""
        obstacles: Counter[str] = Counter()
        tried = (self._layout(job, checkpointing, way, obstacles) for way in answer["ways"])
        found = [layout for layout in tried if layout]
        return found, Unmet(answer["unmet"] or sorted(obstacles) or ["combination"])

    def _layout(
        self, job: QstatEntry, checkpointing: str, way: Mapping[str, Any], obstacles: Counter[str]
    ) -> Optional[Layout]:
        rule = way.get("allocation_rule", "$pe_slots")
        each = max(1, int(rule)) if rule.isdecimal() else 1
        # The least that the job accepts, in whole hosts if the rule is a number.
        fitting = (-(-max(1, size.start) // each) * each for size in job.sizes)
        slots = min((n for n, size in zip(fitting, job.sizes) if n in size), default=0)
        if not job.sizes:
            slots = 1
        if not slots or self._site.groups.shut_out(job.user, way):
            obstacles["user" if slots else "pe"] += 1
            return None
        each = slots if rule == "$pe_slots" else each
        scope = QuotaScope(job.user, job.project, way.get("pe_name", ""))

        def group(count: int, master: bool) -> VnodeGroup:
            amounts, per_host = self._amounts(job, each, master)
            request = VnodeRequest(
                each, amounts, rule.isdecimal(), bool(self._exclusive(job)), scope
            )
            listed = way["masters" if master else "slaves"]
            # Many users make the same requests, and most of them are treated alike.
            asked = job.requests, job.master_requests, job.slave_requests, bool(job.environment)
            nameless = request._replace(scope=scope._replace(users=self.rooms.standing(job.user)))
            key = repr((asked, checkpointing, nameless, master, id(listed)))
            if key not in self._known:
                met: Counter[str] = Counter()
                self._known[key] = (
                    self._options(job, checkpointing, request, master, listed, met),
                    met,
                )
            options, met = self._known[key]
            obstacles.update(met)
            return VnodeGroup(count, request, per_host, options)

        groups, others = [group(1, master=True)], slots // each - 1
        if others:
            alike = way["masters"] == way["slaves"] and job.master_requests == job.slave_requests
            if alike and self._amounts(job, each, True) == self._amounts(job, each, False):
                groups[0].count += others
            else:
                groups.append(group(others, master=False))
        if not all(one.options for one in groups):
            return None
        return self._judged(way, groups)

    def _judged(self, way: Mapping[str, Any], groups: list[VnodeGroup]) -> Layout:
        hosts = self._site.hosts
        usable = [{h: o for h, o in g.options.items() if hosts[h].open_queues} for g in groups]
        counts = [group.count for group in groups]
        # The other tasks' hosts may include the master's, so all are also counted together.
        together = [*zip(counts, usable), (sum(counts), usable[0] | usable[-1])]

        def short(now: bool, awake: bool = False) -> int:
            return max(
                count
                - sum(
                    (option.now if now else option.empty).real
                    for name, option in options.items()
                    if not (awake and hosts[name].asleep)
                )
                for count, options in together
            )

        lacking = max(0, short(now=True, awake=True)) * groups[0].request.slots
        return Layout(way, groups, short(now=False) <= 0, short(now=True) <= 0, lacking)

    def _options(
        self,
        job: QstatEntry,
        checkpointing: str,
        request: VnodeRequest,
        master: bool,
        listed: Mapping[str, list[str]],
        obstacles: Counter[str],
    ) -> dict[str, HostOption]:
        hosts, rooms = self._site.hosts, self.rooms
        sensed = {n: v for n, v in job.requests_of(master).items() if n in self._sensors.names}

        @cache
        def examine(host: str, queues: tuple[str, ...]) -> Optional[HostOption]:
            causes = {queue: rooms.obstacle(job, checkpointing, host, queue) for queue in queues}
            obstacles.update(filter(None, causes.values()))
            queues = tuple(queue for queue in queues if not causes[queue])
            if not queues:
                return None
            empty, now = (rooms.room(request, host, queues, now) for now in (False, True))
            if empty.apparent and not empty.real:
                obstacles["limit"] += 1
                return None
            return HostOption(queues, Prospect.MET, empty, now)

        found = {}
        for certainty, least in (("sure", Prospect.MET), ("maybe", Prospect.UNKNOWN)):
            for name, queues in self._by_host(listed[certainty]).items():
                if least and not hosts[name].never_started:
                    continue
                if option := examine(rooms.example[name], tuple(queues)):
                    prospect = max(least, self._sensors.prospect(name, sensed)) if sensed else least
                    found[name] = option._replace(prospect=prospect) if prospect else option
        for complex_name in self._exclusive(job):
            able = {name: one for name, one in found.items() if self._has(name, one, complex_name)}
            found = able or found
        return found

    def _by_host(self, instances: list[str]) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for instance in instances:
            queue, _, name = instance.partition("@")
            if name in self._site.hosts and queue in self._site.hosts[name].queues:
                found.setdefault(name, []).append(queue)
        return found

    def _has(self, host: str, option: HostOption, name: str) -> bool:
        limits = (self._site.queue_limits(host, queue) for queue in option.queues)
        return name in self._site.limits[host] or any(name in own for own in limits)

    def _exclusive(self, job: QstatEntry) -> tuple[str, ...]:
        requests, complexes = job.requests_of(master=True), self._site.complexes
        kinds = (complexes[name] for name in requests if name in complexes)
        return tuple(k.name for k in kinds if k.relation == "EXCL" and number(requests[k.name]))

    def consumption(self, job: QstatEntry, master: bool) -> Iterator[tuple[Complex, float]]:
        """What one task asks for, or gets by default."""
        requests = job.requests_of(master)
        for name, kind in self._site.complexes.items():
            if kind.counted and (amount := kind.amount(requests.get(name, kind.default))) > 0:
                yield kind, amount

    def _amounts(
        self, job: QstatEntry, slots: int, master: bool
    ) -> tuple[dict[str, float], dict[str, float]]:
        """What a vnode uses up, and what the job uses up once on its host."""
        amounts: dict[str, float] = {}
        once: dict[str, float] = {}
        for is_master, tasks in ((True, int(master)), (False, slots - master)):
            for kind, amount in self.consumption(job, is_master) if tasks else ():
                if kind.consumable == "YES":
                    amounts[kind.name] = amounts.get(kind.name, 0) + amount * tasks
                elif kind.consumable == "HOST":
                    once[kind.name] = amount
                elif is_master:
                    amounts[kind.name] = amount
        return amounts, once


def choose(layouts: list[Layout], turn: int) -> Layout:
    """A job runs in one environment: first the one nearest to ready, and later each in turn."""
    fitting = [layout for layout in layouts if layout.fits]
    if turn and fitting:
        return fitting[turn % len(fitting)]
    return min(
        layouts,
        key=lambda one: (not one.fits, not one.has_room, one.lacking, one.groups[0].request.slots),
    )
