"""Which hosts to boot: those ordered, claimed or due for a retry, then spares."""

from __future__ import annotations

import heapq
from collections.abc import Iterable, Iterator, Sequence
from typing import Optional

from clues.base import bitsets
from clues.core import boot, breaker, shutdown
from clues.core.caps import Charge, Scope
from clues.core.cluster import Cluster
from clues.core.demand import Demand
from clues.core.floors import Need, needs
from clues.core.hosts import Host
from clues.core.pools import Pool
from clues.model.actions import Reason
from clues.model.nodes import State
from clues.model.settings import Mode

RETRY = Reason("retry", "trying again after a failed boot")
PROBE = Reason("probe", "testing whether boots work again")
_AWAKE = (State.ON, State.BOOTING, State.OFFLINE)


def obstacle(cluster: Cluster, host: Host) -> Optional[Reason]:
    """Why a host that is wanted does not boot now."""
    if host.order and host.order.binding:
        return None
    if not host.order:
        if cluster.mode is Mode.PAUSED:
            return shutdown.bar(cluster, host)
        probing = cluster.breaker.open and cluster.whole.count(State.BOOTING)
        if probing or (cluster.breaker.open and not cluster.due(cluster.breaker.probe_at)):
            return breaker.OPEN
        if not cluster.due(host.boots_from):
            return Reason("resting", "it waits out min_off_time, or the back-off after a failure")
    for scope in cluster.scopes_of[host.group.name]:
        if _booting_limit_reached(cluster, scope):
            text = f"{scope.label} is held to max_booting = {scope.limits.max_booting}"
            return Reason("max_booting", text)
        cap = None if host.powered and not host.pretend else scope.cap_reason(host.group, None)
        if not (cap or host.claims or host.order or (host.powered and not host.pretend)):
            cap = scope.cap_reason(host.group, Charge.LOOSE)  # jobs come before spares
        if cap:
            return cap
    return None


def _booting_limit_reached(cluster: Cluster, scope: Scope) -> bool:
    limit = scope.limits.max_booting
    return bool(limit) and not cluster.dry_run and scope.count(State.BOOTING) >= limit


class _Round:
    """The boots of one step."""

    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        self.begun: list[Host] = []

    def start(self, host: Host, reason: Reason) -> bool:
        if obstacle(self.cluster, host):
            return False
        boot.begin(self.cluster, host, reason)
        self.begun.append(host)
        return True

    def obey_orders(self) -> None:
        cluster = self.cluster
        for host in sorted(cluster.ordered, key=turn):
            order = host.order
            if order is None:
                del cluster.ordered[host]
            elif order.on and host.state in _AWAKE:
                del cluster.ordered[host]
                if host.state is State.BOOTING and host.sent_at is None:
                    cluster.dirty[host] = None
                elif host.state is not State.BOOTING:
                    host.order = None
                    cluster.file(host)
            elif (
                order.on and _can_be_ordered(host) and not (host.pretend or obstacle(cluster, host))
            ):
                host.by = order.user
                boot.begin(cluster, host, order.reason)

    def serve(self, demand: Demand) -> None:
        table = demand.table
        waiting = demand.claimed & ~table.ready
        for claim in demand.claims if waiting else ():
            reason = None
            for position in bitsets.members(claim.nodes & waiting):
                host = table.by_position[position].host
                if host.bootable and not host.pretend:
                    if _booting_limit_reached(self.cluster, self.cluster.whole):
                        return
                    reason = reason or claim.reason
                    self.start(host, reason)
            waiting &= ~claim.nodes

    def retry(self) -> None:
        cluster = self.cluster
        for host in sorted(cluster.retries, key=lambda host: (host.retry_at, host.number)):
            due = host.state is State.FAILED and host.bootable and not host.pretend
            if not due or self.start(host, PROBE if cluster.breaker.open else RETRY):
                del cluster.retries[host]
        if cluster.breaker.open and not cluster.whole.count(State.BOOTING):
            # The nodes that failed may be the only broken ones, so any other is tried too.
            self.fill(Need(list(cluster.pools.values()), 1, 0, PROBE))

    def fill(self, need: Need) -> None:
        """Call off shutdowns first, since that is quicker and costs no cycle."""
        short = need.short
        if short <= 0:
            return
        for host in sorted(self.cluster.draining, key=lambda host: host.number):
            spare = host.pool in need.pools and not (host.firm or host.order or host.claims)
            if short and spare and not any(node.table.schedulable for node in host.nodes):
                if any(s.cap_reason(host.group, Charge.LOOSE) for s in self._scopes(host)):
                    continue
                shutdown.cancel(self.cluster, host, need.reason)
                short -= 1
        self._boot_spares(need.pools, short, need.reason)

    def _scopes(self, host: Host) -> Sequence[Scope]:
        return self.cluster.scopes_of[host.group.name]

    def _boot_spares(self, pools: Iterable[Pool], count: int, reason: Reason) -> None:
        cluster = self.cluster
        if cluster.mode is Mode.PAUSED or _booting_limit_reached(cluster, cluster.whole):
            return
        for host in list(_cheapest(cluster, pools, count)):
            count -= count > 0 and self.start(host, reason)

    def round_up(self) -> None:
        """Boot in whole blocks, with hosts like those already chosen if there are any."""
        for scope in self.cluster.scopes:
            block = scope.limits.boot_block
            begun = [host for host in self.begun if scope in self._scopes(host)] if block else []
            if begun and len(begun) % block:
                reason = Reason("block", f"boots are rounded up to boot_block = {block}")
                pools = self.cluster.pools_in(scope)
                like = [pool for pool in pools if any(host.pool is pool for host in begun)]
                goal = len(self.begun) - len(begun) % block + block
                for choice in (like, pools):
                    self._boot_spares(choice, goal - len(self.begun), reason)


def turn(host: Host) -> tuple[bool, str, int]:
    """The scheduler's calls come first, as other orders have to make room for them."""
    order = host.order
    return (not order.binding, order.reason.text, host.number) if order else (True, "", 0)


def _can_be_ordered(host: Host) -> bool:
    return host.state in (State.OFF, State.FAILED, State.DOWN) or host.power_lost


def _cheapest(cluster: Cluster, pools: Iterable[Pool], count: int) -> Iterator[Host]:
    """Least watts first, then fewest cycles. Each pool offers `count`, as limits may bar some."""

    def cost(host: Host) -> tuple[float, ...]:
        watts = host.group.watts.busy_watts
        return max(cluster.now, host.boots_from), watts, host.cycles, host.number

    return heapq.merge(*(heapq.nsmallest(count, pool.off, key=cost) for pool in pools), key=cost)


def choose(cluster: Cluster, demands: Iterable[Demand]) -> None:
    # A manager that has not answered yet may hold any host offline.
    if any(t.read_at is None and not t.failing(cluster.now) for t in cluster.tables.values()):
        return
    boots = _Round(cluster)
    if cluster.ordered:
        boots.obey_orders()
    for demand in demands if cluster.mode is not Mode.PAUSED else ():
        boots.serve(demand)
    if cluster.retries or cluster.breaker.open:
        boots.retry()
    for need in needs(cluster):
        boots.fill(need)
    if boots.begun:
        boots.round_up()
