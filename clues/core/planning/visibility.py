"""How the caps bind a scheduler that calls for sleeping nodes itself.

It may call for every node that it sees, all at once. So it is shown only as many sleeping ones as
the caps have room for, and those are chosen by what the queue needs.
"""

from collections.abc import Iterator
from math import inf

from clues.base.bitsets import ALL, NodeSet, first, size, union
from clues.core.fleet.view import FleetView
from clues.core.planning import closing, limits
from clues.core.planning.demand import Demand
from clues.model.settings import Mode

GUESS_TIME = 40.0  # seconds: longer than Slurm's backfill takes to come round


def over_cap(view: FleetView, demand: Demand) -> NodeSet:
    """The hosts to hide, or to close."""
    hosts = view.hosts
    if not view.layout.caps:
        return 0
    if not view.complete:
        return hosts.over_cap
    if not hosts.hideable:
        return closing.to_close(view, demand)
    asleep = hosts.fit_to_show & hosts.hideable & ~hosts.called
    capped = {cap.scope for cap in view.layout.caps}
    asleep &= union(scope.hosts for scope in view.layout.scopes if scope.name in capped)
    chosen = _choose_visible(view, demand, asleep)
    # A host is shown only once the one whose place it takes is known to be hidden and off.
    committed = hosts.powered | hosts.booting | hosts.exposed
    visible = chosen & committed
    for wanted in (demand.claimed, ALL):
        visible |= _affordable(view, chosen & wanted, committed | visible)
    return asleep & ~visible | closing.to_close(view, demand)


def _choose_visible(view: FleetView, demand: Demand, asleep: NodeSet) -> NodeSet:
    hosts = view.hosts
    taken = (hosts.powered | hosts.booting | hosts.exposed) & ~asleep
    chosen = 0
    for needed in (hosts.ordered_on, *(claim.hosts for claim in demand.claims)):
        chosen |= _affordable(view, needed & asleep, taken | chosen)
    # The rest get only what is not promised to a job, an admin or the retry of a failed boot.
    taken |= demand.claimed | hosts.ordered_on
    if view.controls.mode is not Mode.PAUSED:
        taken |= union(view.retries.values())
    for among in _other_guesses(view, demand.guessed_wrong & asleep, size(hosts.exposed)):
        chosen |= _affordable(view, among, taken | chosen)
    for among, count in _wishes(view, demand):
        short = count - size(among & (chosen | hosts.booting | hosts.on & ~hosts.busy))
        for preferred in (hosts.exposed, ALL):  # each change costs the scheduler an update
            more = _affordable(view, among & asleep & preferred, taken | chosen, short)
            chosen, short = chosen | more, short - size(more)
    return chosen


def _other_guesses(view: FleetView, hosts: NodeSet, room: int) -> Iterator[NodeSet]:
    """For jobs that did not start on the nodes that we showed. Showing costs no boot, and the
    scheduler knows best, so each pool that they might use gets all the room in turn, and on its
    next turn another part of it does."""
    pools = [pool.hosts & hosts for pool in view.layout.pools if pool.hosts & hosts]
    if pools:
        laps, index = divmod(int(view.controls.clock.now // GUESS_TIME), len(pools))
        yield pools[index] & ~first(pools[index], laps * max(1, room) % size(pools[index]))
        yield from (*pools[index:], *pools[:index])


def next_guess_at(now: float) -> float:
    return (now // GUESS_TIME + 1) * GUESS_TIME


def _wishes(view: FleetView, demand: Demand) -> Iterator[tuple[NodeSet, float]]:
    """Sets of hosts, and how many of each should be within a new job's reach."""
    for target in demand.targets:
        yield target.hosts, target.boot
    for pool in view.layout.pools:  # so that a job of any kind can start, with no help from us
        yield pool.hosts, 1
    yield ALL, inf


def _affordable(view: FleetView, among: NodeSet, using: NodeSet, most: float = inf) -> NodeSet:
    chosen = 0
    for rating in view.layout.ratings:
        if candidates := among & rating.hosts & ~using:
            caps = list(limits.caps_beside(view, rating, using | chosen))
            chosen |= limits.choose([candidates], most - size(chosen), caps)
    return chosen
