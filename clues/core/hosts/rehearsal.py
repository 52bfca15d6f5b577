"""A dry run: plans go to an ideal fleet, and each host's record says what it would be doing.

The ideal fleet obeys at once, and so the log shows each decision when it is made. Real hosts take
time, which the accounts must charge for. So `Host.would_be` follows the ideal fleet with the delays
of a real one: a boot takes as long as those of its pool, the work that waited for it ends so much
later, and the shutdown after that takes its time too.
"""

import heapq
from collections.abc import Callable, Iterable
from math import inf
from typing import NamedTuple, Optional

from clues.base.bitsets import NodeSet, members, of
from clues.core.fleet.ideal import IdealFleet
from clues.core.fleet.plan import Plan
from clues.core.fleet.view import FleetView, HostSets
from clues.core.hosts import plans
from clues.core.hosts.host import Host
from clues.core.hosts.table import HostTable
from clues.model.actions import Reason
from clues.model.dry_run import WouldBe

# Jobs may land unseen while a manager cannot be read. After this long, its hosts save no more.
LONGEST_UNREAD = 300.0

UnseenJobListener = Callable[[NodeSet], None]


class _PowerCycle(NamedTuple):
    """The times of a host's last boot, and of the shutdown that follows it."""

    boot_time: float
    up_at: float
    stops_at: float = inf
    off_at: float = inf

    def state(self, now: float) -> WouldBe:
        if now < self.up_at:
            return WouldBe.BOOTING
        if now < self.stops_at:
            return WouldBe.ON
        return WouldBe.STOPPING if now < self.off_at else WouldBe.OFF


class Rehearsal:
    """It lasts as long as the dry run does, over reloads. Hosts' records carry it over restarts."""

    def __init__(self, table: HostTable, on_unseen_jobs: UnseenJobListener) -> None:
        self._table, self._on_unseen_jobs = table, on_unseen_jobs
        self._fleet = IdealFleet()
        self._seen: NodeSet = 0  # since the daemon started
        self._began_at = table.clock.now
        self._awaits_first_reads = True
        self._cycles: dict[int, _PowerCycle] = {}  # by host number
        self._timers: list[tuple[float, int]] = []
        # These have had no work but what waited for their boot, so their idle time began late.
        self._delayed: NodeSet = 0
        self._owed_boots: NodeSet = 0  # these would be off, and have run a job between two reads

    def view(self, real: FleetView) -> FleetView:
        return self._fleet.view(real)

    def next_wake(self) -> float:
        return self._timers[0][0] if self._timers else inf

    def follow(self, real: FleetView) -> FleetView:
        """Take in what the real hosts have done. Returns the fleet as it would be."""
        fleet, now = self._fleet, self._table.clock.now
        fleet.advance(now)
        in_use = fleet.in_use
        self._start_afresh(fleet.follow(self._with_unseen_jobs(real.hosts), now))
        self._give_up_unread(real)
        for number in members(fleet.in_use & ~in_use & self._delayed):
            if now >= self._cycles[number].up_at:
                self._delayed &= ~(1 << number)
        while self.next_wake() <= now:
            self._show(heapq.heappop(self._timers)[1])
        return fleet.view(real)

    def _with_unseen_jobs(self, real: HostSets) -> HostSets:
        """Live, even the shortest job needs a boot. On a host that is on, it goes unseen too."""
        used = self._table.used_between_reads
        would_be_off = self._fleet.off & real.on
        if unseen := of(host.number for host in used if host.nodes) & would_be_off:
            self._on_unseen_jobs(unseen)
        self._owed_boots = (self._owed_boots | unseen) & would_be_off
        used.clear()
        return real._replace(busy=real.busy | self._owed_boots)

    def _start_afresh(self, changed: NodeSet) -> None:
        """These have really changed, unless this is the first look at them after a restart."""
        if not changed:
            return
        table, off, on = self._table, [], []
        for number, host in zip(members(changed), table.select(changed)):
            self._cycles.pop(number, None)
            if not (host.would_be and host.nodes):
                continue
            if self._seen >> number & 1:
                table.update(host, would_be="")
            elif host.would_be in (WouldBe.OFF, WouldBe.STOPPING):
                off.append(number)
                self._set(host, WouldBe.OFF)
            else:
                on.append(number)
                self._set(host, WouldBe.ON)
        self._fleet.resume(of(on), of(off), table.clock.now)
        self._seen |= changed
        self._delayed &= ~changed

    def _give_up_unread(self, real: FleetView) -> None:
        table, now = self._table, self._table.clock.now
        for name, manager in table.managers.items():
            read_at = self._began_at if manager.read_at is None else manager.read_at
            if not manager.nodes_unreadable(now) or now < read_at + LONGEST_UNREAD:
                continue
            nodes = real.nodes[name]
            if unseen := nodes.hosts_of(nodes.matcher.listed()) & self._fleet.off & real.hosts.on:
                self._fleet.resume(unseen, 0, now)
                self._start_afresh(unseen)
            if manager.read_at is None and self._awaits_first_reads:
                self._awaits_first_reads = False
                _forget(table, (host for host in table.hosts.values() if not host.nodes))

    def carry_out(self, plan: Plan, view: FleetView) -> None:
        table = self._table
        plans.call_everything_off(table)
        self._fleet.carry_out(plan, view)
        for hosts, _, reason in plan.boots:
            would = Reason("dry_run", f"dry run: would boot: {reason.text}")
            for host in table.select(hosts):
                table.outbox.log(would, host.name)
                self._boot(host, view)
        for hosts, _, reason in plan.stops:
            would = Reason("dry_run", f"dry run: would power off: {reason.text}")
            for host in table.select(hosts):
                table.outbox.log(would, host.name)
                self._stop(host)

    def _boot(self, host: Host, view: FleetView) -> None:
        now, number = self._table.clock.now, host.number
        cycle = self._cycles.get(number)
        if cycle and now < cycle.stops_at:  # it would still be on
            self._cycles[number] = _PowerCycle(cycle.boot_time, cycle.up_at)
            return
        seconds = max(pool.boot_time for pool in view.layout.pools if pool.hosts >> number & 1)
        self._cycles[number] = _PowerCycle(seconds, now + seconds)
        self._delayed |= 1 << number
        heapq.heappush(self._timers, (now + seconds, number))
        self._show(number)

    def _stop(self, host: Host) -> None:
        number, cycle = host.number, self._cycles.get(host.number)
        if cycle is None:  # only a shutdown that follows a boot is charged, as part of that cycle
            self._set(host, WouldBe.OFF)
            return
        delay = cycle.boot_time if self._delayed >> number & 1 else 0
        self._delayed &= ~(1 << number)
        stops_at = max(cycle.up_at, self._table.clock.now + delay)
        off_at = stops_at + self._table.controls.shutdown_time(host.group)
        self._cycles[number] = cycle._replace(stops_at=stops_at, off_at=off_at)
        for time in (stops_at, off_at):
            heapq.heappush(self._timers, (time, number))

    def _show(self, number: int) -> None:
        if cycle := self._cycles.get(number):
            (host,) = self._table.select(1 << number)
            self._set(host, cycle.state(self._table.clock.now))

    def _set(self, host: Host, state: WouldBe) -> None:
        if host.nodes and host.would_be != state:
            self._table.update(host, would_be=state.value)


def rehearsal_for(
    table: HostTable, present: Optional[Rehearsal], on_unseen_jobs: UnseenJobListener
) -> Optional[Rehearsal]:
    """After new settings. A dry run that has ended leaves nothing behind for the next."""
    if table.controls.dry_run:
        return present or Rehearsal(table, on_unseen_jobs)
    _forget(table, table.hosts.values())
    return None


def _forget(table: HostTable, hosts: Iterable[Host]) -> None:
    for host in hosts:
        if host.would_be:
            table.update(host, would_be="")
