"""Sorts each host into the sets that planning sees, and each node into its class."""

from collections import defaultdict
from math import inf
from typing import NamedTuple, Optional

from clues.base.bitsets import Grouping
from clues.core.fleet.plan import Cause, Order
from clues.core.fleet.view import HostSets, NodeView
from clues.core.hosts import blocks, fitness, phases
from clues.core.hosts.host import UNDRAIN_TRIES, Host, Node, Stage
from clues.core.placement.classes import NodeClass, Resources, Tier
from clues.core.placement.matching import Matcher
from clues.model.actions import Reason
from clues.model.nodes import SLACK, Seen, State

_CYCLE = Order(False, Cause.HUNG, Reason("hung", "it hangs, with no job: cycling it"))
_BEFORE_ANY_OFF_NODE = 1 << 40  # taken off a booting node's cycles


class NodeIndex:
    """One manager's nodes."""

    def __init__(self) -> None:
        self.matcher = Matcher()
        self.second_nodes: dict[int, int] = {}
        self._classes: Grouping[NodeClass] = Grouping()
        self._classes_when_empty: Grouping[NodeClass] = Grouping()
        self._ready: Grouping[bool] = Grouping()
        self.visible_asleep: Grouping[bool] = Grouping()

    def put(self, position: int, now: Optional[NodeClass], when_empty: Optional[NodeClass]) -> None:
        self._classes.put(position, now)
        self._classes_when_empty.put(position, when_empty)
        self._ready.put(position, now is not None and now.tier is Tier.READY)

    def view(self) -> NodeView:
        classes, when_empty = self._classes.sets, self._classes_when_empty.sets
        ready = self._ready.sets.get(True, 0)
        asleep = self.visible_asleep.sets.get(True, 0)
        return NodeView(self.matcher, classes, when_empty, ready, self.second_nodes, asleep)


class HostUsage(NamedTuple):
    state: State
    busy: bool
    powered: bool
    exists: bool  # for all we know; a stray line of a plugin's output can make a host up


class HostIndex:
    def __init__(self) -> None:
        self.nodes: defaultdict[str, NodeIndex] = defaultdict(NodeIndex)  # by manager
        self.idle_since: Grouping[float] = Grouping()
        self.orders: Grouping[Order] = Grouping()
        self.cycles: Grouping[int] = Grouping()
        self.retries: Grouping[float] = Grouping()
        self.usage: Grouping[HostUsage] = Grouping()
        self._memberships: Grouping[HostSets] = Grouping()
        self._sets, self._sets_basis = HostSets(), self._memberships.sets

    def sets(self) -> HostSets:
        alike = self._memberships.sets
        if alike is not self._sets_basis:
            columns = [0] * len(HostSets._fields)
            for memberships, hosts in alike.items():
                columns = [s | hosts if is_in else s for s, is_in in zip(columns, memberships)]
            self._sets, self._sets_basis = HostSets(*columns), alike
        return self._sets

    def reindex(self, host: Host, now: float) -> float:
        """Returns when the passing of time will next change the host's place, if ever."""
        state, number, order = host.state, host.number, host.order
        idle = isinstance(host.phase, phases.On) and not host.busy
        block = blocks.idle_block(host, now) if idle else None
        bootable, pinned = host.bootable, blocks.host_block(host) is not None
        resting = bootable and now < host.boots_from
        drained_by_another = host.node_seen_as(Seen.OFFLINE) is not None
        withheld = drained_by_another or host.closed_for_maintenance
        memberships = HostSets(
            on=state is State.ON,
            booting=state is State.BOOTING,
            draining=state is State.DRAINING,
            stopping=state is State.STOPPING,
            off=state is State.OFF,
            preparing=isinstance(host.phase, phases.PreparingBoot),
            busy=host.busy,
            powered=host.powered,
            bootable=bootable,
            resting=resting,
            pinned=pinned,
            held=block is not None,
            cancellable=order is None and all(map(_can_return, host.nodes)),
            ordered_on=order is not None and order.on,
            called=host.called,
            called_spares=host.called and not any(node.has_work for node in host.nodes),
            hideable=any(n.manager.hides and not n.report.preempts for n in host.nodes),
            closable=all(map(_can_close, host.nodes)),
            fit_to_show=fitness.is_fit_to_sleep_in_sight(host),
            preempting=any(n.manager.hides and n.report.preempts for n in host.nodes),
            over_cap=host.over_cap,
            exposed=any(fitness.is_exposed(host, node) for node in host.nodes),
            awaitable=any(fitness.may_be_awaited(host, node) for node in host.nodes),
            unchecked=any(fitness.is_unchecked(host, node) for node in host.nodes),
            needed_on=any(node.report.needed_on for node in host.nodes),
            to_restore=state is State.OFF and any(_is_to_be_restored(n) for n in host.nodes),
            boot_failed=host.failures > 0,
            off_failed=host.off_failures > 0,
            no_way_back=bool(host.way_back.problem),
            withheld=withheld,
        )
        due = isinstance(host.phase, phases.Failed) and host.failures and bootable and not resting
        self._memberships.put(number, memberships if host.nodes else None)
        usage = HostUsage(state, host.busy, not host.saves_power, not host.never_seen)
        self.usage.put(number, usage if host.nodes else None)
        self.idle_since.put(number, host.idle_since if idle else None)
        self.cycles.put(number, host.cycles if state is State.OFF else None)
        self.retries.put(number, host.retry_at if due else None)
        self.orders.put(number, _order_to_begin(host))
        changes = [host.boots_from if resting else inf, block.until if block else inf]
        changes.append(blocks.silent_from(host) if idle and not block else inf)
        for node in host.nodes:
            tier, nodes = (
                None if withheld else _tier(host, node, now),
                self.nodes[node.manager.name],
            )
            nodes.put(node.position, *_classes(host, node, tier, pinned))
            if node.manager.hides:
                unseen = node.report.hidden or node.report.unoffered
                visible = bootable and node.suspended and not unseen
                nodes.visible_asleep.put(node.position, visible)
            if tier is Tier.BOOTING and state is State.ON:
                changes.append(host.since + host.group.rules.boot_timeout)
        return min(changes)


def _can_close(node: Node) -> bool:
    return node.manager.closes_by_drain or (node.manager.hides and not node.report.preempts)


def _is_to_be_restored(node: Node) -> bool:
    """We switched it off, and its manager is not set up to call for it."""
    host = node.host
    return node.manager.keeps_all_on and (node.drained_by_us or host.off_at > host.powered_at)


def _order_to_begin(host: Host) -> Optional[Order]:
    phase, order = host.phase, host.order
    if isinstance(phase, phases.Down) and phase.to_cycle:
        return _CYCLE
    if isinstance(phase, phases.Offline):
        return order if order and order.despite_drain and (order.on or host.powered) else None
    if order and order.on:
        return (
            order
            if isinstance(phase, (phases.Off, phases.Failed, phases.Down, phases.BmcLost))
            else None
        )
    return order if isinstance(phase, phases.On) else None


def _can_return(node: Node) -> bool:
    """Whether its shutdown can still be called off."""
    phase = node.host.phase
    cancellable = isinstance(phase, phases.Draining) and phase.cancellable
    return cancellable and not node.manager.sleeping.drain_is_final and node.foreign_since is None


def _tier(host: Host, node: Node, now: float) -> Optional[Tier]:
    """How soon a job could have the node, if at all."""
    state, phase = host.state, host.phase
    if state is State.ON:
        if not node.surely_up:  # it is up in another manager, and perhaps soon in this one
            soon = node.awaiting_restart and now < host.since + host.group.rules.boot_timeout
            return Tier.BOOTING if soon else None
        if not node.drained_by_us:
            return Tier.READY
        ours_to_lift = node.foreign_since is None and not (host.spared and node.suspended)
        return Tier.RETURNING if ours_to_lift and node.tries <= UNDRAIN_TRIES else None
    if state is State.BOOTING:
        return Tier.SUSPECT if host.failures else Tier.BOOTING
    if isinstance(phase, (phases.Draining, phases.Stopping)) and not host.excluded:
        if _can_return(node):
            return Tier.RETURNING
        return (
            Tier.SUSPECT
            if isinstance(phase, phases.Stopping) and phase.unconfirmed
            else Tier.RESTING
        )
    if not host.bootable:
        return None
    if state is not State.OFF or host.failures:
        return Tier.SUSPECT
    return Tier.RESTING if now < host.boots_from else Tier.OFF


def _classes(
    host: Host, node: Node, tier: Optional[Tier], pinned: bool
) -> tuple[Optional[NodeClass], Optional[NodeClass]]:
    """What the node offers to placement: now, and on an empty cluster."""
    report, figures = node.report, host.power_figures
    total = Resources(report.total_slots, report.total)
    if tier is None:
        # Maintenance ends, so a job that needs the host only waits, as it does for a busy one.
        soon_back = host.maintenance and host.maintenance.stage is not Stage.FAILED
        rating = "" if host.powered else figures.rating
        return None, NodeClass(
            Tier.OFF, total, True, rating, figures.for_boots
        ) if soon_back else None
    up = tier <= Tier.RETURNING
    # The caps count these hosts already, whether or not a job claims them.
    hangs = host.powered and host.bootable and host.state is not State.OFF
    rating = "" if hangs or (up and pinned) else figures.rating
    watts = figures.for_boots
    when_empty = NodeClass(Tier.OFF, total, True, rating, watts)
    if host.state is State.BOOTING or tier is Tier.BOOTING:
        # Beginning a boot must never make a node a worse choice, or claims would wander.
        cycles = host.cycles - 1 if isinstance(host.phase, phases.Booting) else host.cycles
        rating = "" if host.order else rating
        cycles -= _BEFORE_ANY_OFF_NODE
        return NodeClass(tier, total, True, rating, watts, cycles, report.boot_order), when_empty
    if not up:
        off = NodeClass(tier, total, True, rating, watts, host.cycles, report.boot_order)
        return off, when_empty
    if report.state is Seen.BUSY or report.free_slots <= SLACK / 2 or host.over_cap:
        return None, when_empty
    left = Resources(report.free_slots, report.free)
    return NodeClass(tier, left, not node.has_work, "" if host.busy else rating), when_empty
