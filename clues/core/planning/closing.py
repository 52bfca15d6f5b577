"""Which hosts get no new work, so that they can go off and a cap is met. No job is ever ended."""

from collections.abc import Iterable, Iterator, Sequence
from math import ceil
from typing import NamedTuple, Optional

from clues.base.bitsets import NodeSet, first, size, union
from clues.core.fleet.caps import Cap
from clues.core.fleet.ratings import Rating
from clues.core.fleet.view import FleetView
from clues.core.planning import limits
from clues.core.planning.demand import Demand
from clues.core.planning.emptying import EmptyTimes
from clues.core.planning.limits import CapUsage


class Choice(NamedTuple):
    hosts: NodeSet
    suffices: bool


def fewest(
    view: FleetView, caps: Sequence[Cap], using: NodeSet, tiers: Iterable[NodeSet]
) -> Choice:
    """Hosts without which those `using` the caps fit. Each tier is used up before the next."""
    ratings = sorted(view.layout.ratings, key=lambda each: -each.watts)
    excess = {cap: -cap.left(ratings, using) for cap in caps}
    taken: list[tuple[Rating, NodeSet]] = []

    def relieve(rating: Rating, count: int) -> None:
        for cap in excess:
            excess[cap] -= count * cap.cost(rating) if cap.covers(rating) else 0

    def needed(rating: Rating) -> int:
        """Negative if that many could be given back."""
        own = (ceil(over / cap.cost(rating)) for cap, over in excess.items() if cap.covers(rating))
        return max(own, default=0)

    for tier in tiers:
        if all(over <= 0 for over in excess.values()):
            break
        for rating in ratings if tier & using else ():
            if (hosts := tier & using & rating.hosts) and (count := needed(rating)) > 0:
                hosts = first(hosts, count) if count < size(hosts) else hosts
                taken.append((rating, hosts))
                relieve(rating, size(hosts))
                using &= ~hosts
    # A hungry host that came last may make up for frugal ones that came before it.
    chosen = 0
    for rating, hosts in reversed(taken):
        spared = min(size(hosts), -needed(rating)) if hosts & view.hosts.busy else 0
        if spared > 0:
            relieve(rating, -spared)
            hosts = first(hosts, size(hosts) - spared) if spared < size(hosts) else 0
        chosen |= hosts
    return Choice(chosen, all(over <= 0 for over in excess.values()))


def may_go(view: FleetView, at: Optional[float] = None) -> NodeSet:
    """The hosts that we may switch off once they are empty: now, or at a time to come."""
    groups, controls, hosts = view.layout.groups, view.controls, view.hosts
    allowed = union(members for group, members in groups if not controls.global_block(group, at))
    return allowed & ~(hosts.pinned | hosts.no_way_back | (hosts.held if at is None else 0))


def soonest_empty(view: FleetView, among: NodeSet, times: EmptyTimes) -> Iterator[NodeSet]:
    """Idle hosts first. Of like ones, those that are closed already, so that the choice holds."""
    for hosts in (~view.hosts.busy, *(hosts for _, hosts in times)):
        if hosts & among:
            yield hosts & among & view.hosts.over_cap
            yield hosts & among


def to_close(view: FleetView, demand: Demand) -> NodeSet:
    hosts, caps = view.hosts, view.layout.caps
    turns = union(claim.hosts for claim in demand.claims if claim.times_closed)
    using = limits.using_caps(view, demand.claimed, CapUsage.RECLAIMABLE)
    working = limits.using_caps(view, demand.claimed, CapUsage.CLAIMED)
    # An idle host can make way at once. Under a shed it is closed while it waits its turn.
    exceeded = [c for c in caps if c.left(view.layout.ratings, using if c.is_shed else working) < 0]
    # One that is making way stays closed, or another job would call its shutdown off.
    leaving = hosts.over_cap & hosts.draining & hosts.closable & ~turns
    sheds = [cap for cap in caps if cap.is_shed]
    if not (turns or exceeded or sheds):
        return 0
    closable = hosts.on & hosts.closable & may_go(view) & ~turns
    if sheds and (at_work := closable & hosts.over_cap & hosts.busy):
        # A job may yet reach the idle host that is to go in the place of one of these.
        tiers = soonest_empty(view, at_work, demand.empty_times())
        leaving |= fewest(view, sheds, using | hosts.draining, tiers).hosts
    if not (turns or exceeded):
        return leaving
    closed = fewest(view, caps, using, soonest_empty(view, closable, demand.empty_times())).hosts
    # A closed host may have a long job, so more are closed as a turn goes on.
    times = max((claim.times_closed for claim in demand.claims), default=0)
    more = size(closed & hosts.busy) * max(0, times - 1)
    alike = closable & ~closed & union(each for _, each in view.layout.groups if each & closed)
    return closed | leaving | limits.choose([alike & hosts.over_cap, alike], more, ())
