"""Before a shed that is known ahead: having its hosts empty and off on time.

A scheduler that takes reservations is told to keep the hosts free from a certain moment, and can
use them for short jobs until then. With any other, the cap has to begin as much earlier as a job
may run.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from math import ceil, inf
from typing import Any, NamedTuple

from clues.base import bitsets
from clues.base.bitsets import NodeSet, first, size, union
from clues.base.durations import format_duration
from clues.core.fleet.breakers import FEW
from clues.core.fleet.caps import caps_of
from clues.core.fleet.controls import Controls
from clues.core.fleet.sheds import LOOK_AHEAD, Cut
from clues.core.fleet.view import FleetView
from clues.core.managers.queue import Queue
from clues.core.managers.state import ManagerState
from clues.core.outbox import Outbox
from clues.core.planning.closing import fewest, may_go
from clues.core.planning.emptying import Emptying, EmptyTimes, longest_job
from clues.core.planning.reservations import Reservations, Wish
from clues.model.actions import Reason

GRACE = 120.0  # seconds for which a reservation outlasts the start, should the cap be late
_SHARES = 8  # in which the hosts of each pool are offered
_LONGEST_REVIEW = 60.0
_PUT_OFF = 1800.0  # a cap that has begun is not lifted again for less


class Preparation(NamedTuple):
    hosts: NodeSet  # those that are to be off
    begins: float  # when the cap comes into force, by the system clock
    reserved: bool  # whether their schedulers keep long jobs off them until then


def time_to_stop(view: FleetView, hosts: NodeSet) -> float:
    """From when these are empty until they are off, in as many rounds as the limits make."""
    controls, longest = view.controls, 0.0
    whole = controls.settings.limits.max_powering_off
    for group, members in view.layout.groups:
        if count := size(hosts & members):
            own = group.limits.max_powering_off
            rounds = max(ceil(count / (own or count)), ceil(size(hosts) / (whole or size(hosts))))
            if count > FEW and not controls.shutdowns(group).proven:
                rounds += 1
            longest = max(longest, rounds * controls.shutdown_time(group))
    return longest


class LeadUp:
    def __init__(self, controls: Controls, outbox: Outbox, saved: Mapping[str, Any]) -> None:
        self._controls, self._outbox = controls, outbox
        self.reservations = Reservations(controls.clock, outbox, saved)
        self.preparations: dict[str, Preparation] = {}  # by the key of a shed that is to come
        self._wishes: dict[tuple[str, str], Wish] = {}  # by manager and key
        self._basis: object = None
        self.review_at = inf  # by the system clock

    def review_soon(self) -> None:
        self._basis = None

    def review(
        self,
        view: FleetView,
        managers: Mapping[str, ManagerState],
        queues: Mapping[str, Queue],
        emptying: Emptying,
    ) -> None:
        sheds, time = self._controls.sheds, self._controls.clock.wall
        if not (sheds.known or self.reservations.standing or self.preparations):
            self.review_at = inf
            return
        if any(manager.read_at is None for manager in managers.values()):
            self.review_at = inf
            return
        basis = sheds.known, self._controls.mode, self._controls.clock.offset
        if basis != self._basis or time >= self.review_at:
            self._basis, self.review_at, self.preparations = basis, inf, {}
            kept = {cut.key for cut in sheds.in_force}
            self._wishes = {name: wish for name, wish in self._wishes.items() if name[1] in kept}
            for cut in sheds.known:
                if cut.start > time + LOOK_AHEAD:
                    self.review_at = min(self.review_at, cut.start - LOOK_AHEAD)
                elif cut.start > time and cut.follows < cut.start:
                    self._prepare(cut, view, managers, queues, emptying.times(view, queues))
        self._drop_those_that_have_served(view)
        self.reservations.bring_about({} if self._controls.dry_run else self._wishes, managers)

    def _prepare(
        self,
        cut: Cut,
        view: FleetView,
        managers: Mapping[str, ManagerState],
        queues: Mapping[str, Queue],
        times: EmptyTimes,
    ) -> None:
        before = self._reserved_for(cut, view)
        choose = partial(_choose, view, cut, before, _booked(view, queues), times)
        hosts = choose(cut.start)
        begins = cut.start - _lead(view, hosts, managers)
        hosts = choose(begins)
        involved = [name for name in managers if _names(view, name, hosts)]
        if cut in self._controls.sheds.in_force and any(managers[n].can_reserve for n in involved):
            return
        unreserved = {}
        for name in involved:
            if managers[name].can_reserve:
                end = min(cut.end, cut.start + GRACE)
                self._wishes[name, cut.key] = Wish(begins, end, _names(view, name, hosts))
            if not managers[name].can_reserve or self.reservations.is_refused(name, cut.key):
                unreserved[name] = queues[name]
        if unreserved:
            # Between the periods of a schedule, the hosts are to be of some use.
            halfway = (cut.follows + cut.start) / 2
            begins = min(begins, max(halfway, begins - longest_job(view, unreserved)))
        self._begin_when_due(cut, Preparation(hosts, begins, not unreserved))

    def _begin_when_due(self, cut: Cut, preparation: Preparation) -> None:
        sheds, time, begins = self._controls.sheds, self._controls.clock.wall, preparation.begins
        if cut in sheds.in_force and begins - time > max(_PUT_OFF, (cut.start - time) / 2):
            sheds.put_off(cut, time)
            text = f"the cap of {cut.source} is put off, as the long jobs have gone"
            self._outbox.log(Reason("shed_put_off", text))
        elif cut not in sheds.in_force and time >= begins:
            sheds.begin(cut, time)
            early = format_duration(cut.start - time)
            text = f"the cap of {cut.source} begins {early} early, so that it is met on time"
            self._outbox.log(Reason("shed_nears", text))
        pause = _LONGEST_REVIEW
        if cut not in sheds.in_force:
            self.preparations[cut.key] = preparation
            pause = min(pause, begins - time, max(2.0, (begins - time) / 10))
        self.review_at = min(self.review_at, time + pause)

    def _reserved_for(self, cut: Cut, view: FleetView) -> NodeSet:
        hosts = 0
        for (manager, key), wish in self.reservations.standing.items():
            if key == cut.key and manager in view.nodes:
                nodes, names = view.nodes[manager], set(wish.nodes)
                reports = nodes.matcher.reports.items()
                hosts |= nodes.hosts_of(
                    bitsets.of(at for at, each in reports if each.name in names)
                )
        return hosts

    def _drop_those_that_have_served(self, view: FleetView) -> None:
        """Once the cap holds by itself, it is free to choose other hosts as the jobs need."""
        hosts, time = view.hosts, self._controls.clock.wall
        within_reach = hosts.on | hosts.booting | hosts.draining | hosts.exposed
        for cut in self._controls.sheds.in_force:
            is_held = all(cap.left(view.layout.ratings, within_reach) >= 0 for cap in caps_of(cut))
            for name in [name for name in self.reservations.standing if name[1] == cut.key]:
                wish = self._wishes.setdefault(name, self.reservations.standing[name])
                if is_held or time >= wish.end:
                    del self._wishes[name]


def _names(view: FleetView, manager: str, hosts: NodeSet) -> tuple[str, ...]:
    nodes = view.nodes[manager]
    return tuple(nodes.matcher.names(nodes.nodes_on(hosts)))


def _lead(view: FleetView, hosts: NodeSet, managers: Mapping[str, ManagerState]) -> float:
    """A host may have been booted at the last moment, and must then come up and serve its least
    time on. A manager takes a while to end a job at its limit, and then to be read."""
    last_boot = max(
        (
            max(pool.boot_time, pool.group.rules.min_on_time)
            + pool.group.rules.poweroff_timeout / 5
            for pool in view.layout.pools
            if pool.hosts & hosts
        ),
        default=0,
    )
    read = max((manager.poll_interval for manager in managers.values()), default=0)
    return last_boot + read + time_to_stop(view, hosts)


def _booked(view: FleetView, queues: Mapping[str, Queue]) -> NodeSet:
    """The hosts of other people's reservations, whose jobs ours would not hold back."""
    hosts = 0
    for manager, queue in queues.items():
        nodes = view.nodes[manager]
        for group in queue.groups.values():
            if group.reservation:
                hosts |= nodes.hosts_of(union(nodes.matcher.choices(group.shape).parts))
    return hosts


def _choose(
    view: FleetView, cut: Cut, before: NodeSet, booked: NodeSet, times: EmptyTimes, by: float
) -> NodeSet:
    """Any host that we can boot may be on by then."""
    hosts = view.hosts
    ours = hosts.on | hosts.booting | hosts.draining | hosts.stopping | hosts.bootable
    allowed = ours & hosts.closable & may_go(view, min(by, cut.start - 1))
    late = [each & allowed for at, each in times if at > by]
    in_time = allowed & ~union(late)
    preferred = (~hosts.powered, ~hosts.busy, hosts.busy)
    # A job may take a new host before it is reserved, so the choice is changed only for a cause.
    tiers = [in_time & before & ~booked, *_spread(view, in_time & ~booked, preferred)]
    tiers += in_time & before, in_time
    tiers += (part for each in late for part in (each & before, each))
    return fewest(view, list(caps_of(cut)), ours | hosts.powered, tiers).hosts


def _spread(view: FleetView, among: NodeSet, preferred: Sequence[NodeSet]) -> Iterator[NodeSet]:
    """A like share of every pool, and its last host last, so that each kind of job can run."""
    for share in range(1, _SHARES + 1):
        offered = 0
        for pool in view.layout.pools:
            count = (size(pool.hosts) - 1) * share // _SHARES
            for hosts in preferred:
                if (short := count - size(offered & pool.hosts)) > 0:
                    candidates = pool.hosts & among & hosts & ~offered
                    offered |= first(candidates, short) if size(candidates) > short else candidates
        yield from (offered & hosts for hosts in preferred)
    yield from (among & hosts for hosts in preferred)
