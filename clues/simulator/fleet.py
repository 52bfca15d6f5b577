"""The replayed cluster's power: an ideal fleet, as its scheduler and as planning see it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from clues.base.bitsets import Grouping, NodeSet
from clues.core.fleet.controls import Controls
from clues.core.fleet.ideal import IdealFleet
from clues.core.fleet.pools import Pools
from clues.core.fleet.view import FleetView, HostSets, NodeView
from clues.core.managers.state import ManagerState
from clues.core.placement.classes import NodeClass, NodeClasses, Resources, Tier
from clues.core.placement.matching import Matcher
from clues.simulator.scenario import Scenario
from clues.simulator.scheduling.room import Room, each_of
from clues.simulator.translation import ReplayedSite

_TIERS = (Tier.READY, Tier.RETURNING, Tier.BOOTING, Tier.OFF, Tier.RESTING)


class ReplayedFleet(IdealFleet):
    def __init__(
        self,
        site: ReplayedSite,
        room: Room,
        scenario: Scenario,
        controls: Controls,
        manager: ManagerState,
    ) -> None:
        super().__init__(scenario.boot_time, scenario.shutdown_time)
        self._site, self._room, self._manager = site, room, manager.name
        self._sees_sleeping = manager.sleeping.picks_nodes
        self.returning: NodeSet = 0  # up, and still behind our drain
        self._pools, matcher = Pools(controls.settings, {}), Matcher()
        when_empty: Grouping[NodeClass] = Grouping()
        for number, (report, group) in enumerate(zip(site.reports(), site.groups)):
            self._pools.join(number, manager, group, report)
            matcher.put(number, report)
            total = Resources(report.total_slots, report.total)
            when_empty.put(
                number, NodeClass(Tier.OFF, total, True, group.name, group.watts.busy_watts)
            )
        self._empty_kinds = [
            ([kind._replace(tier=tier) for tier in _TIERS], nodes)
            for kind, nodes in when_empty.sets.items()
        ]
        self._shared: Grouping[NodeClass] = Grouping()  # those that are up, and have a CPU left
        self._every = self._unmeasured = matcher.listed()
        self._nodes = NodeView(matcher, {}, when_empty.sets, self._every)
        nodes = {manager.name: self._nodes}
        self._always_on = FleetView(controls, self._pools.layout(), nodes, HostSets(on=self._every))
        self.follow(self._always_on.hosts, controls.clock.now)

    # For the scheduler

    @property
    def visible(self) -> NodeSet:
        return self._every if self._sees_sleeping else self.on & ~self.returning

    def last_used_first(self) -> Iterable[NodeSet]:
        return reversed(self.idle_since.values())

    def soonest_first(self, now: float) -> Iterator[tuple[float, NodeSet]]:
        yield from self.boots
        yield now + self._boot_time, self.off & self._room.shared  # these are about to boot anyway
        yield now + self._boot_time, self.off
        for off_at, nodes in self.shutdowns:
            yield off_at + self._boot_time, nodes

    # For planning

    def advance(self, now: float) -> NodeSet:
        up = super().advance(now)
        if up & self._unmeasured:
            for pool in self._always_on.layout.pools:
                if pool.hosts & up:
                    self._pools.note_boot(pool.hosts.bit_length() - 1, self._boot_time)
                    self._unmeasured &= ~pool.hosts
            self._always_on = self._always_on._replace(layout=self._pools.layout())
        self._room.touched |= up & self._room.shared
        if not self._sees_sleeping:
            self.returning |= up
        return up

    def planning_view(self, with_room: bool = True) -> FleetView:
        """What is left on the nodes takes time to keep up, and matters only to some planning."""
        if not with_room:
            return self.view(self._always_on)
        ready = self.on & ~self.returning & self._room.open
        nodes = self._nodes._replace(classes=self._classes(), ready=ready)
        return self.view(self._always_on._replace(nodes={self._manager: nodes}))

    def _classes(self) -> NodeClasses:
        room = self._room
        touched, room.touched = room.touched, 0
        usable = room.shared & room.open & self.on
        for node in each_of(touched):
            left = self._site.left_on(node, room) if usable >> node & 1 else None
            self._shared.put(node, left and NodeClass(Tier.READY, left, empty=False))
        if self._sees_sleeping:  # then no job is ever placed, so empty nodes need no class
            return self._shared.sets
        idle = self.on & ~self.in_use
        sets = (
            idle & ~self.returning,
            idle & self.returning,
            self.booting,
            self.off,
            self.stopping,
        )
        empty = {
            kind: nodes & alike
            for kinds, alike in self._empty_kinds
            for kind, nodes in zip(kinds, sets)
            if nodes & alike
        }
        return {**self._shared.sets, **empty}
