"""The rules that want hosts on although no job does: least nodes, spares, and the forecast."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from clues.core.cluster import Cluster
from clues.core.pools import Pool
from clues.core.schedules import Floor
from clues.model.actions import Reason
from clues.model.nodes import State
from clues.model.settings import Mode

ALL_ON = Reason("all_on", "every node is wanted on (`clues resume --all-on`)")


class Need(NamedTuple):
    pools: Sequence[Pool]
    short: int  # so many more of their hosts should boot
    surplus: int  # so many of their idle hosts may go
    reason: Reason


def needs(cluster: Cluster) -> Iterator[Need]:
    """Each is worked out when it is reached, so that it sees what was done for the last."""
    if cluster.mode is Mode.ALL_ON:
        pools = cluster.pools_in(cluster.whole)
        yield Need(pools, sum(len(pool.off) for pool in pools), 0, ALL_ON)
    for pool in cluster.pools.values():
        if pool.warmth:
            boot, keep, _, reason = pool.warmth
            idle = len(pool.idle)
            yield Need((pool,), boot - idle - len(pool.coming), idle - max(boot, keep), reason)
    for scope in cluster.scopes:
        least = cluster.calendar.floor(scope, "min_nodes")
        if least.nodes:
            on, booting = scope.count(State.ON), scope.count(State.BOOTING)
            reason = _reason("min_nodes", f"{scope.label} keeps at least {least.nodes} on", least)
            yield Need(
                cluster.pools_in(scope), least.nodes - on - booting, on - least.nodes, reason
            )
        spares = cluster.calendar.floor(scope, "spare_nodes")
        if spares.nodes:
            pools = cluster.pools_in(scope)
            idle, coming = sum(len(p.idle) for p in pools), sum(len(p.coming) for p in pools)
            reason = _reason("spare", f"a spare: {scope.label} keeps {spares.nodes} idle", spares)
            yield Need(pools, spares.nodes - idle - coming, idle - spares.nodes, reason)


def _reason(code: str, text: str, floor: Floor) -> Reason:
    return Reason(code, f"{text}, by schedule {floor.schedule}" if floor.schedule else text)
