"""Which hosts to shut down: those ordered, those in the way of a cap, then the idle."""

from __future__ import annotations

from math import inf
from typing import NamedTuple, Optional

from clues.base.durations import format_duration
from clues.core import shutdown
from clues.core.caps import Charge
from clues.core.cluster import Cluster
from clues.core.floors import needs
from clues.core.hosts import Host
from clues.core.pools import Pool
from clues.core.power_on import turn
from clues.model.actions import Reason
from clues.model.nodes import State

# A host that has sent heartbeats and then none for this long may be working unseen.
SILENCE = 300.0


class Hold(NamedTuple):
    reason: Reason
    until: float = inf


def hold(cluster: Cluster, host: Host) -> Optional[Hold]:
    """What keeps this one idle host on, whatever its idle time."""
    if host.pinned:
        until = host.exclusion.until if host.exclusion else None
        return Hold(shutdown.pin(host) or host.reason, until or inf)
    if host.hold_reason and cluster.now < host.hold_until:
        return Hold(host.hold_reason, host.hold_until)
    least = host.group.rules.min_on_time
    if cluster.now < host.powered_at + least:
        text = f"it stays on for min_on_time = {format_duration(least)}"
        return Hold(Reason("min_on_time", text), host.powered_at + least)
    if host.beat.heard is not None and cluster.now > host.beat.heard + SILENCE:
        return Hold(Reason("silent", "its heartbeats have stopped, and silence is not idle"))
    if len(host.nodes) > 1:
        for node in host.nodes:
            if not node.is_back:
                state = "down" if node.down else "not back"
                return Hold(Reason("partly_down", f"it is {state} in {node.table.name}"))
    stale = shutdown.hazard(cluster, host) if cluster.in_doubt else None
    return Hold(stale) if stale else None


def idle_time(cluster: Cluster, pool: Pool) -> float:
    """The adaptive policy has no timer: it says how many to keep."""
    return 0 if pool.warmth else cluster.calendar.idle_time(pool.group)


def _room_to_stop(cluster: Cluster, pool: Pool) -> tuple[float, Optional[Reason]]:
    room, reason = inf, None
    for scope in cluster.scopes_of[pool.group.name]:
        limit = scope.limits.max_powering_off
        if limit and not cluster.dry_run:
            left = limit - scope.count(State.DRAINING, State.STOPPING)
            if left < room:
                text = f"waiting its turn: {scope.label} is held to max_powering_off = {limit}"
                room, reason = left, Reason("max_powering_off", text)
    return room, reason


def choose(cluster: Cluster) -> None:
    for host in sorted(cluster.ordered, key=turn):
        _obey(cluster, host)
    # The hungriest go first, so that the spares are the cheapest.
    for pool in sorted(cluster.pools.values(), key=lambda pool: -pool.group.watts.idle_watts):
        if pool.idle:
            pool.held = shutdown.bar(cluster, next(iter(pool.idle)))
            if not pool.held:
                _make_way(cluster, pool)
                _retire(cluster, pool)


def _obey(cluster: Cluster, host: Host) -> None:
    order = host.order
    if order and not order.on and host.state is not State.DRAINING:
        if host.state is not State.ON or host.busy or cluster.dry_run:
            host.order = None
            cluster.outbox.tell(host.name, Reason("dropped", "not powered off: no longer idle"))
            cluster.file(host)
        elif shutdown.hazard(cluster, host):
            return
        elif host.pool and _room_to_stop(cluster, host.pool)[0] > 0:
            host.by = order.user
            shutdown.begin(cluster, host, order.reason)


def _free_to_go(cluster: Cluster, host: Host) -> bool:
    held = hold(cluster, host)
    if held:
        cluster.due(held.until)
    return held is None


def _make_way(cluster: Cluster, pool: Pool) -> None:
    """Under a cap, an idle host gives way at once to one that a job needs."""
    for scope in cluster.scopes_of[pool.group.name]:
        for host in list(pool.longest_idle_first()) if scope.capped else ():
            over = scope.cap_reason(pool.group, Charge.LOOSE, more=0)
            if not over or _room_to_stop(cluster, pool)[0] <= 0:
                break
            if _free_to_go(cluster, host):
                shutdown.begin(cluster, host, Reason("cap", f"idle, and {over.text}"))


def _retire(cluster: Cluster, pool: Pool) -> None:
    wait = idle_time(cluster, pool)
    idle = pool.longest_idle_first()
    if not idle or not cluster.due(next(iter(idle)).idle_since + wait):
        return
    room, pool.held = _room_to_stop(cluster, pool)
    for need in needs(cluster):
        if need.surplus <= room and pool in need.pools:
            room, pool.held = need.surplus, need.reason
    ripe: list[Host] = []
    for host in idle:
        if len(ripe) >= room or not cluster.due(host.idle_since + wait):
            break
        if _free_to_go(cluster, host):
            ripe.append(host)
    if ripe:
        reason = Reason("idle", f"idle for {format_duration(wait)}")
        if pool.warmth:
            reason = Reason("idle", f"idle, and not needed: {pool.warmth.reason.text}")
        for host in ripe:
            shutdown.begin(cluster, host, reason)
