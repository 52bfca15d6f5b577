"""One manager's nodes that are asleep, sorted by why they do not boot."""

from collections.abc import Iterator
from typing import NamedTuple

from clues.base import bitsets
from clues.base.bitsets import NodeSet
from clues.core.fleet.view import FleetView
from clues.core.hosts.phases import BmcLost, Failed, Off
from clues.core.hosts.table import HostTable
from clues.core.placement.classes import NodeClass, NodeClasses, Resources, Tier
from clues.core.planning import limits
from clues.core.planning.planner import Planner
from clues.model.settings import Mode


class BootObstacle(NamedTuple):
    nodes: NodeSet
    cause: str


class SleepingNodes(NamedTuple):
    """Nodes that wait for a cap, a rate of boots or `min_off_time` are in neither set: an admin
    has asked for that wait."""

    classes: NodeClasses  # what the manager's nodes offer now, with those that are never booted
    obstacles: list[BootObstacle]  # the nodes that we do not boot, or that fail to
    blocked: NodeSet  # all of those
    unexplained: NodeSet  # nothing that we know of keeps these from booting
    coming: NodeSet  # booting, and expected to arrive

    def only(self, nodes: NodeSet) -> NodeClasses:
        return {kind: members & nodes for kind, members in self.classes.items() if members & nodes}


def sleepers_of(table: HostTable, planner: Planner, view: FleetView, manager: str) -> SleepingNodes:
    hosts, nodes, controls = view.hosts, view.nodes[manager], view.controls
    classes = dict(nodes.classes)
    given_up: list[int] = []
    disabled: list[int] = []
    awake = hosts.on | hosts.booting | hosts.draining | hosts.stopping
    for host in table.select(hosts.pinned & ~awake & ~hosts.bootable):
        if isinstance(host.phase, (Off, Failed, BmcLost)) and (host.excluded or host.quarantine):
            (disabled if host.excluded else given_up).append(host.number)
            for node in host.nodes:
                if node.manager.name == manager:
                    whole = Resources(node.report.total_slots, node.report.total)
                    kind = NodeClass(Tier.SUSPECT, whole, True, host.power_figures.rating)
                    classes[kind] = classes.get(kind, 0) | 1 << node.position
    retrying = bitsets.of(host.number for host in table.select(hosts.booting) if host.back_offs)
    failing = retrying | hosts.boot_failed & ~hosts.pinned | hosts.bootable & ~hosts.off
    healthy, coming = hosts.off & hosts.bootable & ~failing, hosts.booting & ~retrying
    # A scheduler's call for a node passes every limit, even a pause.
    in_sight = healthy & _open_to_calls(table, view, manager)
    healthy &= ~in_sight
    by_cause = [
        (failing, "their boots fail"),
        (bitsets.of(given_up), "they are quarantined"),
        (bitsets.of(disabled), "they are disabled"),
    ]
    if controls.dry_run or controls.mode is Mode.PAUSED:
        cause = "this is a dry run" if controls.dry_run else "clues is paused"
        by_cause.insert(0, (healthy, cause))
        healthy = 0
    elif controls.boots.is_open:  # the boots that are tried meanwhile are not expected to work
        by_cause.insert(0, (healthy | coming, "the breaker is open, since boots keep failing"))
        healthy = coming = 0
    healthy &= ~bitsets.union(_held_by_limits(view, planner))
    for_sheds = bitsets.union(each.hosts for each in planner.lead_up.preparations.values())
    healthy = (healthy | in_sight) & ~(hosts.over_cap | for_sheds)
    listed = nodes.matcher.listed()
    obstacles = [BootObstacle(nodes.nodes_on(each) & listed, cause) for each, cause in by_cause]
    blocked = bitsets.union(each.nodes for each in obstacles)
    return SleepingNodes(
        classes, obstacles, blocked, nodes.nodes_on(healthy) & listed, nodes.nodes_on(coming)
    )


def _open_to_calls(table: HostTable, view: FleetView, name: str) -> NodeSet:
    manager, nodes = table.managers[name], view.nodes[name]
    if not manager.sleeping.picks_nodes or view.controls.dry_run:
        return 0
    return nodes.hosts_of(nodes.visible_asleep) if manager.hides else bitsets.ALL


def _held_by_limits(view: FleetView, planner: Planner) -> Iterator[NodeSet]:
    for rating in view.layout.ratings:
        found = limits.on_boots(view, planner.demand.claimed, rating, view.controls.clock.now)
        yield from (limit.hosts & rating.hosts for limit in found if limit.room < 1)
