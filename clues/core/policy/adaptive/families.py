"""Pools that differ only in their group. Jobs cannot tell them apart, so they share a forecast."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from clues.base.bitsets import NodeSet, size, union
from clues.core.fleet.pools import Pool
from clues.core.policy.adaptive.balance import idling_watts
from clues.core.policy.interface import SpareTarget

HUNGRIER = 1.1  # a node that draws more than so many times what another does is worth a swap


class Family(NamedTuple):
    members: Sequence[Pool]  # the most frugal first
    whole: Pool  # all of them as one
    # At a weight of 1, a second of a job's wait costs as much as a second of idling by all the
    # manager's nodes. This is that cost, in seconds of one of these nodes.
    worth_of_a_wait: float

    def share_out(self, target: SpareTarget, free: NodeSet) -> Iterator[SpareTarget]:
        """Each group's hosts go off by its own rules, while the spares are counted over all."""
        if len(self.members) == 1:
            yield target
            return
        hosts, nobody = target.pool.hosts, self.whole._replace(hosts=0)
        frugal = self._frugal_enough(hosts & free, target.boot)
        if frugal != hosts & free:
            # The next job gets whichever node is warm, and may keep it for days. So a hungry one
            # stays only until a frugal one is up.
            yield target._replace(pool=nobody, also=frugal)
            target = target._replace(keep=target.boot)
        yield target._replace(pool=nobody, also=hosts)
        for pool in self.members:
            yield target._replace(pool=pool._replace(hosts=pool.hosts & hosts), boot=0, keep=0)

    def _frugal_enough(self, free: NodeSet, wanted: int) -> NodeSet:
        """The free hosts that it takes to have so many, and any that draw little more."""
        found, most_watts = 0, 0.0
        for pool in sorted(self.members, key=lambda pool: pool.watts.busy_watts):
            if size(found) < max(1, wanted):
                most_watts = pool.watts.busy_watts * HUNGRIER
            if pool.watts.busy_watts <= most_watts:
                found |= pool.hosts & free
        return found


def families(pools: Sequence[Pool]) -> Iterator[Family]:
    """The most frugal first."""
    alike: defaultdict[tuple[str, str], list[Pool]] = defaultdict(list)
    idling: defaultdict[str, float] = defaultdict(float)  # by manager
    for pool in sorted(pools, key=_frugality):
        alike[pool.manager.name, pool.kind].append(pool)
        idling[pool.manager.name] += size(pool.hosts) * idling_watts(pool)
    for members in alike.values():
        # Measured watts may reorder the members, and must not rename what has been learned.
        name, hosts = min(pool.name for pool in members), union(pool.hosts for pool in members)
        whole = max(members, key=lambda pool: pool.measured)._replace(name=name, hosts=hosts)
        yield Family(members, whole, round(idling[whole.manager.name] / idling_watts(whole), 6))


def _frugality(pool: Pool) -> tuple[float, int, str]:
    return pool.for_each_slot(pool.watts.idle_watts), len(pool.resources.amounts), pool.name
