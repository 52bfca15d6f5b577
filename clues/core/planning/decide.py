"""From a view of the fleet and the demand on it, to boots and stops."""

from collections.abc import Iterable
from math import inf

from clues.base.bitsets import ALL, NodeSet, size, union
from clues.core.fleet.plan import Boot, Cause, Order, Plan, Stop
from clues.core.fleet.ratings import Rating
from clues.core.fleet.view import FleetView
from clues.core.planning import limits, probing, visibility
from clues.core.planning.demand import Demand
from clues.core.planning.limits import CapUsage, Limit
from clues.core.policy.interface import SpareTarget
from clues.model.actions import Reason
from clues.model.settings import Mode

ALL_ON = Reason("all_on", "every node is wanted on (`clues resume --all-on`)")
RESTORE = Reason("restore", "its manager is not set up for sleeping nodes, so it is brought back")
NEEDED_ON = Reason("needed_on", "while it is off, its scheduler may kill or crowd a job")
RETRY = Reason("retry", "trying again after a failed boot")
PROBE = Reason("probe", "testing whether boots work again")
STAND_IN = Reason("stand_in", "a job's nodes are next to several whose boots have failed")
TRIAL = Reason("trial", "idle, and switched off to test whether nodes go off and come back")


def decide(view: FleetView, demand: Demand, now: float) -> Plan:
    """This changes nothing, so the same arguments always give the same plan."""
    draft = _Draft(view, demand, now)
    if view.complete:
        draft.choose_boots()
    draft.choose_stops()
    over_cap = visibility.over_cap(draft.view, demand)
    if demand.guessed_wrong:
        draft.again_at = min(draft.again_at, visibility.next_guess_at(now))
    return Plan(draft.boots, draft.stops, demand.claimed, draft.again_at, over_cap, draft.callers)


def _idle_watts_for_each_slot(target: SpareTarget) -> float:
    return target.pool.for_each_slot(target.pool.watts.idle_watts)


class _Draft:
    """A plan in the making. Its `view` shows the fleet as the choices so far will leave it."""

    def __init__(self, view: FleetView, demand: Demand, now: float) -> None:
        self.view, self.demand, self.now = view, demand, now
        self.boots: list[Boot] = []
        self.stops: list[Stop] = []
        self.callers: dict[str, NodeSet] = {}
        self.again_at = inf
        self._free = view.hosts.free(demand.claimed)
        self._begun: NodeSet = 0  # boots that nobody ordered
        self._blocked: NodeSet = 0  # by a limit on boots that has been reached

    def choose_boots(self) -> None:
        """Those ordered or needed on, then those claimed or due for a retry, then spares."""
        view, demand, controls = self.view, self.demand, self.view.controls
        if view.hosts.preparing and view.layout.caps:
            self._call_off_over_caps()
        for order, hosts in self._orders(on=True):
            self._boot(hosts, inf, order.cause, order.reason)
        if controls.boots.is_open and not view.ideal:
            self._boot(probing.probes(self.view, demand.claimed, self.now), inf, Cause.PROBE, PROBE)
            self._look_again(controls.boots.probe_at)
        if needed := view.hosts.needed_on & self.view.hosts.off & self.view.hosts.bootable:
            self._boot(needed, inf, Cause.SPARE, NEEDED_ON)
        waiting = demand.claimed & self.view.hosts.bootable
        for claim in demand.claims:
            if not waiting:
                break
            if claim.boots and claim.hosts & waiting:
                booted = self._boot(claim.hosts & waiting, inf, Cause.JOB, claim.reason)
                self.callers[claim.caller] = self.callers.get(claim.caller, 0) | booted
                waiting &= ~(claim.hosts | self._blocked)
        if self.boots and view.hosts.boot_failed:
            for_jobs = (
                each.hosts for each in self.boots if each.cause in (Cause.JOB, Cause.CALLED)
            )
            self._boot(probing.stand_ins(self.view, union(for_jobs)), inf, Cause.SPARE, STAND_IN)
        for _, hosts in sorted(view.retries.items()):
            self._boot(hosts & self.view.hosts.bootable, inf, Cause.RETRY, RETRY)
        if view.hosts.to_restore:
            self._boot(view.hosts.to_restore & self.view.hosts.bootable, inf, Cause.SPARE, RESTORE)
        if controls.mode is Mode.ALL_ON:
            self._add_spares(ALL, size(self._free & self.view.hosts.off), ALL_ON)
        for target in demand.targets:
            have = self.view.hosts.on | self.view.hosts.booting
            short = target.boot - size(have & target.counted(self._free))
            if short > 0:
                self._add_spares(target.hosts & view.layout.have_slots, short, target.why())
        if self._begun:
            self._round_up()

    def _call_off_over_caps(self) -> None:
        """Another host may have come up by itself since these were chosen."""
        view = self.view
        unsent = view.hosts.preparing & ~view.hosts.powered
        for rating in view.layout.ratings:
            for cap in limits.caps_on_boots(view, rating):
                if cap.room < 0 and (hosts := unsent & cap.hosts):
                    self.stops.append(Stop(hosts, Cause.CAP, cap.reason))
                    unsent &= ~hosts

    def _add_spares(self, among: NodeSet, count: int, reason: Reason) -> None:
        """Call off shutdowns first, since that is quicker and costs no power cycle."""
        cancellable = self.view.hosts.cancellable & among & ~self.demand.claimed
        for rating in self.view.layout.ratings:
            if cancellable & rating.hosts:
                caps = limits.caps(self.view, self.demand.claimed, rating, CapUsage.RECLAIMABLE)
                if kept := limits.choose([cancellable & rating.hosts], count, list(caps)):
                    self.boots.append(Boot(kept, Cause.SPARE, reason))
                    self._assume(kept, into=("on",), out_of=("draining", "cancellable"))
                    count -= size(kept)
        self._boot_cheapest(among, count, reason)

    def _boot_cheapest(self, among: NodeSet, count: int, reason: Reason) -> None:
        """Least watts for each slot first, then fewest power cycles."""
        for frugal in self.view.layout.frugal_first:
            alike = self._free & self.view.hosts.off & among & frugal
            for _, hosts in sorted(self.view.cycles.items()):
                if count > 0 and hosts & alike:
                    count -= size(self._boot(hosts & alike, count, Cause.SPARE, reason))

    def _round_up(self) -> None:
        """Boot in whole blocks, with hosts like those already chosen if there are any."""
        layout = self.view.layout
        for scope in layout.scopes:
            if block := scope.limits.boot_block:
                reason = Reason("block", f"boots are rounded up to boot_block = {block}")
                alike = union(pool.hosts for pool in layout.pools if pool.hosts & self._begun)
                for among in (alike, layout.have_slots):
                    short = -size(self._begun & scope.hosts) % block
                    self._boot_cheapest(among & scope.hosts, short, reason)

    def _boot(self, hosts: NodeSet, most: float, cause: Cause, reason: Reason) -> NodeSet:
        """Boot as many of these as the limits allow, and return them."""
        booted = 0
        for rating in self.view.layout.ratings:
            candidates = hosts & rating.hosts & ~self._blocked
            if not candidates:
                continue
            on_boots = limits.on_probes if cause is Cause.PROBE else limits.on_boots
            found = list(on_boots(self.view, self.demand.claimed, rating, self.now))
            if chosen := limits.choose([candidates], most - size(booted), found):
                self.boots.append(Boot(chosen, cause, reason))
                self._assume(chosen, into=("booting", "preparing"), out_of=("off", "bootable"))
                self._begun |= chosen & ~self.view.hosts.ordered_on
                booted |= chosen
            for limit in found:
                if limit.room - size(chosen & limit.hosts) < 1:
                    self._blocked |= limit.hosts
                    self._look_again(limit.until)
        return booted

    def _look_again(self, time: float) -> None:
        if time > self.now:
            self.again_at = min(self.again_at, time)

    def choose_stops(self) -> None:
        """Those ordered, then those in the way of a cap, then those idle for long enough."""
        view = self.view
        for order, hosts in self._orders(on=False):
            for group, members in view.layout.groups:
                found = limits.on_stops(self.view, group)
                self._stop([hosts & members & ~view.unsafe], inf, found, order.cause, order.reason)
        spares = view.hosts.on & self._free
        if not spares:
            return
        # The hungriest go first, so that the spares are the cheapest.
        for target in sorted(self.demand.pools, key=_idle_watts_for_each_slot, reverse=True):
            group, idle = target.pool.group, spares & target.pool.hosts & self.view.hosts.on
            if idle and not view.controls.global_block(group):
                too_many = size(spares & target.counted & self.view.hosts.on) > target.keep
                stoppable = idle & ~(view.hosts.held | view.unsafe)
                if view.controls.breaker_reason(group):
                    if too_many:
                        self._try_one(stoppable, target)
                    continue
                for rating in reversed(view.layout.ratings) if view.layout.caps else ():
                    if stoppable & rating.hosts:
                        self._make_way(stoppable & rating.hosts, rating)
                if too_many:
                    self._stop_idle(stoppable & self.view.hosts.on, target)

    def _make_way(self, stoppable: NodeSet, rating: Rating) -> None:
        """Under a cap, an idle host gives way at once to one that a job needs."""
        while True:
            caps = limits.caps(self.view, self.demand.claimed, rating, CapUsage.RECLAIMABLE)
            exceeded = next((cap for cap in caps if cap.room < 0), None)
            if exceeded is None:
                return
            stoppable &= self.view.hosts.on
            idle = [hosts & stoppable for _, hosts in sorted(self.view.idle_since.items())]
            idle = [hosts & self.view.hosts.over_cap for hosts in idle] + idle
            reason = Reason("cap", f"idle, and {exceeded.reason.text}")
            found = limits.on_automatic_stops(self.view, rating.group)
            if not self._stop(idle, -exceeded.room, found, Cause.CAP, reason):
                return

    def _stop_idle(self, stoppable: NodeSet, target: SpareTarget) -> None:
        if due := self._idle_for_long(stoppable, target):
            found = limits.on_idle_stops(self.view, self.demand, target.pool.group)
            self._stop(due, inf, found, Cause.IDLE, target.why_stop())

    def _try_one(self, stoppable: NodeSet, target: SpareTarget) -> None:
        group = target.pool.group
        trial_at = probing.trial_at(self.view, group)
        self._look_again(trial_at)
        if self.now >= trial_at and (due := union(self._idle_for_long(stoppable, target))):
            found = limits.on_idle_stops(self.view, self.demand, group)
            self._stop([probing.for_trial(self.view, due)], 1, found, Cause.TRIAL, TRIAL)

    def _idle_for_long(self, stoppable: NodeSet, target: SpareTarget) -> list[NodeSet]:
        """The longest idle first."""
        due = []
        for since, hosts in sorted(self.view.idle_since.items()):
            if hosts & stoppable:
                if since + target.idle_time > self.now:
                    self._look_again(since + target.idle_time)
                    break
                due.append(hosts & stoppable)
        return due

    def _stop(
        self, sets: list[NodeSet], most: float, found: Iterable[Limit], cause: Cause, reason: Reason
    ) -> NodeSet:
        if chosen := limits.choose(sets, most, list(found)):
            self.stops.append(Stop(chosen, cause, reason))
            self._assume(chosen, into=("draining",), out_of=("on",))
        return chosen

    def _orders(self, on: bool) -> list[tuple[Order, NodeSet]]:
        """The scheduler's calls come first, as the others have to make room for them."""
        if not self.view.orders:
            return []
        orders = [(order, hosts) for order, hosts in self.view.orders.items() if order.on == on]
        return sorted(orders, key=lambda each: (each[0].cause is not Cause.CALLED, each[0].reason))

    def _assume(self, hosts: NodeSet, into: Iterable[str], out_of: Iterable[str]) -> None:
        sets = self.view.hosts
        changes = {name: getattr(sets, name) | hosts for name in into}
        changes.update((name, getattr(sets, name) & ~hosts) for name in out_of)
        self.view = self.view._replace(hosts=sets._replace(**changes))
        self._free = self.view.hosts.free(self.demand.claimed)
