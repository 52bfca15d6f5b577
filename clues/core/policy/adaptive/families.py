"""Pools that differ only in their group. Jobs cannot tell them apart, so they share a forecast."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from clues.base.bitsets import size, union
from clues.core.fleet.pools import Pool
from clues.core.policy.adaptive.balance import idling_watts
from clues.core.policy.interface import SpareTarget


class Family(NamedTuple):
    members: Sequence[Pool]  # by their idle watts, the least first
    whole: Pool  # all of them as one
    # At a weight of 1, a second of a job's wait costs as much as a second of idling by all the
    # manager's nodes. This is that cost, in seconds of one of these nodes.
    worth_of_a_wait: float

    def for_each_member(self, target: SpareTarget) -> Sequence[SpareTarget]:
        """Each group's hosts go off by its own rules, while the spares are counted over all."""
        if len(self.members) == 1:
            return [target]
        hosts = target.pool.hosts
        parts = [
            pool._replace(hosts=pool.hosts & hosts) for pool in self.members if pool.hosts & hosts
        ]
        # A narrow pool's hosts are covered by the family's own targets, so one is enough to count.
        return [
            target._replace(pool=part, also=hosts)
            for part in (parts if hosts == self.whole.hosts else parts[:1])
        ]


def families(pools: Sequence[Pool]) -> Iterator[Family]:
    """The most frugal first."""
    alike: defaultdict[str, list[Pool]] = defaultdict(list)
    idling: defaultdict[str, float] = defaultdict(float)  # by manager
    for pool in sorted(pools, key=_frugality):
        alike[f"{pool.manager.name} {pool.kind}"].append(pool)
        idling[pool.manager.name] += size(pool.hosts) * idling_watts(pool)
    for name, members in alike.items():
        # Meters may reorder the members, and that must not change the boot time that ages go by.
        slowest = max(members, key=lambda pool: (pool.measured, pool.boot_time))
        hosts = union(pool.hosts for pool in members)
        whole = slowest._replace(name=name, hosts=hosts, watts=members[0].watts)
        yield Family(members, whole, round(idling[whole.manager.name] / idling_watts(whole), 6))


def _frugality(pool: Pool) -> tuple[float, int, str]:
    return pool.for_each_slot(pool.watts.idle_watts), len(pool.resources.amounts), pool.name
