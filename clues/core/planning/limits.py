"""Every limit on booting and stopping. To add one, yield it from `on_boots` or `on_stops`.

`decide` obeys these, and `why` names the one that is in a host's way.
"""

from collections.abc import Iterable, Iterator, Sequence
from enum import IntEnum
from math import ceil, inf
from typing import NamedTuple

from clues.base import bitsets
from clues.base.bitsets import ALL, NodeSet, size
from clues.core.fleet.breakers import FEW, boots_fail
from clues.core.fleet.pools import Scope
from clues.core.fleet.ratings import Rating
from clues.core.fleet.view import FleetView
from clues.core.placement.budget import Budget
from clues.core.planning.demand import Demand
from clues.model.actions import Reason
from clues.model.settings import Group, Mode

BATCH = 2.0  # seconds; boots held to a rate go in batches, as each costs a read of the manager
_NO_CAPS = Budget()
_NOT_REACHED = Reason("", "")  # only a limit that has been reached is ever shown
RESTING = Reason("resting", "it waits out min_off_time, or the back-off after a failure")
UNPROVEN = Reason(
    "first_shutdowns", "waiting its turn, until a first shutdown has been seen to end"
)


class Limit(NamedTuple):
    """Of these hosts, at most `room` more may be switched now."""

    hosts: NodeSet
    room: float
    reason: Reason
    until: float = inf  # when time alone makes more room


class CapUsage(IntEnum):
    """How firmly a host holds its share of `max_nodes` and `max_watts`."""

    RECLAIMABLE = 1  # idle or booting, and can give way
    CLAIMED = 2  # needed by a job, even if still off
    BUSY = 3  # until its work ends
    PINNED = 4  # powered, and not ours to switch off


def on_boots(view: FleetView, claimed: NodeSet, rating: Rating, now: float) -> Iterator[Limit]:
    """An admin's order passes those on `automatic` boots, and the scheduler's call passes all."""
    breaker = view.controls.boots
    if breaker.is_open and not view.ideal:
        yield Limit(~view.hosts.ordered_on, 0, boots_fail(breaker), breaker.probe_at)
    yield from on_probes(view, claimed, rating, now)


def on_probes(view: FleetView, claimed: NodeSet, rating: Rating, now: float) -> Iterator[Limit]:
    """All the limits on boots but the breaker."""
    controls, hosts = view.controls, view.hosts
    automatic = ~hosts.ordered_on
    if controls.mode is Mode.PAUSED:
        yield Limit(automatic, 0, controls.pause_reason)
    if hosts.resting:
        yield Limit(hosts.resting & automatic, 0, RESTING)
    for scope in _scopes_of(view, rating.group):
        if scope.limits.max_booting.most:
            yield _max_booting(view, scope, now)
    if view.layout.caps:
        yield from caps_on_boots(view, rating)
        if hosts.exposed:  # the scheduler may boot those at any moment, so their room is taken
            committed = hosts.powered | hosts.booting | hosts.exposed
            yield from caps_beside(view, rating, committed, ~(committed | _past_caps(view)))
        # Jobs come before spares, so a spare leaves room for claimed hosts that are still off.
        for cap in caps(view, claimed, rating, CapUsage.RECLAIMABLE):
            spares = automatic & ~(hosts.powered | claimed | hosts.needed_on)
            yield cap._replace(hosts=cap.hosts & spares)


def _max_booting(view: FleetView, scope: Scope, now: float) -> Limit:
    """A rate works as Slurm's ResumeRate does: a minute's boots at once, and then evenly."""
    hosts, pace = view.hosts, scope.limits.max_booting
    affected = scope.hosts & ~hosts.called
    reason = Reason("max_booting", f"{scope.label} is held to max_booting = {pace}")
    if not pace.per_minute:
        return Limit(affected, pace.most - size(hosts.booting & scope.hosts), reason)
    used_until, batch_at = view.controls.rate_used_until.get(scope.name, -inf), now - now % BATCH
    used = 0 if used_until <= now else min(pace.most, (used_until - batch_at) * pace.most / 60)
    room = pace.most - ceil(used - 1e-3) - size(hosts.preparing & scope.hosts)
    return Limit(affected, room, reason, batch_at + BATCH)


def on_stops(view: FleetView, group: Group) -> Iterator[Limit]:
    """These hold for every shutdown that is planned, whatever its cause."""
    leaving = view.hosts.draining | view.hosts.stopping
    for scope in _scopes_of(view, group):
        if most := scope.limits.max_powering_off:
            text = f"waiting its turn: {scope.label} is held to max_powering_off = {most}"
            room = most - size(leaving & scope.hosts)
            yield Limit(scope.hosts, room, Reason("max_powering_off", text))


def on_automatic_stops(view: FleetView, group: Group) -> Iterator[Limit]:
    """Until a shutdown has been seen to end, only so many are risked as would open the breaker."""
    yield from on_stops(view, group)
    breaker = view.controls.shutdowns(group)
    if not (view.ideal or breaker.proven or breaker.is_open):
        members = view.layout.members(group)
        failing = view.hosts.stopping & view.hosts.off_failed
        leaving = (view.hosts.draining | view.hosts.stopping) & members & ~failing
        yield Limit(members, FEW - len(breaker.failed) - size(leaving), UNPROVEN)


def on_idle_stops(view: FleetView, demand: Demand, group: Group) -> Iterator[Limit]:
    yield from on_automatic_stops(view, group)
    free = view.hosts.free(demand.claimed)
    for target in demand.targets:
        room = size(view.hosts.on & target.counted(free)) - target.keep
        yield Limit(target.hosts, room, target.why() if room < 1 else _NOT_REACHED)


def choose(candidates: Iterable[NodeSet], most: float, limits: Sequence[Limit]) -> NodeSet:
    """As many hosts as the limits allow: from the first sets first, then by number."""
    rooms = [(ALL, most), *((limit.hosts, limit.room) for limit in limits)]
    chosen = 0
    for hosts in candidates:
        while hosts := hosts & ~chosen & ~bitsets.union(full for full, room in rooms if room < 1):
            batch = hosts
            for limited, room in rooms:
                if size(batch & limited) > room >= 1:
                    batch = batch & ~limited | bitsets.first(batch & limited, int(room))
            chosen |= batch
            rooms = [(limited, room - size(batch & limited)) for limited, room in rooms]
    return chosen


def in_the_way(limits: Iterable[Limit], hosts: NodeSet) -> list[Limit]:
    return [limit for limit in limits if limit.room < 1 and limit.hosts & hosts]


# max_nodes, max_watts and sheds


def using_caps(view: FleetView, claimed: NodeSet, least: CapUsage) -> NodeSet:
    """The hosts that hold their share at least so firmly."""
    hosts = view.hosts
    in_order = hosts.on | hosts.booting | hosts.draining | hosts.stopping | hosts.off
    using = hosts.on & hosts.pinned | hosts.powered & ~in_order
    if least <= CapUsage.BUSY:
        using |= hosts.on & hosts.busy | in_order & hosts.ordered_on
    if least <= CapUsage.CLAIMED:
        using |= claimed & (in_order | hosts.bootable)
    if least <= CapUsage.RECLAIMABLE:
        using |= hosts.on | hosts.booting
    return using


def caps(view: FleetView, claimed: NodeSet, rating: Rating, least: CapUsage) -> Iterator[Limit]:
    """How many more of these hosts fit. The room is negative where a cap is exceeded."""
    return caps_beside(view, rating, using_caps(view, claimed, least))


def caps_on_boots(view: FleetView, rating: Rating) -> Iterator[Limit]:
    """A host that is shutting down still draws power, so a boot may have to wait for it."""
    hosts = view.hosts
    affected = ~(hosts.powered | _past_caps(view))
    return caps_beside(view, rating, hosts.powered | hosts.booting, affected)


def _past_caps(view: FleetView) -> NodeSet:
    """A cap may delay a job, but must not get one killed."""
    return view.hosts.called | view.hosts.needed_on


def budget(view: FleetView, least: CapUsage) -> Budget:
    """What claims may spend. It must not depend on them, or they could change at every step."""
    caps, ratings = view.layout.caps, view.layout.ratings
    if not caps:
        return _NO_CAPS
    using = using_caps(view, 0, least)
    costs = {
        rating.name: [(at, cap.cost(rating)) for at, cap in enumerate(caps) if cap.covers(rating)]
        for rating in ratings
    }
    return Budget([cap.left(ratings, using) for cap in caps], costs)


def caps_beside(
    view: FleetView, rating: Rating, using: NodeSet, affected: NodeSet = ALL
) -> Iterator[Limit]:
    """How many of the `affected` hosts of this rating fit beside those `using` the caps."""
    for cap in view.layout.caps:
        if cap.covers(rating):
            room = cap.left(view.layout.ratings, using) // cap.cost(rating)
            yield Limit(affected & rating.hosts, room, cap.reason)


def _scopes_of(view: FleetView, group: Group) -> list[Scope]:
    return [scope for scope in view.layout.scopes if scope.name in (group.name, "")]
