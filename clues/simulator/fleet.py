"""The replayed cluster: an ideal fleet of like nodes, as its scheduler and as planning see it."""

from __future__ import annotations

from collections.abc import Iterable

from clues.base import bitsets
from clues.base.bitsets import NodeSet
from clues.core.fleet.controls import Controls
from clues.core.fleet.ideal import IdealFleet
from clues.core.fleet.pools import Pools
from clues.core.fleet.view import FleetView, HostSets, NodeView
from clues.core.managers.state import ManagerState
from clues.core.placement.classes import NodeClass, Resources, Tier
from clues.core.placement.matching import Matcher
from clues.model.nodes import NodeReport, Seen
from clues.simulator.scenario import Scenario


class ReplayedFleet(IdealFleet):
    def __init__(
        self, count: int, scenario: Scenario, controls: Controls, manager: ManagerState
    ) -> None:
        super().__init__(scenario.boot_time, scenario.shutdown_time)
        self._sees_sleeping = manager.sleeping.picks_nodes
        self._manager, group = manager.name, controls.settings.default_group
        self.returning: NodeSet = 0  # up, and still behind our drain
        self._pools, matcher = Pools(controls.settings, {}), Matcher()
        for number in range(count):
            report = NodeReport(f"n{number}", Seen.FREE)
            self._pools.join(number, manager, group, report)
            matcher.put(number, report)
        self._kinds = [
            NodeClass(tier, Resources(1, ()), True, group.name, group.watts.busy_watts)
            for tier in (Tier.READY, Tier.RETURNING, Tier.BOOTING, Tier.OFF, Tier.RESTING)
        ]
        every = matcher.listed()
        self._nodes = NodeView(matcher, {}, {self._kinds[3]: every}, every)
        nodes = {manager.name: self._nodes}
        self._always_on = FleetView(controls, self._pools.layout(), nodes, HostSets(on=every))
        self.follow(self._always_on.hosts, controls.clock.now)

    # For the scheduler

    @property
    def free(self) -> int:
        visible = self._always_on.hosts.on if self._sees_sleeping else self.on & ~self.returning
        return bitsets.size(visible & ~self.in_use)

    def take(self, count: int, now: float) -> tuple[NodeSet, float]:
        """Give a job the nodes that can start it soonest. Returns them, and when all will be up."""
        taken, up_at = 0, now
        for time, nodes in self._soonest_first(now):
            nodes &= ~(self.in_use | self.returning)
            if nodes:
                if bitsets.size(nodes) > count:
                    nodes = bitsets.first(nodes, count)
                taken, up_at, count = taken | nodes, time, count - bitsets.size(nodes)
                if not count:
                    break
        self.allocate(taken)
        return taken, up_at

    def _soonest_first(self, now: float) -> Iterable[tuple[float, NodeSet]]:
        """Of idle nodes the one last used comes first, so that the others can go off."""
        for nodes in reversed(self.idle_since.values()):
            yield now, nodes
        yield from self.boots
        yield now + self._boot_time, self.off
        for off_at, nodes in self.shutdowns:
            yield off_at + self._boot_time, nodes

    # For planning

    def advance(self, now: float) -> NodeSet:
        up = super().advance(now)
        if up:
            self._pools.note_boot(0, self._boot_time)
            if self._pools.layout() is not self._always_on.layout:
                self._always_on = self._always_on._replace(layout=self._pools.layout())
            if not self._sees_sleeping:
                self.returning |= up
        return up

    def planning_view(self) -> FleetView:
        if self._sees_sleeping:  # then no job is ever placed, so the classes need not be kept up
            return self.view(self._always_on)
        ready = self.on & ~(self.in_use | self.returning)
        sets = (ready, self.returning & self.on, self.booting, self.off, self.stopping)
        classes = {kind: nodes for kind, nodes in zip(self._kinds, sets) if nodes}
        nodes = self._nodes._replace(classes=classes, ready=ready)
        return self.view(self._always_on._replace(nodes={self._manager: nodes}))
