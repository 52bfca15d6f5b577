"""While a breaker is open: the few hosts that are switched, to learn whether it may close.

A *probe* is a boot and a *trial* is a shutdown. Both go to hosts that have not failed, as far as
can be from those that have, since hosts with neighbouring names tend to share a rack.
"""

from math import inf

from clues.base import bitsets
from clues.base.bitsets import NodeSet, size
from clues.core.fleet.breakers import FEW
from clues.core.fleet.view import FleetView
from clues.core.planning import limits
from clues.model.settings import Group


def probes(view: FleetView, claimed: NodeSet, now: float) -> NodeSet:
    """The hosts to boot now. The first round has several, since jobs are likely to be waiting."""
    breaker, hosts = view.controls.boots, view.hosts
    if now < breaker.probe_at:
        return 0
    allowed = hosts.bootable
    for rating in view.layout.ratings:
        found = limits.in_the_way(limits.on_probes(view, claimed, rating, now), rating.hosts)
        allowed &= ~(rating.hosts & bitsets.union(each.hosts for each in found))
    chosen = 0
    for _ in range(FEW if breaker.probe_at == -inf else 1):
        chosen |= bitsets.farthest(allowed & _untried(view) & ~chosen, hosts.boot_failed | chosen)
    if chosen or hosts.booting:
        return chosen
    # No other is to be had, so the one that failed longest ago is tried again.
    failed = (*(each for _, each in sorted(view.retries.items())), hosts.off)
    return next((bitsets.first(each & allowed, 1) for each in failed if each & allowed), 0)


def stand_ins(view: FleetView, chosen: NodeSet) -> NodeSet:
    """Hosts to boot beside those just chosen, if these may be more of a rack that is failing.

    Otherwise a job would work its way through a dead rack, at one `boot_timeout` for each step.
    """
    hosts = view.hosts
    failing = hosts.boot_failed & (hosts.bootable | hosts.booting)
    if not failing & failing >> 1 & failing >> 2:
        return 0
    rack = failing
    while neighbours := (rack << 1 | rack >> 1) & chosen & ~rack:
        rack |= neighbours
    alike = bitsets.union(pool.hosts for pool in view.layout.pools if pool.hosts & rack & ~failing)
    found = 0
    for _ in range(size(rack & ~failing)):
        found |= bitsets.farthest(_untried(view) & alike & ~found, rack)
    return found


def _untried(view: FleetView) -> NodeSet:
    return view.hosts.off & view.hosts.bootable & ~view.hosts.boot_failed


def trial_at(view: FleetView, group: Group) -> float:
    """When one host of the group may be switched off in spite of the open breakers.

    A trial may lose its host. So they end once a few have, or half of the hosts are lost.
    """
    hosts, members, due = view.hosts, view.layout.members(group), -inf
    boots, shutdowns = view.controls.boots, view.controls.shutdowns(group)
    if hosts.draining:
        return inf
    if boots.is_open:
        # Its purpose is to get a host to probe, where every one that is off has failed.
        if _untried(view) or hosts.stopping or size(hosts.on) <= max(1, boots.trials):
            return inf
        due = boots.trial_at(group.rules)
    if shutdowns.is_open:
        working = members & (hosts.on | hosts.booting | hosts.off)
        lost = size(members & hosts.off_failed & ~working)
        if lost >= size(working) or (shutdowns.trials >= FEW and lost >= 2 * FEW):
            return inf
        due = max(due, shutdowns.trial_at(group.rules))
    return due


def for_trial(view: FleetView, stoppable: NodeSet) -> NodeSet:
    failed = view.hosts.off_failed
    return bitsets.farthest(stoppable & ~failed or stoppable, failed | view.hosts.boot_failed)
