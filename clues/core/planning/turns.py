"""Turns under a cap.

A steady stream of work keeps the hosts that are on busy, and leaves no room for a job that needs
others. After `stall_time` such a job takes its turn: enough of those hosts get no new work.
"""

from collections.abc import Sequence
from math import inf
from typing import Optional

from clues.base.bitsets import ALL, NodeSet, union
from clues.core.fleet.view import FleetView
from clues.core.managers.queue import JobGroup
from clues.core.placement.budget import Budget
from clues.core.placement.capacity import FreeCapacity, Placed
from clues.core.placement.classes import Tier
from clues.core.placement.empty_cluster import EmptyCluster
from clues.core.planning import limits
from clues.core.planning.demand import Demand
from clues.core.planning.limits import CapUsage
from clues.model.jobs import Shape


def next_turn(
    view: FleetView, manager: str, groups: Sequence[JobGroup], empty_cluster: EmptyCluster
) -> tuple[Optional[JobGroup], float]:
    """The jobs whose turn it is, if any, and when that of the longest shut out begins."""
    if not (view.layout.capped and view.hosts.closable):
        return None, inf
    now, first, first_since = view.controls.clock.now, None, inf
    stall_time, powered = (
        view.controls.settings.policy.stall_time,
        view.hosts.on | view.hosts.booting,
    )
    for group in groups:
        # A turn lasts until the hosts are at work, or older jobs would take their room back.
        has_turn = group.shut_out_since is not None and now >= group.shut_out_since + stall_time
        if _fits_on(view, manager, group.shape, powered & view.hosts.busy if has_turn else powered):
            group.shut_out_since = None
        elif empty_cluster.could_run(group.shape):
            if group.shut_out_since is None:
                group.shut_out_since = now
            if group.shut_out_since < first_since:
                first, first_since = group, group.shut_out_since
    begins = first_since + stall_time
    return first if now >= begins else None, begins


def _fits_on(view: FleetView, manager: str, shape: Shape, hosts: NodeSet) -> bool:
    """Whether the job needs no other hosts, and has only to wait for other jobs to end."""
    nodes = view.nodes[manager]
    capacity = FreeCapacity(nodes.classes_when_empty, Budget())
    return capacity.place(shape, 1, nodes.matcher.choices(shape), nodes.nodes_on(hosts)).jobs > 0


def place_turn(view: FleetView, manager: str, shape: Shape) -> Placed:
    """Where the job could run within the caps, if no other job did."""
    nodes = view.nodes[manager]
    powered = nodes.nodes_on(view.hosts.on | view.hosts.booting)
    classes = {
        kind._replace(tier=tier): members & among
        for kind, members in nodes.classes_when_empty.items()
        for tier, among in ((Tier.BOOTING, powered), (Tier.OFF, ~powered))
        if members & among
    }
    capacity = FreeCapacity(classes, limits.budget(view, 0, CapUsage.PINNED))
    return capacity.place(shape, 1, nodes.matcher.choices(shape))


def to_close(view: FleetView, demand: Demand) -> NodeSet:
    """The hosts that are to get no new work, so that they can make way."""
    hosts = view.hosts
    turns = union(claim.hosts for claim in demand.claims if claim.takes_turn)
    if not turns:
        return 0
    using = limits.using_caps(view, demand.claimed, CapUsage.RECLAIMABLE)
    closable = hosts.on & hosts.closable & ~(hosts.pinned | turns)
    closed = 0
    for preferred in (hosts.over_cap, ~hosts.busy, ALL):
        for group, members in view.layout.groups:
            if not view.controls.global_block(group):
                caps = limits.caps_beside(view, group, using & ~closed)
                excess = max((-cap.room for cap in caps), default=0)
                closed |= limits.choose([closable & preferred & members & ~closed], excess, ())
    return closed
