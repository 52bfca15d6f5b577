"""Every host's meter, and what the hosts draw now."""

from collections import defaultdict
from collections.abc import Iterable
from math import inf
from typing import Optional

from clues.base.bitsets import size, union
from clues.core.fleet.shed_watch import PresentDraw
from clues.core.hosts.host import Host
from clues.core.hosts.table import HostTable
from clues.core.metering.activity import Activity
from clues.core.metering.meter import LONGEST_GAP, HostFacts, Meter
from clues.core.metering.settling import Difference
from clues.model.actions import Amend, Amendment, Reason
from clues.model.events import Metered
from clues.model.nodes import Power
from clues.model.watts import UNMEASURED, Wattage, profile

_SWEEP_INTERVAL = 300.0


def _activity(host: Host) -> Activity:
    return Activity(host.state, host.busy, not host.saves_power)


class Meters:
    """A host has a `Meter` from its first reading on. Its learned figures are kept on the host."""

    def __init__(self, table: HostTable) -> None:
        self._table = table
        self._meters: dict[str, Meter] = {}  # by host
        self._problems: dict[str, str] = {}  # of the hosts that have never given a reading
        self._amendments: list[Amendment] = []
        self._configured_at = table.clock.now
        self._sweep_at = table.clock.now + _SWEEP_INTERVAL
        # What hosts draw beyond their configured watts, so that `draw` need not visit each.
        self._beyond: dict[str, tuple[str, Wattage]] = {}  # by host, with its group
        self._beyond_by_group: defaultdict[str, Wattage] = defaultdict(Wattage)

    def configure(self) -> None:
        """Call it after the table has taken up new settings."""
        self._configured_at = self._table.clock.now
        self._problems.clear()
        for host in self._table.hosts.values():
            self._follow(host)
            if not host.group.metered and host.name in self._meters:
                del self._meters[host.name]
                self._count_in(host)

    def take(self, event: Metered) -> None:
        table, now = self._table, self._table.clock.now
        for reading in event.readings:
            host = table.named.get(reading.host)
            if not host or not host.nodes or host.never_seen or not host.group.metered:
                continue
            if reading.watts is None and reading.joules is None and host.name not in self._meters:
                self._problems[host.name] = reading.problem
                continue
            meter = self._meters.get(host.name) or self._add(host)
            self._amend(host, meter.take(reading, _facts(host), now))
            stuck_at = meter.movement.stuck_at
            if (meter.measured, stuck_at) != (host.measured, host.stuck_at):
                if stuck_at is not None and host.stuck_at is None:
                    text = "its meter is not believed: it stays the same whatever the node does"
                    table.outbox.log(Reason("meter_stuck", text), host.name)
                table.update(host, measured=meter.measured, stuck_at=stuck_at)
            self._count_in(host)

    def _add(self, host: Host) -> Meter:
        since = max(self._configured_at, host.since, host.idle_since)
        meter = Meter(_activity(host), host.group.watts, host.measured, host.stuck_at, since)
        self._meters[host.name] = meter
        self._problems.pop(host.name, None)
        return meter

    def end_step(self) -> None:
        """Call it just before the accounts are given the hosts that have changed."""
        table = self._table
        for name in table.forgotten:
            self._meters.pop(name, None)
            self._problems.pop(name, None)
            self._count_out(name)
        for host in table.unsaved:
            self._follow(host)
        if table.clock.now >= self._sweep_at:
            self._sweep()
        if self._amendments:
            table.outbox.add(Amend(self._amendments))
            self._amendments = []

    def _follow(self, host: Host) -> None:
        if meter := self._meters.get(host.name):
            now = self._table.clock.now
            self._amend(host, meter.follow(_activity(host), host.group.watts, host.measured, now))
        if meter or host.name in self._beyond or host.measured != UNMEASURED:
            self._count_in(host)

    def _sweep(self) -> None:
        now = self._table.clock.now
        self._sweep_at = now + _SWEEP_INTERVAL
        for name, meter in self._meters.items():
            patience = min(LONGEST_GAP, max(_SWEEP_INTERVAL, 3 * meter.gap))
            if meter.watts is not None and now > meter.tried_at + patience:
                meter.lapse()
                self._count_in(self._table.named[name])

    def _amend(self, host: Host, differences: Iterable[Difference]) -> None:
        self._amendments += (Amendment(host.name, *each) for each in differences)

    def _count_in(self, host: Host) -> None:
        self._count_out(host.name)
        if host.nodes and not host.never_seen:
            configured = profile(host.group.watts).assumed(*_activity(host))
            beyond, group = self.draw_of(host).plus(configured, -1), host.group.name
            self._beyond[host.name] = group, beyond
            self._beyond_by_group[group] = self._beyond_by_group[group].plus(beyond)

    def _count_out(self, name: str) -> None:
        if name in self._beyond:
            group, beyond = self._beyond.pop(name)
            self._beyond_by_group[group] = self._beyond_by_group[group].plus(beyond, -1)

    # What is drawn now

    def meter_of(self, host: Host) -> Optional[Meter]:
        return self._meters.get(host.name)

    def problem_of(self, host: Host) -> str:
        meter = self._meters.get(host.name)
        return meter.problem if meter else self._problems.get(host.name, "")

    def draw_of(self, host: Host) -> Wattage:
        figures, meter = profile(host.group.watts, host.measured), self._meters.get(host.name)
        if meter and meter.watts is not None:
            return figures.read(meter.watts, *_activity(host))
        return figures.assumed(*_activity(host))

    def draw(self, scope: str = "") -> Wattage:
        """Of one group, or of the cluster."""
        total = Wattage()
        for group, members in self._table.pools.groups():
            if scope in ("", group.name):
                figures = profile(group.watts)
                total = total.plus(self._beyond_by_group[group.name])
                for (state, busy, powered, exists), hosts in self._table.index.usage.sets.items():
                    if exists:
                        each = figures.assumed(state, busy, powered)
                        total = total.plus(each, size(hosts & members))
        return total

    def usage(self, scope: str) -> PresentDraw:
        groups, sets = self._table.pools.groups(), self._table.index.usage.sets
        members = union(hosts for group, hosts in groups if scope in ("", group.name))
        on = union(hosts for usage, hosts in sets.items() if usage.powered and usage.exists)
        draw = self.draw(scope)
        share = draw.built_in_watts / (draw.watts + draw.always_on_watts or 1)
        built_in = min(share * draw.watts, draw.watts - draw.metered_watts)
        return PresentDraw(draw.watts, draw.metered_watts, built_in, size(on & members))


def _facts(host: Host) -> HostFacts:
    """The last read began after the one before it had ended."""
    reads = ((node.manager.read_at or -inf) - node.manager.gap for node in host.nodes)
    return HostFacts(min(reads), host.read_off or host.bmc.power is Power.OFF)
