"""What each node offers to placement, now and on an empty cluster."""

from __future__ import annotations

from typing import Optional

from clues.base.bitsets import NodeSet
from clues.core.cluster import Cluster
from clues.core.hosts import Host, Node
from clues.core.placement import Lot, Space, Tier
from clues.core.scripts import LIFT_TRIES
from clues.core.table import Table
from clues.model.nodes import SLACK, Seen, State

_AHEAD = 1 << 40  # of any count of cycles


def refresh(cluster: Cluster, table: Table) -> bool:
    """Sort the nodes that have changed into their lots. Returns whether any lot differs."""
    changed = False
    for node in table.moved:
        lot, whole = _lots_of(cluster, node)
        bit = 1 << node.position
        if lot != node.lot:
            _move(table.lots, bit, node.lot, lot)
            if (lot is not None and lot.tier is Tier.READY) != bool(table.ready & bit):
                table.ready ^= bit
            node.lot, changed = lot, True
        if whole != node.whole_lot:
            _move(table.whole_lots, bit, node.whole_lot, whole)
            node.whole_lot, changed = whole, True
            table.whole_version += 1
    table.moved.clear()
    return changed


def _move(lots: dict[Lot, NodeSet], bit: NodeSet, old: Optional[Lot], new: Optional[Lot]) -> None:
    if old:
        lots[old] ^= bit
        if not lots[old]:
            del lots[old]
    if new:
        lots[new] = lots.get(new, 0) | bit


def _lots_of(cluster: Cluster, node: Node) -> tuple[Optional[Lot], Optional[Lot]]:
    host, report = node.host, node.report
    tier = _tier(cluster, host, node) if node in host.nodes else None
    if tier is None:
        return None, None
    up = tier <= Tier.RETURNING
    capped = "" if up and host.pinned else host.group.name
    watts, total = host.group.watts.busy_watts, Space(report.total_slots, report.total)
    whole = Lot(Tier.OFF, total, True, capped, watts)
    if host.state is State.BOOTING or tier is Tier.BOOTING:
        # Beginning a boot must never make a node a worse choice, or claims would wander.
        rank = host.cycles - (host.sent_at is not None) - _AHEAD
        return Lot(tier, total, True, "" if host.order else capped, watts, rank), whole
    if not up:
        return Lot(tier, total, True, capped, watts, host.cycles), whole
    if report.state is Seen.BUSY or report.free_slots <= SLACK / 2:
        return None, whole
    left = Space(report.free_slots, report.free)
    return Lot(tier, left, not node.has_work, "" if host.busy else capped), whole


def _tier(cluster: Cluster, host: Host, node: Node) -> Optional[Tier]:
    state = host.state
    if state is State.ON:
        if not node.is_back:  # up in another manager, and perhaps soon in this one
            soon = node.away and not cluster.due_for(
                host, host.since + host.group.rules.boot_timeout
            )
            return Tier.BOOTING if soon else None
        if node.marked and node.tries > LIFT_TRIES:
            return None
        return Tier.RETURNING if node.marked else Tier.READY
    if state is State.BOOTING:
        return Tier.SUSPECT if host.failures else Tier.BOOTING
    if state is State.DRAINING or state is State.STOPPING:
        if host.excluded:
            return None
        if state is State.DRAINING and not (host.firm or node.table.schedulable):
            return Tier.RETURNING
        return Tier.SUSPECT if host.reason.code == "poweroff_unconfirmed" else Tier.RESTING
    if not host.bootable:
        return None
    if state is not State.OFF or host.failures:
        return Tier.SUSPECT
    return Tier.RESTING if cluster.now < host.boots_from else Tier.OFF
